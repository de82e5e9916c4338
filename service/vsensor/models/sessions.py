"""ONNX Runtime sessions, on the device that was asked for or not at all."""

import ctypes
import os
import threading
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from vsensor.engine.cnn import Graph
from vsensor.engine.results import Floats
from vsensor.errors import VsensorError

PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider", "webgpu": "WebGpuExecutionProvider"}
_OPTIONS: dict[str, dict[str, str]] = {
    "cpu": {},
    # TF32 has three digits. The default search times every algorithm anew for each shape, and batches vary.
    "cuda": {"use_tf32": "0", "cudnn_conv_algo_search": "HEURISTIC"},
    "webgpu": {"preferredLayout": "NCHW"},  # In its default layout, 0.5.0 miscomputes some convolutions.
}
_REMEDIES = {
    "cuda": "It needs an NVIDIA GPU and driver, and the cuda extra as docs/gpu.md installs it.",
    "webgpu": "It needs a GPU, its driver (Vulkan's, on Linux) and the webgpu extra.",
}
_GPU = threading.Lock()  # The batchers share one device.


@cache
def check_device(device: str) -> None:
    """Run a trivial graph there, so that a missing device is an error whatever the models are."""
    if device != "cpu":
        open_graph((Path(_runtime().__file__).parent / "datasets/sigmoid.onnx").read_bytes(), device)(
            np.zeros((3, 4, 5), np.float32)
        )


def open_graph(model: bytes, device: str = "cpu") -> Graph:
    """A serialised graph of one input and one output, as a function."""
    lock = nullcontext() if device == "cpu" else _GPU
    try:
        with lock:
            session = _session(model, device)
    except Exception as error:  # ONNX Runtime's errors share no narrower base.
        if device == "cpu":
            raise
        cause = str(error).strip().splitlines()[0].rpartition(" : ")[2].rpartition("was false. ")[2][:300].rstrip(". ")
        raise VsensorError(f"The device {device} cannot be used ({cause}). {_REMEDIES[device]}", "no_device") from error
    name = session.get_inputs()[0].name

    def run(inputs: Floats) -> Floats:
        with lock:
            output: Floats = session.run(None, {name: inputs})[0]
        return output

    return run


def _session(model: bytes, device: str) -> Any:
    runtime, provider = _runtime(), PROVIDERS[device]
    options, providers = runtime.SessionOptions(), [(provider, _OPTIONS[device])]
    options.intra_op_num_threads = 1  # Its pool spins between calls, which starves the event loop.
    options.log_severity_level = 4  # Its errors are raised as well as logged.
    options.add_session_config_entry("session.load_model_format", "ONNX")  # The one form that is checked.
    if device != "cpu":
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    if device == "webgpu":
        options.add_provider_for_devices([_webgpu()], providers.pop()[1])
    elif device == "cuda":
        _load_cuda()
    session = runtime.InferenceSession(model, options, providers=providers or None, enable_fallback=False)
    if session.get_providers()[0] != provider:
        raise RuntimeError(f"{provider} did not start")
    return session


@cache
def _runtime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Read once, at the import.
    import onnxruntime

    onnxruntime.set_default_logger_severity(4)
    return onnxruntime


@cache
def _load_cuda() -> None:
    if PROVIDERS["cuda"] not in _runtime().get_available_providers():
        raise RuntimeError("this ONNX Runtime is built without CUDA")
    ctypes.CDLL("libcuda.so.1")  # The driver. ONNX Runtime would not say that it is what is missing.
    _runtime().preload_dlls()  # Those of NVIDIA's wheels, which are on no search path.


@cache
def _webgpu() -> Any:
    import onnxruntime_ep_webgpu

    _runtime().register_execution_provider_library("webgpu", onnxruntime_ep_webgpu.get_library_path())
    for found in _runtime().get_ep_devices():
        if found.ep_name == PROVIDERS["webgpu"]:
            return found
    raise RuntimeError("no GPU was found")
