"""A step of the grid that some streams have just ended, and the verdicts that follow from such steps."""

from dataclasses import dataclass, field

from vsensor.core.filters import Windows
from vsensor.core.health.agreement import Comparison
from vsensor.core.offsets import Memory
from vsensor.engine.results import Flags, Floats, Integers

# A stream's flags are one for each channel, which is set while it is suspect, and then the alerts.
SUSPECTS, MISMATCH, STRONG = slice(-2), -2, -1
Baseline = tuple[Floats, Floats]  # Each channel's slow mean, and the variance of an estimate from those.


@dataclass(slots=True)
class Ended:
    """All the steps that end within a pass."""

    windows: Windows  # Standardised, with the blocks end to end.
    starts: Integers  # Each one's first row among the signals.
    alike: bool  # Whether all have the same usable channels, and so are worth comparing at once.
    compared: tuple[bytes, Comparison, Floats] | None = None  # The references of that, and the errors allowed.


@dataclass(slots=True)
class Step:
    """The arrays are (block, ...). Judging the step changes `state` and fills the rest."""

    ended: Ended
    at: Integers | slice  # Which of those these are.
    numbers: Integers  # Its place on the grid.
    usable: Flags  # The channels with no dead sample in any of its windows.
    trusted: Flags
    state: Memory
    wait: bool  # Whether to solve filters that are new.
    reasons: dict[tuple[int, int], str] = field(default_factory=dict)  # By the block and the flag that changed.
    baselines: dict[int, Baseline] = field(default_factory=dict)  # Of the blocks in which a bias was found.
    unsolved: list[int] = field(default_factory=list)


@dataclass(slots=True)
class Verdicts:
    """What holds at each row of some blocks."""

    flags: Flags  # (block, row, flag)
    reasons: dict[tuple[int, int, int], str] = field(default_factory=dict)  # By where in `flags` each changes.
    baselines: dict[tuple[int, int], Baseline] = field(default_factory=dict)  # By block and row.
    unsolved: list[int] = field(default_factory=list)
