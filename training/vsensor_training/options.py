"""What can be asked of training."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from vsensor.models.card import Kind


@dataclass(frozen=True)
class Schedule:
    """Adam on random windows. `patience` is in steps, and is a quarter of `steps` unless given."""

    steps: int
    batch_size: int
    learning_rate: float
    patience: int | None = None


@dataclass(frozen=True)
class ResponseShape:
    """The paper's n_t, k_1, k_2, c and h. The defaults are those of its plate."""

    window: int = 24
    kernel1: int = 8
    kernel2: int = 5
    filters: int = 20
    hidden: int = 5
    activation: str = "tanh"


SCHEDULES: dict[Kind, Schedule] = {
    "response-cnn": Schedule(steps=20_000, batch_size=100, learning_rate=1e-3),
    "cwt-cnn": Schedule(steps=10_000, batch_size=32, learning_rate=3e-3),
}


@dataclass(frozen=True)
class Options:
    kind: Kind = "adaptive"
    targets: Sequence[str] = ()
    references: Sequence[str] = ()
    rate_hz: float | None = None
    lookahead: int | None = None
    band_hz: tuple[float, float] | None = None
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    seed: int = 0
    schedule: Schedule | None = None
    wavelets: bool = True  # Whether `cwt-cnn` sees its bands.
    shape: ResponseShape = field(default_factory=ResponseShape)
