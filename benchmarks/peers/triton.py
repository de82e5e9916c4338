"""NVIDIA's Triton Inference Server, out of the nvidia-pytriton wheel, in a virtual environment of its own."""

import os
import shutil
import subprocess
import sys
import sysconfig
from importlib.metadata import version
from pathlib import Path

HOME = Path(__file__).parents[2] / "build" / "triton"
SITE = Path(sysconfig.get_path("platlib", vars={"platbase": HOME}))
SERVER = SITE / "pytriton" / "tritonserver"
CONFIG = """backend: "python"
max_batch_size: {batch}
input {{ name: "references" data_type: TYPE_FP32 dims: [-1, 1, -1] }}
output {{ name: "estimate" data_type: TYPE_FP32 dims: [1, 1, -1] }}
instance_group {{ kind: KIND_CPU }}
dynamic_batching {{ preferred_batch_size: {batch} max_queue_delay_microseconds: 5000 }}
"""


def command(graph, folder, port, streams):
    """With its environment. A batch is of all the streams, up to 32, so a lone one never waits."""
    if not (stub := SERVER / "backends/python/triton_python_backend_stub").exists():
        subprocess.run([sys.executable, "-m", "venv", HOME], check=True)
        wanted = "nvidia-pytriton==0.7.0", "numpy<2", f"onnxruntime=={version('onnxruntime')}"
        subprocess.run([HOME / "bin/pip", "install", "-q", *wanted], check=True)
        shutil.copy(SERVER / "python_backend_stubs" / sysconfig.get_python_version() / stub.name, stub)
    (model := folder / "beam" / "1").mkdir(parents=True)
    (model.parent / "config.pbtxt").write_text(CONFIG.format(batch=min(streams, 32)))
    shutil.copy(Path(__file__).with_name("triton_model.py"), model / "model.py")
    shutil.copy(graph, model / "graph.onnx")
    options = {"model-repository": folder, "backend-directory": SERVER / "backends", "http-address": "127.0.0.1"}
    options |= {"http-port": port, "http-thread-count": 1, "allow-grpc": 0, "allow-metrics": 0}
    options |= {"log-info": 0, "log-warning": 0, "log-error": 0}
    libraries = os.pathsep.join([sysconfig.get_config_var("LIBDIR"), str(SITE / "nvidia_pytriton.libs")])
    # Its Python is isolated, and finds its packages by the `python3` on the PATH.
    paths = {"PATH": f"{HOME / 'bin'}{os.pathsep}{os.environ['PATH']}", "LD_LIBRARY_PATH": libraries}
    words = [SERVER / "bin/tritonserver", *(f"--{name}={value}" for name, value in options.items())]
    return words, paths | {"ORT_DISABLE_TELEMETRY": "1"}
