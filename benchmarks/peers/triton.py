"""NVIDIA's Triton Inference Server, out of the nvidia-pytriton wheel, in a virtual environment of its own."""

import os
import shutil
import subprocess
from importlib.metadata import version
from pathlib import Path

PYTHON = "3.11"  # Its wheel has no back end for the Python that we need.
HOME = Path(__file__).parents[2] / "build" / "triton"
SITE = HOME / "lib" / f"python{PYTHON}" / "site-packages"
SERVER = SITE / "pytriton" / "tritonserver"
CONFIG = """backend: "python"
max_batch_size: {batch}
input {{ name: "references" data_type: TYPE_FP32 dims: [-1, 1, -1] }}
output {{ name: "estimate" data_type: TYPE_FP32 dims: [1, 1, -1] }}
instance_group {{ kind: KIND_CPU }}
dynamic_batching {{ preferred_batch_size: {batch} max_queue_delay_microseconds: 5000 }}
"""


def command(bundles, folder, port, streams):
    """With its environment. A batch is of all the streams on a model, up to 32, so a lone one never waits."""
    if not (stub := SERVER / "backends/python/triton_python_backend_stub").exists():
        subprocess.run([f"python{PYTHON}", "-m", "venv", HOME], check=True)
        wanted = "nvidia-pytriton==0.7.0", "numpy<2", f"onnxruntime=={version('onnxruntime')}"
        subprocess.run([HOME / "bin/pip", "install", "-q", *wanted], check=True)
        shutil.copy(SERVER / "python_backend_stubs" / PYTHON / stub.name, stub)
    for bundle in bundles:
        (model := folder / bundle.name / "1").mkdir(parents=True)
        (model.parent / "config.pbtxt").write_text(CONFIG.format(batch=min(streams // len(bundles), 32)))
        shutil.copy(Path(__file__).with_name("triton_model.py"), model / "model.py")
        shutil.copy(bundle / "network-0.onnx", model / "graph.onnx")
    options = {"model-repository": folder, "backend-directory": SERVER / "backends", "http-address": "127.0.0.1"}
    options |= {"http-port": port, "http-thread-count": 1, "allow-grpc": 0, "allow-metrics": 0}
    options |= {"log-info": 0, "log-warning": 0, "log-error": 0}
    libraries = os.pathsep.join(
        [str((HOME / "bin/python3").resolve().parents[1] / "lib"), str(SITE / "nvidia_pytriton.libs")]
    )
    # Its Python is isolated, and finds its packages by the `python3` on the PATH.
    paths = {"PATH": f"{HOME / 'bin'}{os.pathsep}{os.environ['PATH']}", "LD_LIBRARY_PATH": libraries}
    words = [SERVER / "bin/tritonserver", *(f"--{name}={value}" for name, value in options.items())]
    return words, paths | {"ORT_DISABLE_TELEMETRY": "1"}
