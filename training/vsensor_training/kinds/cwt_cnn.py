"""The network of "A dynamic strain prediction method for malfunction of sensors in buildings subjected to
seismic loads using CWT and CNN"."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from vsensor.engine.results import Flags, Floats
from vsensor.engine.wavelets import WINDOW, wavelet_maps
from vsensor.errors import VsensorError
from vsensor.models.card import Wavelet
from vsensor_training.kinds.base import Band, checked_band
from vsensor_training.kinds.network import NetworkKind
from vsensor_training.networks.design import Examples
from vsensor_training.windows import padded

if TYPE_CHECKING:
    from vsensor_training.dataset import Dataset

_CYCLES = 5  # Of the lowest frequency, kept in each wavelet's past: 500 samples for 1 Hz at 100 Hz.
_MAX_PAST = 2000


class CwtCnn(NetworkKind):
    name = "cwt-cnn"

    steps: PositiveInt = 10_000
    batch_size: PositiveInt = 32
    learning_rate: PositiveFloat = 3e-3
    band: Band | None = None
    """For cwt-cnn it is the wavelets' range, and by default 1:10."""
    no_cwt: bool = False
    """Give it zeros in place of the wavelet bands."""

    def design(self, dataset: Dataset, lookahead: int) -> CwtDesign:
        if len(self.references_in(dataset)) not in (0, 2) or dataset.moving.sum() < 3:
            raise VsensorError("cwt-cnn takes exactly two references. Name two, or none to have them chosen.")
        return CwtDesign(dataset.rate_hz, checked_band(self.band, dataset.rate_hz), lookahead, not self.no_cwt)


def _centred_glorot(shape: tuple[int, ...], dtype: str | None = None) -> Any:
    """Glorot's weights with the sigmoid's gain of 4, each unit's summing to zero.

    Every input here lies near 0.5. With plain Glorot weights that constant drowns the signal, and for some seeds
    the network never learns more than the mean.
    """
    from vsensor_training.networks.backend import keras

    weights = 4 * keras.initializers.GlorotUniform()(shape, dtype)
    return weights - keras.ops.mean(weights, axis=tuple(range(len(shape) - 1)))


def _inverse(scale: Floats) -> Floats:
    """A scale of zero stands for an input that the network does not see."""
    return 1 / np.where(scale > 0, scale, np.inf)


class CwtDesign:
    reference_counts = range(2, 3)
    lags = range(-WINDOW // 2, WINDOW // 2)

    def __init__(
        self, rate_hz: float, band_hz: tuple[float, float] | None, lookahead: int, wavelets: bool = True
    ) -> None:
        lowest_hz, highest_hz = _CYCLES * rate_hz / _MAX_PAST, 0.4 * rate_hz
        if band_hz is None:  # The paper's band where the rate allows, or else the same share of the rate.
            band_hz = (1, 10) if lowest_hz <= 1 and highest_hz >= 10 else (rate_hz / 100, rate_hz / 10)
        low_hz, high_hz = band_hz
        if not lowest_hz <= low_hz < high_hz <= highest_hz:
            raise VsensorError(
                f"At {rate_hz:g} Hz, --band must lie within {lowest_hz:g}:{highest_hz:g}, not {low_hz:g}:{high_hz:g}."
            )
        self._rate_hz, self._sees_bands = rate_hz, wavelets
        self._wavelet = Wavelet(
            low_hz=low_hz, high_hz=high_hz, past=round(_CYCLES * rate_hz / low_hz), future=lookahead
        )
        self.wavelet: Wavelet | None = self._wavelet
        self.history, self.lookahead = self._wavelet.past + WINDOW - 1, lookahead + WINDOW - 1
        self.hyperparameters: dict[str, int | float | str] = {} if wavelets else {"bands": "zeroed"}

    def examples(self, references: Floats, target: Floats, seen: Flags) -> Examples:
        wavelet, starts = self._wavelet, np.arange(math.ceil(len(target) / WINDOW)) * WINDOW
        extended = padded(references, wavelet.past, WINDOW + wavelet.future)
        maps = wavelet_maps(wavelet, self._rate_hz, extended, starts + wavelet.past)
        # A row's bands do not depend on where its window begins, so training may cut windows anywhere.
        columns = np.column_stack([maps.reshape(-1, maps.shape[2])[: len(target)], target])
        low, high = columns[seen].min(axis=0), columns[seen].max(axis=0)
        low[2:-1], high[2:-1] = (low[2:-1].min(), high[2:-1].max())  # Equation 12, with one range for all bands.
        scale = np.where(high > low, high - low, 1)
        scale[2:-1] *= self._sees_bands
        scaled = (columns - low) * _inverse(scale)
        return Examples(scaled[:, :-1], scaled[:, -1], range(WINDOW), range(WINDOW), low, scale)

    def build(self, references: int) -> Any:
        from vsensor_training.networks.backend import keras

        sigmoid = {"activation": "sigmoid", "kernel_initializer": _centred_glorot}
        return keras.Sequential(
            [
                keras.Input((WINDOW, references + self._wavelet.bands, 1)),
                keras.layers.Conv2D(8, 9, padding="same", **sigmoid),
                keras.layers.AveragePooling2D(2),
                keras.layers.Conv2D(16, 5, padding="same", **sigmoid),
                keras.layers.AveragePooling2D(2),
                keras.layers.Flatten(),
                keras.layers.Dense(64, **sigmoid),
                keras.layers.Dense(WINDOW, **sigmoid),
            ]
        )

    def export(self, model: Any, examples: Examples) -> bytes:
        from vsensor_training.networks.onnx_graph import GraphWriter

        k1, b1, k2, b2, w1, c1, w2, c2 = model.get_weights()
        graph = GraphWriter()
        flow = graph.add("Mul", graph.add("Sub", graph.INPUT, examples.offset[:-1]), _inverse(examples.scale[:-1]))
        flow = graph.add("Unsqueeze", flow, np.array([1]))
        for kernel, bias in ((k1, b1), (k2, b2)):
            flow = graph.add("Conv", flow, kernel.transpose(3, 2, 0, 1), bias, pads=[len(kernel) // 2] * 4)
            flow = graph.add("AveragePool", graph.add("Sigmoid", flow), kernel_shape=[2, 2], strides=[2, 2])
        # Keras flattens with the filter last, and ONNX with it first.
        w1 = w1.reshape(-1, len(b2), len(c1)).transpose(1, 0, 2).reshape(w1.shape)
        flow = graph.add("Flatten", flow)
        for weights, bias in ((w1, c1), (w2, c2)):
            flow = graph.add("Sigmoid", graph.add("Gemm", flow, weights, bias))
        graph.add("Add", graph.add("Mul", flow, examples.scale[-1:]), examples.offset[-1:])
        return graph.finish(["windows", WINDOW, examples.inputs.shape[1]], ["windows", WINDOW])
