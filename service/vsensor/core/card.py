"""The card: everything about a model but its arrays and graphs. docs/training.md describes each field."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

FORMAT = 1
MAX_CHANNELS = 256
MAX_NRMSE = 0.9  # Past this held-out error, the references do not determine a channel.

Kind = Literal["linear", "response-cnn", "cwt-cnn"]
Rows = Annotated[int, Field(ge=0)]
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


class Linear(Part):
    """The ridge FIR filter, and for each channel the law of its band (see `LinearModel`)."""

    history: Rows
    lookahead: Rows
    ridge: Positive
    references: list[str]
    band_floor: list[Positive]
    band_gain: list[Positive]


class Wavelet(Part):
    """A bank of generalized Morse wavelets, each cut to `past` and `future` samples."""

    beta: Positive = 20
    gamma: Positive = 3
    normalisation: Literal["peak"] = "peak"
    low_hz: Positive
    high_hz: Positive
    frequencies: int = 110
    bands: int = 18
    past: Rows
    future: Rows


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


class TrainingFile(Part):
    name: str
    sha256: str
    rows: int


class Card(Part):
    format: int = FORMAT
    version: str = ""
    kind: Kind
    rate_hz: Positive
    channels: Annotated[list[Channel], Field(min_length=2, max_length=MAX_CHANNELS)]
    history: Rows
    lookahead: Rows
    scaling: Scaling
    linear: Linear
    networks: list[Network] = []
    seed: int
    training_files: list[TrainingFile]
    scores: dict[str, Score] = {}

    @property
    def names(self) -> list[str]:
        return [channel.name for channel in self.channels]

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        per_channel = (self.scaling.mean, self.scaling.std, self.linear.band_floor, self.linear.band_gain)
        if any(len(values) != len(set(self.names)) for values in per_channel):
            raise ValueError("the scaling and the band need one entry for each channel")
        parts: list[Linear | Network] = [self.linear, *self.networks]
        if any(part.history > self.history or part.lookahead > self.lookahead for part in parts):
            raise ValueError("a part reads rows outside the model's history and look-ahead")
        used = {name for part in parts for name in part.references} | {net.target for net in self.networks}
        if not used <= set(self.names):
            raise ValueError("a target or reference is not one of the channels")
        return self
