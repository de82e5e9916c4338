"""What an ONNX graph in a bundle may be. The format itself allows loops, and weights that name any file."""

from collections.abc import Collection
from typing import Any

from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

_OPERATORS = b"Add AveragePool Conv Flatten Gemm Mul Relu Sigmoid Slice Sub Tanh Unsqueeze".split()


def check_graph(model: bytes) -> None:
    """Allow only what training writes. The numbers are those of the fields in onnx.proto."""
    for graph in _fields(model, "part", {1, 2, 3, 4, 5, 6, 7, 8, 14}, 7):
        for tensor in _fields(graph, "part", {1, 2, 5, 10, 11, 12, 13}, 5):
            _fields(tensor, "weight stored outside it", {1, 2, 4, 7, 8, 9, 12})
        for node in _fields(graph, "part", None, 1):
            for operator in _fields(node, "custom operator", {1, 2, 3, 4, 5, 6}, 4):
                if operator not in _OPERATORS:
                    raise ValueError(f"a graph uses the operator {operator[:40].decode()!r}, which is not allowed")
            for attribute in _fields(node, "part", None, 5):
                _fields(attribute, "tensor or graph as an attribute", {1, 2, 3, 4, 7, 8, 20})


def _fields(message: bytes, what: str, allowed: Collection[int] | None, wanted: int = 0) -> list[Any]:
    """The values of one field of a protobuf message, which may have no field but the allowed ones."""
    parsed = Empty.FromString(message)
    fields = [(field.field_number, field.data) for field in UnknownFieldSet(parsed)]
    if allowed is not None and any(number not in allowed for number, _ in fields):
        raise ValueError(f"a graph has a {what} that is not allowed")
    return [data for number, data in fields if number == wanted]
