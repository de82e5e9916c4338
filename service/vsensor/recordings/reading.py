"""What settles an ambiguous file."""

from collections.abc import Collection
from typing import Literal

from pydantic import BaseModel, Field, PositiveFloat, PositiveInt, field_validator

from vsensor.settings import OPTIONS


class ReadingOptions(BaseModel):
    model_config = OPTIONS

    rate: PositiveFloat | None = None
    """The sample rate in Hz, for a file that states none or several."""
    time_column: str | None = None
    """The column of time stamps, or `none` to ignore them."""
    group: str | None = None
    """A TDMS group, or a MAT variable of the right length."""
    header_line: PositiveInt | None = None
    """The line that names the columns."""
    decimal: Literal["point", "comma"] | None = None
    """The decimal mark."""
    date_order: Literal["dmy", "mdy"] | None = None
    """Of dates like 01/02/2024."""
    encoding: str | None = None
    """Of text that is not UTF-8, UTF-16 or Windows-1252."""
    leave_out: list[str] = Field(default_factory=list)
    """A column that is not a channel."""

    @field_validator("encoding")
    @classmethod
    def _is_known(cls, name: str | None) -> str | None:
        try:
            "".encode(name or "ascii")
        except LookupError:
            raise ValueError("it is not an encoding, such as cp1250") from None
        return name


class Reading(ReadingOptions):
    wanted: list[str] = []  # A model's channels, which choose among a file's groups.

    def wanting(self, names: Collection[str]) -> Reading:
        return self.model_copy(update={"wanted": list(names)})
