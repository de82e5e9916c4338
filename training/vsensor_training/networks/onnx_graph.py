"""Writing an ONNX graph node by node."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, checker, helper, numpy_helper

_OPSET, _IR_VERSION = 17, 8


class GraphWriter:
    INPUT = "references"

    def __init__(self) -> None:
        self._nodes: list[Any] = []
        self._weights: list[Any] = []

    def add(self, operator: str, *inputs: str | NDArray[Any], **attributes: Any) -> str:
        """Append a node and return its output's name. An array among the inputs becomes a weight."""
        names = []
        for source in inputs:
            if isinstance(source, str):
                names.append(source)
            else:
                names.append(f"weight{len(self._weights)}")
                typed = source.astype(np.float32 if source.dtype.kind == "f" else np.int64)
                self._weights.append(numpy_helper.from_array(typed, names[-1]))
        output = f"{operator.lower()}{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def finish(self, input_shape: list[int | str], output_shape: list[int | str]) -> bytes:
        """The model whose output is the last node's."""
        self._nodes[-1].output[0] = "estimate"
        graph = helper.make_graph(
            self._nodes,
            "vsensor",
            [helper.make_tensor_value_info(self.INPUT, TensorProto.FLOAT, input_shape)],
            [helper.make_tensor_value_info("estimate", TensorProto.FLOAT, output_shape)],
            self._weights,
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=_IR_VERSION)
        checker.check_model(model)
        serialised: bytes = model.SerializeToString()
        return serialised
