"""Request bodies and parameters, and the shapes of replies for the OpenAPI description."""

from typing import Annotated, Any, Literal

from fastapi import Path
from pydantic import BaseModel, ConfigDict, Field

from vsensor.demo.truth import Fault
from vsensor.engine.results import Mode
from vsensor.models.card import Card
from vsensor.streams.frames import MAX_INDEX, MAX_TIME_MS

BINARY = "application/octet-stream"
ModelName = Annotated[str, Path(examples=["six-dof"])]
StreamName = Annotated[str, Path(examples=["rig"])]
ChannelName = Annotated[str, Path(examples=["dof4"])]
Alert = Literal["model_mismatch", "strong_motion"]
Source = Literal["measured", "virtual", "missing"]
Health = Literal["ok", "suspect", "missing", "stuck", "clipped", "out_of_range", "disabled", "unchecked"]


class StreamBody(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", json_schema_extra={"examples": [{"model": "six-dof"}]})

    model: str
    version: str | None = Field(
        None, description="`latest`, or one that was served before. Without it, a stream on this model stays as it is."
    )
    force: bool = Field(False, description="Move even if a channel that is served as an estimate would have none.")
    wait_seconds: Annotated[float, Field(ge=0, allow_inf_nan=False)] | Literal["auto"] | None = Field(
        None, description="How far a channel may lag before rows go on without it. At first `auto`: 2, or as learned."
    )
    stale_seconds: float | None = Field(
        None, gt=0, allow_inf_nan=False, description="How long without a new row makes the stream stale. At first 15."
    )


class ClockBody(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", json_schema_extra={"examples": [{"time_offset_ms": 0}]})

    channels: list[str] | None = Field(None, min_length=1, description="One gateway's. Without it, all.")
    index_offset: int = Field(0, ge=-MAX_INDEX, le=MAX_INDEX, description="Added to each frame's `index`.")
    time_offset_ms: float = Field(0, ge=-MAX_TIME_MS, le=MAX_TIME_MS, description="Added to each frame's `time`.")


class ChannelBody(BaseModel):
    """What is left out stays as it is."""

    model_config = ConfigDict(extra="forbid", json_schema_extra={"examples": [{"mode": "virtual"}]})

    mode: Mode = "auto"
    field: str | None = Field(
        None,
        pattern=r"^\S.* \S",
        max_length=1000,
        description="The field of line protocol that has its samples, as in `accel,sensor=a value`. Null forgets it.",
    )


class NamedCard(Card):
    name: str
    problem: str | None = Field(description="Why the bundle now in the folder is not served in place of this one.")


class StreamChannel(BaseModel):
    name: str
    unit: str
    stored: int = Field(description="One past this channel's last row.")
    mode: Mode
    health: Health = Field(description="In the last final row.")
    condition: Health = Field(description="A fault that lasts, even between its spells, as clipping does.")
    changes: int = Field(description="Of health, since it was last steady for five minutes.")
    changed: float | None = Field(description="The time of the last of those.")
    index_offset: int
    time_offset_ms: float
    field: str | None = Field(description="The field of line protocol that has its samples.")


class Freshness(BaseModel):
    received: int | None = Field(description="When the last row became final, by the server's clock.")
    stale: bool = Field(description="Whether that is more than `stale_seconds` ago, or never was.")


class StreamInfo(Freshness):
    name: str
    model: str
    version: str
    rate_hz: float
    band_hz: tuple[float, float] | None = Field(description="If not null, estimates hold only these frequencies.")
    wait_seconds: float
    learned_wait_seconds: float | None = Field(description="The wait that is in force, unless an operator fixed it.")
    stale_seconds: float
    start: float | None = Field(description="The time of row 0, in epoch milliseconds.")
    first: float | None = Field(alias="from", description="The time of the first row that is served.")
    to: float | None = Field(description="That of the last.")
    stored: int = Field(description="One past the last row of the leading channel.")
    final: int = Field(description="The rows before this one are served.")
    alerts: list[Alert] = Field(description="Those that hold at the last row.")
    recent_alerts: list[Alert] = Field(description="Those that have held in the last five minutes of rows.")
    channels: list[StreamChannel]


class ReplyChannel(BaseModel):
    value: list[float | None]
    sigma: list[float | None]
    source: list[Source]


class FrameReply(BaseModel):
    stored: int = Field(description="The row that this gateway resumes from.")
    index: int = Field(description="The first of the rows that this frame made final.")
    channels: dict[str, ReplyChannel] = Field(description="Only those with a row that is not measured.")


class LatestRow(Freshness):
    channel: str
    time: float | None
    value: float | None
    unit: str
    sigma: float | None = Field(description="The error of a virtual value; otherwise null.")
    source: Source
    health: Health
    health_code: int = Field(description="A number to colour by.")


class SeriesRow(BaseModel):
    time: float
    value: float | None
    measured: float | None
    estimate: float | None
    sigma: float | None = Field(description="The error of `estimate`.")
    source: Source
    health: Health
    model: str = Field(description="The model's version.")
    min: float | None = Field(None, description="Only in buckets.")
    max: float | None = Field(None, description="Only in buckets.")
    rows: int | None = Field(None, description="How many the bucket stands for.")


class SpectrumRow(BaseModel):
    frequency: float
    measured: float | None = Field(description="The power density of what the sensor sent, in unit squared per Hz.")
    estimate: float | None


class Scalogram(BaseModel):
    frequency: list[float]
    time: list[float] = Field(description="The start of each column.")
    source: list[Source] = Field(description="Each column's worst.")
    amplitude: list[list[float | None]] = Field(description="Of `value`, by time and then by frequency.")


class FaultBody(BaseModel):
    model_config = ConfigDict(extra="forbid", json_schema_extra={"examples": [{"fault": "cut"}]})

    fault: Fault | None = Field(description="Null mends the sensor.")


class Demo(BaseModel):
    simulated: bool = Field(description="Whether a simulator has given this stream's truth.")
    faults: dict[str, Fault] = Field(description="By channel.")


class TruthRow(BaseModel):
    time: float
    value: float | None


class Event(BaseModel):
    id: int
    time: float
    index: int = Field(description="The first row that the change applies to.")
    type: Literal[
        "health", "mode", "model", "clock", "points", "revision", "storage", "model_mismatch", "strong_motion"
    ]
    channel: str | None
    old: str = Field(alias="from")
    to: str
    reason: str
    start: float | None = Field(None, description="Only on the end of a fault, an alert or a revision: when it began.")
    count: int | None = Field(None, description="And how many times it came.")


class ErrorDetail(BaseModel):
    code: str
    message: str
    retryable: bool = Field(False, description="Whether the same request may succeed later.")


class ErrorReply(BaseModel):
    error: ErrorDetail


REFUSALS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": ErrorReply, "description": "Refused. The message names the cause."},
    503: {"model": ErrorReply, "description": "Refused for now. Retry."},
}
