import shutil

import pytest

from support import Service
from vsensor.errors import VsensorError
from vsensor.runtime import bundle
from vsensor.settings import SHIPPED_MODELS


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("card.json", lambda data: data[:200], "card.json is not a JSON object"),
        ("card.json", lambda data: data.replace(b'"format": 2', b'"format": 9'), "its format is 9"),
        ("card.json", lambda data: data.replace(b'"rate_hz"', b'"rate"'), "rate_hz: Field required"),
        ("card.json", lambda data: data.replace(b"m/s2", b"g"), "changed or cut short"),
        ("precisions.npy", lambda data: data[:-8], "changed or cut short"),
        ("network-0.onnx", lambda data: data[:-1] + b"x", "changed or cut short"),
        ("network-0.onnx", None, "network-0.onnx: No such file"),
    ],
)
def test_a_broken_bundle_is_refused_with_its_cause(tmp_path, name, damage, cause):
    path = shutil.copytree(SHIPPED_MODELS / "six-dof", tmp_path / "m") / name
    if damage:
        path.write_bytes(damage(path.read_bytes()))
    else:
        path.unlink()
    with pytest.raises(VsensorError, match=cause):
        bundle.load(tmp_path / "m")


def test_one_broken_bundle_leaves_the_others_serving(tmp_path, redis_url):
    folder = shutil.copytree(SHIPPED_MODELS, tmp_path / "models")
    (folder / "beam" / "precisions.npy").unlink()
    with Service("--models", folder, "--redis", redis_url) as service:
        assert [card["name"] for card in service.ok("GET", "models")] == ["frame", "six-dof"]
        refusal = service.http.put("/v1/streams/unbuilt", json={"model": "beam"})
        assert (refusal.status_code, refusal.json()["error"]["code"]) == (422, "broken_bundle")
