"""The network of "A Data-Driven Response Virtual Sensor Technique with Partial Vibration Measurements Using
Convolutional Neural Network"."""

from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from vsensor.engine.results import Flags, Floats
from vsensor.errors import VsensorError
from vsensor.models.card import Wavelet
from vsensor_training.kinds.network import NetworkKind
from vsensor_training.networks.design import Examples

if TYPE_CHECKING:
    from vsensor_training.dataset import Dataset

_SHAPE = "window", "kernel1", "kernel2", "filters", "hidden", "activation"


class ResponseCnn(NetworkKind):
    """The default shape is that of the paper's plate."""

    name = "response-cnn"

    lookahead: NonNegativeInt | None = 0
    steps: PositiveInt = 20_000
    batch_size: PositiveInt = 100
    learning_rate: PositiveFloat = 1e-3
    window: PositiveInt = 24
    """The paper's n_t: the rows that it sees."""
    kernel1: PositiveInt = 8
    """k_1."""
    kernel2: PositiveInt = 5
    """k_2."""
    filters: PositiveInt = 20
    """c."""
    hidden: PositiveInt = 5
    """h."""
    activation: Literal["tanh", "sigmoid", "relu"] = "tanh"

    def design(self, dataset: Dataset, lookahead: int) -> ResponseDesign:
        return ResponseDesign(self, lookahead)


class ResponseDesign:
    wavelet: Wavelet | None = None
    reference_counts = range(1, 7)

    def __init__(self, shape: ResponseCnn, lookahead: int) -> None:
        if shape.kernel1 + shape.kernel2 - 1 > shape.window or lookahead > shape.window:
            raise VsensorError(
                f"--window {shape.window} is shorter than the look-ahead, or than the "
                f"{shape.kernel1 + shape.kernel2 - 1} rows that the two kernels span. Lengthen it."
            )
        self._shape = shape
        self.hyperparameters = {name: getattr(shape, name) for name in _SHAPE}
        # Equation 20: rows t - 1 back to t - n_t. A look-ahead slides that window later.
        self.history, self.lookahead = shape.window - lookahead, lookahead - 1
        self.lags = range(-self.history, lookahead)

    def examples(self, references: Floats, target: Floats, seen: Flags) -> Examples:
        signals = np.column_stack([references, target])
        peaks = np.abs(signals[seen]).max(axis=0)
        peaks[peaks == 0] = 1
        scaled = signals / peaks
        return Examples(scaled[:, :-1], scaled[:, -1], self.lags[::-1], range(1), np.zeros_like(peaks), peaks)

    def build(self, references: int) -> Any:
        from vsensor_training.networks.backend import keras

        shape = self._shape

        def layer(kind: Any, name: str, *sizes: Any, activation: str | None = shape.activation) -> Any:
            kernel, bias = (keras.initializers.TruncatedNormal(stddev=0.1) for _ in range(2))
            return kind(*sizes, activation=activation, kernel_initializer=kernel, bias_initializer=bias, name=name)

        window = keras.Input((shape.window, references, 1))
        c1 = layer(keras.layers.Conv2D, "c1", shape.filters, (shape.kernel1, references))(window)  # Equation 12
        c2 = layer(keras.layers.Conv2D, "c2", shape.filters, (shape.kernel2, 1))(c1)  # Equation 13
        v = keras.layers.Flatten()(c2)
        h = layer(keras.layers.Dense, "h", shape.hidden)(v)  # Equation 14
        o = layer(keras.layers.Dense, "o", 1, activation=None)(keras.layers.Concatenate()([v, h]))  # Equation 15
        return keras.Model(window, o)

    def export(self, model: Any, examples: Examples) -> bytes:
        """One convolution over (batch, reference, 1, time), so that neighbouring rows share their work.

        The dense layers become a third convolution, whose last filter is V W_o1. The window runs backwards in
        time, so every kernel is reversed.
        """
        from vsensor_training.networks.onnx_graph import GraphWriter

        (k1, b1), (k2, b2), (wh, bh), (wo, bo) = (model.get_layer(n).get_weights() for n in ("c1", "c2", "h", "o"))
        hidden, activation = self._shape.hidden, self._shape.activation.capitalize()
        wo, bo = wo * examples.scale[-1], bo * examples.scale[-1]
        heads = np.hstack([wh, wo[:-hidden]]).reshape(-1, self._shape.filters, hidden + 1)

        def kernel(weights: Floats) -> Floats:
            """(tap, in, out), newest tap first, to ONNX's (out, in, 1, tap)."""
            return weights[::-1].transpose(2, 1, 0)[:, :, None]

        graph = GraphWriter()
        c1 = graph.add(activation, graph.add("Conv", graph.INPUT, kernel(k1[:, :, 0] / examples.scale[:-1, None]), b1))
        c2 = graph.add(activation, graph.add("Conv", c1, kernel(k2[:, 0]), b2))
        both = graph.add("Conv", c2, kernel(heads), np.append(bh, bo))
        h = graph.add("Conv", graph.add(activation, both), kernel(np.append(wo[-hidden:], 0)[None, :, None]))
        graph.add("Add", h, graph.add("Slice", both, np.array([hidden]), np.array([hidden + 1]), np.array([1])))
        return graph.finish(["batch", k1.shape[1], 1, "samples"], ["batch", 1, 1, "rows"])
