import itertools
import shutil

import pytest
from hypothesis import settings

from servers import Server
from support import ENVIRONMENT, Service, data_of, regimes, save, vibration, vsensor, wander
from vsensor.models import bundle
from vsensor.settings import SHIPPED_MODELS
from vsensor.storage.redis.embedded import embedded_server

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
_numbers = itertools.count()


@pytest.fixture(scope="session", autouse=True)
def default_data(tmp_path_factory):
    ENVIRONMENT["VSENSOR_DATA"] = str(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="session")
def data(redis_url):
    """The --data of the services on the shared Redis."""
    return data_of(redis_url)


@pytest.fixture(scope="session", autouse=True)
def compiled():
    """So that no command under test pauses to compile the engine, or says so."""
    bundle.load(SHIPPED_MODELS / "six-dof")


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """The shipped models; `rig` and `patient`, which look 2 and 8 rows ahead; `gated`, with experts and drift."""
    folder = tmp_path_factory.mktemp("models")
    recording = save(tmp_path_factory.mktemp("recordings") / "healthy.npz", vibration(6000))
    for name, kind, lookahead in (("rig", "adaptive", 2), ("patient", "linear", 8)):
        vsensor("train", recording, "--out", folder / name, "--kind", kind, "--lookahead", lookahead)
    drifting = save(recording.with_name("drifting.npz"), regimes(24_000) + wander(24_000))
    vsensor("train", drifting, "--out", folder / "gated", "--lookahead", 2)
    shutil.copytree(SHIPPED_MODELS, folder, dirs_exist_ok=True)
    return folder


@pytest.fixture(scope="session")
def odd_model(tmp_path_factory):
    """A bundle whose names and unit mean something to a page, a URL or a format; and those names."""
    names, folder = (
        ["<img src=x onerror=alert(1)>", "x/series", 'µε {x}:"a", b?#\\', "__proto__"],
        tmp_path_factory.mktemp("odd"),
    )
    vsensor("train", save(folder / "r.npz", vibration(6000), names, unit="<b>g</b>"), "--out", folder / "odd")
    return folder / "odd", names


@pytest.fixture(scope="session")
def redis_url(tmp_path_factory):
    with embedded_server(tmp_path_factory.mktemp("redis")) as url:
        yield url


@pytest.fixture(scope="session")
def unserved_redis(tmp_path_factory):
    """One on which no service archives or revises behind a test's back."""
    with Server(tmp_path_factory.mktemp("unserved") / "redis", appendonly="no") as server:
        yield server.url


@pytest.fixture(scope="session")
def service(models, redis_url):
    with Service("--models", models, "--redis", redis_url) as running:
        yield running


@pytest.fixture
def stream(service):
    """A new stream on `rig`."""
    name = f"stream{next(_numbers)}"
    service.ok("PUT", f"streams/{name}", {"model": "rig"})
    return name
