"""What fitting needs to know of a network."""

from dataclasses import dataclass
from typing import Any, Protocol

from vsensor.engine.results import Flags, Floats
from vsensor.models.card import Wavelet


@dataclass(frozen=True)
class Schedule:
    """Adam on random windows. `patience` is in steps, and is a quarter of `steps` unless given."""

    steps: int
    batch_size: int
    learning_rate: float
    patience: int | None = None


@dataclass(frozen=True)
class Examples:
    """Row t's example is inputs[t + input_rows] and outputs[t + output_rows], scaled as the network sees them.

    A standardised signal is `scaled * scale + offset`; the last entry of each is the target's.
    """

    inputs: Floats
    outputs: Floats
    input_rows: range
    output_rows: range
    offset: Floats
    scale: Floats


class Design(Protocol):
    history: int
    lookahead: int
    wavelet: Wavelet | None
    hyperparameters: dict[str, int | float | str]
    lags: range  # The rows of the references that it sees directly, counted from the target's.
    reference_counts: range

    def examples(self, references: Floats, target: Floats, seen: Flags) -> Examples:
        """From standardised (time, reference) and (time,). Only the rows flagged in `seen` may set the scaling."""

    def build(self, references: int) -> Any:
        """An untrained Keras model from (batch, input rows, columns, 1) to (batch, output rows)."""

    def export(self, model: Any, examples: Examples) -> bytes:
        """The ONNX graph that `vsensor.engine.cnn.predict` runs."""
