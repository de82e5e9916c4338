"""The graph behind Triton's Python back end, the only one in its wheel. A dynamic batch is one call."""

from pathlib import Path

import numpy as np
import onnxruntime
import triton_python_backend_utils as triton


class TritonPythonModel:
    def initialize(self, _):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(Path(__file__).with_name("graph.onnx"), options)

    def execute(self, requests):
        batch = np.concatenate([request.inputs()[0].as_numpy() for request in requests])
        (estimates,) = self.session.run(None, {"references": batch})
        return [triton.InferenceResponse([triton.Tensor("estimate", row[None])]) for row in estimates]
