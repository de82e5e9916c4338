import itertools
import shutil

import pytest
from hypothesis import settings

from support import Service, save, vibration, vsensor
from vsensor.settings import SHIPPED_MODELS
from vsensor.store.embedded import embedded_server

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
_numbers = itertools.count()


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """The shipped models, and two of `support.vibration`: `rig` looks 2 rows ahead and `patient` 8."""
    folder = tmp_path_factory.mktemp("models")
    recording = save(tmp_path_factory.mktemp("recordings") / "healthy.npz", vibration(6000))
    for name, lookahead in (("rig", 2), ("patient", 8)):
        vsensor("train", recording, "--out", folder / name, "--lookahead", lookahead)
    shutil.copytree(SHIPPED_MODELS, folder, dirs_exist_ok=True)
    return folder


@pytest.fixture(scope="session")
def redis_url(tmp_path_factory):
    with embedded_server(tmp_path_factory.mktemp("redis")) as url:
        yield url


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
