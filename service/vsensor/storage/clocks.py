"""What a stream remembers of its gateways' clocks and counts. Stored, so that every replica judges a frame alike."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ClockOffset:
    """What is added to the index and the time of one gateway's frames."""

    index: int = 0
    time_ms: float = 0


@dataclass(frozen=True)
class EarlierOffset:
    """An offset that placed a gateway's frames before row `until`. Some of those may come again."""

    offset: ClockOffset
    until: int
    by_operator: bool  # Whether an operator replaced it, in which case the service never returns to it.


@dataclass(frozen=True, slots=True)
class Clock:
    """One gateway's. A skew is the rows by which a frame's time lies past its index."""

    first: int | None = None  # The lowest row of its present count, where that may be above the stream's first.
    backlog_end: int | None = None  # One past its last frame that was stored behind its channels' end.
    skew: float | None = None
    stepped_skew: float | None = None  # That of a lone frame that was far from `skew`. A second one makes it `skew`.
    earlier_skew: float | None = None  # From before the clock last stepped. A backlog may still have it.
    jitter: float = 0  # How much the skew changes from frame to frame.
    logged_drift: int = 0  # log2 of the largest skew that has an event.
    slip: tuple[float, int] | None = None  # The time of its last frame whose first rows were set aside, and how many.


@dataclass(frozen=True, slots=True)
class RefusedRun:
    """Frames that began among stored rows and follow each other, as after a clock or a count has gone back."""

    columns: list[int]
    end: int  # Its channels' end when it began.
    start: int
    stop: int
    frames: int  # Counted up to two. It starts below one where the first refusals may have another cause.
    opening: int  # A checksum of its first rows.
    heard_ms: int  # When the last of them came, by the server's clock.


@dataclass(frozen=True, slots=True)
class HeldFrame:
    """A frame that lay too far ahead to be believed on its own word. Its samples are in a file of the archive."""

    columns: list[int]
    start: int
    stop: int
    file: str
    heard_ms: int
    set_aside: bool = False  # Whether its gateway has since gone on elsewhere.
