"""What the loop keeps between its calls, and shows to fault isolation. None of it needs to be stored."""

from typing import NamedTuple

import numpy as np

from vsensor.engine.parameters import INTERVAL
from vsensor.engine.results import Flags, Floats, Records

PROGRESS = np.dtype(
    [
        ("judged_until", "i8"),  # The end of the last interval that was judged.
        ("same_filter_since", "i8"),  # The row since which the healthy channels have not changed.
    ]
)
# What one channel did in one interval.
SURVEY = np.dtype(
    [
        ("mean", "f8"),
        ("strength", "f8"),  # Its range over the largest in training, or zero if that says nothing of the motion.
        ("shows_motion", "?"),
        ("is_usable", "?"),  # In all of the interval's windows.
        ("is_healthy", "?"),  # Usable, and not suspect.
        ("is_judged", "?"),  # Usable, and determined by the references.
        ("ratio", "f8"),  # That of its residual, if it is healthy and judged.
        ("mismatch", "f8"),  # The same, unless the loss of references may account for it.
    ],
    align=True,
)
# Of standardised signals. "Implied" is what the other channels imply of this one.
RESIDUAL = np.dtype(
    [
        ("expert", "i8"),  # The one that suits the references best, and so the same for all channels.
        ("variance", "f8"),
        ("gain_error", "f8"),  # The part of the variance that a wrong gain explains.
        ("mean", "f8"),
        ("own_mean", "f8"),
        ("implied_variance", "f8"),
        ("level", "f8"),  # How strong the motion about the channel is, as a variance.
        # The rest is set by `test`. A ratio is a squared error over its tolerance.
        ("bias", "f8"),  # The mean, against the baselines.
        ("bias_variance", "f8"),  # What the baselines' own uncertainty brings to that.
        ("bias_ratio", "f8"),
        ("total_ratio", "f8"),  # The larger of that and the variance's.
        ("ratio", "f8"),  # The larger of that and the gain's.
    ]
)


class Scratch(NamedTuple):
    progress: Records  # One record.
    healthy: Flags  # The channels that are not suspect, and usable throughout the present row's window.
    references: Flags  # Those of the filter that the loop needs.
    fir_outputs: Floats  # (expert, target, row % INTERVAL)
    survey: Records  # These two are of the last interval that was judged.
    residuals: Records

    @classmethod
    def new(cls, experts: int, channels: int) -> Scratch:
        return cls(
            progress=np.array([(-1, 2**62)], PROGRESS),
            healthy=np.zeros(channels, bool),
            references=np.zeros(channels, bool),
            fir_outputs=np.zeros((experts, channels, INTERVAL), np.float32),
            survey=np.zeros(channels, SURVEY),
            residuals=np.zeros(channels, RESIDUAL),
        )
