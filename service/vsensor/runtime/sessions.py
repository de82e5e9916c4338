"""ONNX Runtime sessions."""

import os

from vsensor.core.networks import Graph
from vsensor.core.results import Floats


def open_graph(model: bytes) -> Graph:
    """A serialised graph of one input and one output, as a function."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Read once, at the import.
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # Its pool spins between calls, which starves the event loop.
    options.log_severity_level = 4  # Its errors are raised as well as logged.
    options.add_session_config_entry("session.load_model_format", "ONNX")  # The one form that is checked.
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    name = session.get_inputs()[0].name

    def run(inputs: Floats) -> Floats:
        output: Floats = session.run(None, {name: inputs})[0]
        return output

    return run
