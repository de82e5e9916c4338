"""The JSON form, and CSV."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Annotated, Any

import numpy as np
import orjson
from pydantic import BaseModel, ConfigDict, FailFast, Field, ValidationError

from vsensor.engine.results import SOURCES
from vsensor.errors import Unavailable, VsensorError, first_fault, listed
from vsensor.models.card import MAX_CHANNELS
from vsensor.recordings.filled import number_cells
from vsensor.streams.frames import Frame, Reply


class FrameBody(BaseModel):
    """Consecutive rows of some of a stream's channels."""

    model_config = ConfigDict(strict=True, extra="forbid")

    index: int | None = Field(None, description="The first row's number. With a `time` too, each checks the other.")
    time: float | str | None = Field(None, description="The first row's time: epoch milliseconds or ISO 8601.")
    samples: dict[str, Annotated[list[float | None], FailFast()]] = Field(
        min_length=1, max_length=MAX_CHANNELS, description="Arrays of one length. A null is a definite gap."
    )


def parse_time(value: float | str, what: str, code: str = "invalid") -> float:
    """Epoch milliseconds, from that or from ISO 8601."""
    try:
        if abs(milliseconds := float(value)) < 1e18:
            return milliseconds
    except ValueError:
        pass
    try:
        moment = datetime.fromisoformat(str(value))
        if moment.tzinfo:  # Without one, a time could be wrong by hours.
            return round(moment.timestamp() * 1000, 3)
    except ValueError:
        pass
    raise VsensorError(
        f"{what} is {listed([str(value)])}. Give epoch milliseconds, or ISO 8601 with a zone, as in "
        "2024-05-31T14:00:00Z (in a URL, write + as %2B).",
        code,
    )


def decode_frame(data: bytes) -> Frame:
    try:
        body = FrameBody.model_validate_json(data)
    except ValidationError as error:
        raise VsensorError(f"The frame is not valid: {first_fault(error.errors())}.", "bad_frame") from error
    lengths = {len(values): name for name, values in reversed(body.samples.items())}
    if len(lengths) > 1 or 0 in lengths:
        found = " and ".join(f"{listed([name])} has {length}" for length, name in sorted(lengths.items())[:2])
        raise VsensorError(f"A frame's arrays must have one length, of at least 1, but {found}.", "bad_frame")
    with np.errstate(over="ignore"):
        values = np.array(list(body.samples.values()), np.float32).T
    time_ms = None if body.time is None else parse_time(body.time, "The frame's time", "bad_frame")
    return Frame(tuple(body.samples), values, body.index, time_ms)


def encode_reply(reply: Reply) -> bytes:
    names, values, sigmas, sources = reply.replaced()
    columns = zip(names, values.T.copy(), sigmas.T.copy(), sources.T, strict=True)
    channels = {
        name: {"value": value, "sigma": sigma, "source": SOURCES[source].tolist()}
        for name, value, sigma, source in columns
    }
    return dumps({"stored": reply.stored, "index": reply.results.index, "channels": channels})


def encode_error(error: VsensorError, beside: dict[str, str] | None = None) -> bytes:
    retryable = {"retryable": True} if isinstance(error, Unavailable) else {}
    return dumps({"error": {"code": error.code, "message": str(error), **retryable}} | (beside or {}))


def dumps(content: Any) -> bytes:
    """NaN becomes null, and a float32 keeps its own shortest digits."""
    return orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY)


def encode_csv(parts: Iterable[dict[str, Any]]) -> Iterator[bytes]:
    """A series, which has no text of a user's. `utc` repeats its `time` in a form that spreadsheets read as a date."""
    for number, columns in enumerate(parts):
        moments = np.datetime_as_string(np.rint(columns["time"]).astype(np.int64).view("datetime64[ms]")).tolist()
        cells = {
            name: column if name in ("source", "health", "model") else number_cells(column)
            for name, column in columns.items()
        } | {"utc": [moment.replace("T", " ") for moment in moments]}
        rows = [*[cells] * (number == 0), *zip(*cells.values(), strict=True)]
        yield "".join(",".join(row) + "\r\n" for row in rows).encode()
