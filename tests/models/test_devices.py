"""--device, on each one that is at hand. With no GPU, WebGPU runs on Chromium's software adapter."""

import ctypes.util
import importlib.metadata
import importlib.util
import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from support import Service, frame, numbers, save, vibration, vsensor
from vsensor.errors import VsensorError
from vsensor.models import bundle, sessions
from vsensor.settings import SHIPPED_MODELS
from vsensor_training.structures.catalogue import simulate

ADAPTER = Path("/usr/lib/chromium/vk_swiftshader_icd.json")
SOFTWARE = {"ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": "1", "VK_ICD_FILENAMES": str(ADAPTER), "XDG_RUNTIME_DIR": "/tmp"}
HAS_GPU = bool(ctypes.util.find_library("cuda"))
GPU = {} if HAS_GPU else SOFTWARE
AT_HAND = {
    "webgpu": (HAS_GPU or ADAPTER.exists()) and importlib.util.find_spec("onnxruntime_ep_webgpu"),
    "cuda": HAS_GPU and "onnxruntime-gpu" in {each.name for each in importlib.metadata.distributions()},
}


@pytest.fixture(params=AT_HAND)
def device(request):
    if not AT_HAND[request.param]:
        pytest.skip(f"{request.param} has no device here, or its extra is absent")
    return request.param


def recorded(structure, folder, failed=None):
    recording = next(simulate(structure, 3))
    data = recording.data[600:1200].copy()
    if failed:
        data[:, recording.names.index(failed)] = np.nan
    unit = recording.channels[0].unit
    return save(folder / "r.npz", data, recording.names, recording.rate_hz, unit), data, recording.names


@pytest.mark.parametrize(("model", "failed"), [("beam", "loc06"), ("frame", "CU_3")])
def test_a_gpu_fills_as_the_cpu_does(device, tmp_path, model, failed):
    path, found = recorded(model, tmp_path, failed)[0], []
    for each in ("cpu", device):
        vsensor("fill", SHIPPED_MODELS / model, path, "--out", tmp_path / "o.npz", "--device", each, env=GPU)
        found.append(dict(np.load(tmp_path / "o.npz")))
    assert_array_equal(found[0]["source"], found[1]["source"])
    assert 0 < np.nanmax(np.abs(found[0]["data"] - found[1]["data"])) < 1e-4 * np.nanstd(found[0]["data"])


def test_a_gpu_serves_and_evaluates_and_readyz_names_it(device, service, redis_url, tmp_path):
    _, data, names = recorded("six-dof", tmp_path, "dof4")
    options = "--models", SHIPPED_MODELS / "six-dof", "--redis", redis_url
    with Service(*options, env=GPU | {"VSENSOR_DEVICE": device}) as gpu:
        values = {}
        for each in (service, gpu):
            provider = each.http.get("/readyz").json()["provider"]
            each.ok("PUT", f"streams/{device}-{provider}", {"model": "six-dof"})
            reply = each.ok("POST", f"streams/{device}-{provider}/samples", frame(data, 0, names))
            values[provider] = numbers(reply["channels"]["dof4"]["value"])
    expected = values["CPUExecutionProvider"]
    assert 0 < np.abs(values[sessions.PROVIDERS[device]] - expected).max() < 1e-4 * expected.std()

    evaluate = "evaluate", SHIPPED_MODELS / "six-dof", recorded("six-dof", tmp_path)[0], "--report", tmp_path / "r.html"
    scores = [json.loads(vsensor(*evaluate, "--json", "--device", d, env=GPU)) for d in ("cpu", device)]
    assert_allclose(*(score["channels"]["dof4"]["nrmse"] for score in scores), rtol=1e-4)


def test_a_graph_that_differs_on_the_device_is_refused(monkeypatch):
    def faulty(model, device="cpu"):
        """Off in one row, and only at one size, as a GPU's kernels can be."""
        graph = sessions.open_graph(model)
        return graph if device == "cpu" else lambda x: (y := graph(x)) + 0.01 * (np.arange(y.shape[-1]) == 300)

    monkeypatch.setattr(bundle, "open_graph", faulty)
    monkeypatch.setattr(bundle, "check_device", lambda _: None)
    with pytest.raises(VsensorError, match="On cuda, the network for 'loc06' differs from the CPU"):
        bundle.load(SHIPPED_MODELS / "beam", "cuda")


@pytest.mark.skipif(HAS_GPU, reason="this machine has a GPU")
@pytest.mark.parametrize("device", ["cuda", "webgpu"])
def test_a_missing_device_is_an_error_even_for_a_model_with_no_network(models, tmp_path, device):
    path, env = save(tmp_path / "r.npz", vibration(100)), {"VK_ICD_FILENAMES": "none", "XDG_RUNTIME_DIR": "/tmp"}
    for words in (
        ("fill", models / "rig", path, "--out", tmp_path / "o.csv"),
        ("evaluate", models / "rig", path, "--report", tmp_path / "o.html"),
        ("serve", "--models", models / "rig", "--port", 0, "--data", tmp_path / "data"),
    ):
        assert f"The device {device} cannot be used" in vsensor(*words, "--device", device, env=env, fails=True)
    assert not list(tmp_path.glob("o.*"))


def test_an_unknown_device_in_the_environment_is_refused():
    assert "--device cannot be 'gpu': input should be 'cpu', 'cuda'" in vsensor(
        "serve", env={"VSENSOR_DEVICE": "gpu"}, fails=True
    )
