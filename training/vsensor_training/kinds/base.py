"""What every kind of model has. A kind's fields are its options, in Python and on the command line."""

from abc import abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, NonNegativeInt, PositiveFloat

from vsensor.errors import VsensorError

if TYPE_CHECKING:
    from vsensor_training.dataset import Dataset
    from vsensor_training.fir.fitting import Fitted

# It is told what training does next, and the share of that which is done.
Progress = Callable[[str, float], None]


def _split(separator: str) -> BeforeValidator:
    """The command line gives a list as one text."""
    return BeforeValidator(
        lambda value: [part.strip() for part in value.split(separator)] if isinstance(value, str) else value
    )


def _rising(pair: tuple[float, ...]) -> tuple[float, ...]:
    if len(pair) != 2 or not pair[0] < pair[1]:
        raise ValueError("it must be LO:HI with LO below HI")
    return pair


def _by_channel(value: Any) -> Any:
    if not isinstance(value, list):
        return value
    parts = [text.rpartition("=") for text in value]
    if not all(name for name, _, _ in parts):
        raise ValueError("it must be CH=LO:HI")
    return {name: limits for name, _, limits in parts}


Seed = Annotated[int, Field(ge=0, lt=2**32)]
Limits = Annotated[tuple[float, ...], _split(":"), AfterValidator(_rising)]
Band = Annotated[tuple[PositiveFloat, ...], _split(":"), AfterValidator(_rising)]


class Kind(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)
    name: ClassVar[str]

    target: Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)] = []
    """A channel to train for. By default, all."""
    references: Annotated[list[str], _split(",")] = []
    """CH,...: what to estimate from. By default they are chosen."""
    lookahead: NonNegativeInt | None = None
    """The later rows to wait for. By default 16, or fewer where channels are very many."""
    range: Annotated[dict[str, Limits], BeforeValidator(_by_channel)] = {}
    """CH=LO:HI: what a channel can measure. A sample outside it is replaced."""
    seed: Seed = 0

    @abstractmethod
    def fit(self, dataset: Dataset, progress: Progress) -> Fitted: ...

    def targets_in(self, dataset: Dataset) -> list[int]:
        named, references = dataset.columns(self.target, "--target"), self.references_in(dataset)
        moving = [column for column, moves in enumerate(dataset.moving) if moves]
        return named or [column for column in moving if column not in references] or moving

    def references_in(self, dataset: Dataset) -> list[int]:
        return dataset.columns(self.references, "--references")


def checked_band(band: tuple[float, ...] | None, rate_hz: float) -> tuple[float, float] | None:
    if band and band[1] >= rate_hz / 2:
        raise VsensorError(f"--band must end below half the rate, {rate_hz / 2:g} Hz.")
    return (band[0], band[1]) if band else None
