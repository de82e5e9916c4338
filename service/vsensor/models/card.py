"""The card: everything about a model but its arrays and graphs. docs/storage.md describes each field."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

FORMAT = 2
MAX_CHANNELS = 256
MAX_NRMSE = 0.9  # Past this held-out error, the references do not determine a channel.
BETA, GAMMA = 20, 3  # Of the Morse wavelet.

Rows = Annotated[int, Field(ge=0)]
Reach = Annotated[int, Field(ge=0, le=2**16)]  # Rows that are held in memory.
Positive = Annotated[float, Field(gt=0)]


class Part(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Channel(Part):
    name: str
    unit: str


class Scaling(Part):
    """Filters and graphs work on (sample - mean) / std. One entry a channel."""

    mean: list[float]
    std: list[Positive]


class Drift(Part):
    """The variance of an offset that is no longer followed."""

    by_age: list[Positive] = []  # After 1, 2, 4, ... intervals.
    unknown: float = 0  # What adds to that if it never was followed.


class Sensor(Part):
    """What one channel's own signal was like in training, in its unit."""

    valid: tuple[float, float] | None  # The declared range.
    low: float
    median: float
    high: float
    quantum: Positive  # The converter's step.
    stride: float  # The largest change from one row to the next.
    sweep: float  # The largest range within 64 rows.
    longest_hold: Rows
    repeats: Rows  # How long a value usually stays after a steep change: 1, unless the channel is sampled more slowly.
    # For a hold of 16 and of 64 rows, the standardised motion at which it cannot be honest. Null if there is none.
    wakes: tuple[float | None, float | None]


class Tolerance(Part):
    """What a healthy channel's squared error stays below, over 64 rows: floor + gain * level + bend * level^2."""

    floor: Positive = 1
    gain: float = 0
    bend: float = 0
    lowest: float = 0  # The levels of motion in training.
    highest: Positive = 1


class PeakCorrection(Part):
    """The correction is the weights times what the estimate had beyond the threshold 0, 1, 2, ... strides ago."""

    threshold: Positive
    stride: Annotated[int, Field(ge=1, le=8)]
    weights: Annotated[list[float], Field(max_length=9)]


class ErrorModel(Part):
    """How one channel's error behaves, from cross-validation. Variances are of standardised signals."""

    error: Positive  # The squared NRMSE with every reference usable.
    power: Positive  # The channel's variance in the first expert.
    floor: Positive  # variance = widen * (gain * error * (floor + level of motion) * inflation + the offset's)
    gain: Positive
    widen: Positive = 1
    tolerances: tuple[Tolerance, Tolerance, Tolerance] = (Tolerance(),) * 3  # Of its AC part, its gain and its mean.
    peaks: PeakCorrection | None = None
    drift: Drift = Drift()  # With every reference usable.
    drift_alone: Drift = Drift()  # With none of those that share it.
    shares_drift: bool = True  # Whether it moves with its neighbours' slow changes.
    reversion: float = 0  # The share by which, in each interval of a failure, the offset returns to its usual value.


class Filters(Part):
    """The ridge FIR filters. A `linear` model has one expert and follows no offset."""

    history: Rows
    lookahead: Rows
    ridge: Positive
    weighting: float
    references: list[str]
    experts: Annotated[int, Field(ge=1)] = 1
    sharpness: float = 0
    follow_steps: Annotated[int, Field(ge=1)] | None = None
    drifts: bool = False
    laws: list[ErrorModel]


class Wavelet(Part):
    """A bank of generalized Morse wavelets, each cut to `past` and `future` samples."""

    beta: Positive = BETA
    gamma: Positive = GAMMA
    normalisation: Literal["peak"] = "peak"
    low_hz: Positive
    high_hz: Positive
    frequencies: Annotated[int, Field(ge=1, le=256)] = 110
    bands: int = 18
    past: Reach
    future: Reach


class Network(Part):
    """A published CNN for one target. It reads rows t - history to t + lookahead of its references."""

    target: str
    references: list[str]
    history: Rows
    lookahead: int  # -1 where the window ends at the row before.
    wavelet: Wavelet | None = None
    hyperparameters: dict[str, int | float | str]
    scaling: dict[str, list[float]]
    steps_run: int
    export_error: float
    held_out_nrmse: float

    @property
    def is_served(self) -> bool:
        return self.held_out_nrmse <= MAX_NRMSE


class Score(Part):
    """One channel's estimates against its measurements. A figure is null where nothing could be scored."""

    rows: int
    estimated: float
    nrmse: float | None = None
    rmse: float | None = None
    peak_error: float | None = None
    coverage: float | None = None
    rms_ratio: float | None = None
    damage_ratio: float | None = None
    linear_nrmse: float | None = None
    linear_peak_error: float | None = None
    leans_on: list[str] = []
    backup_nrmse: float | None = None  # With the first of `leans_on` failed as well.


class Span(Part):
    """Rows `first` to `end` of the stream with this `id`."""

    id: str
    first: int
    end: int


class TrainingFile(Part):
    name: str
    sha256: str
    rows: int
    left_out: dict[str, int]  # By channel, the samples that were no measurements.
    span: Span | None = None  # For files of the archive.


class Card(Part):
    format: int = FORMAT
    version: str = ""
    kind: str  # Training's name for how it was fitted. The engine goes by the parts alone.
    rate_hz: Positive
    channels: Annotated[list[Channel], Field(min_length=2, max_length=MAX_CHANNELS)]
    history: Reach
    lookahead: Reach
    band_hz: tuple[float, float] | None = None
    scaling: Scaling
    sensors: list[Sensor]
    filters: Filters
    networks: list[Network] = []
    seed: int
    training_files: list[TrainingFile]
    scores: dict[str, Score] = {}

    @property
    def names(self) -> list[str]:
        return [channel.name for channel in self.channels]

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        per_channel = (self.scaling.mean, self.scaling.std, self.sensors, self.filters.laws)
        if any(len(values) != len(set(self.names)) for values in per_channel):
            raise ValueError("the scaling, the sensors and the laws need one entry for each channel")
        parts: list[Filters | Network] = [self.filters, *self.networks]
        if any(part.history > self.history or part.lookahead > self.lookahead for part in parts):
            raise ValueError("a part reads rows outside the model's history and look-ahead")
        used = {name for part in parts for name in part.references} | {net.target for net in self.networks}
        if not used <= set(self.names):
            raise ValueError("a target or reference is not one of the channels")
        return self
