"""Matching a recording to a model or a stream."""

from collections.abc import Sequence

from vsensor.cli.terminal import notice
from vsensor.core.card import Channel
from vsensor.errors import listed
from vsensor.recordings import Recording


def matched(recording: Recording, channels: Sequence[Channel], rate_hz: float, owner: str) -> dict[str, int]:
    """The recording's column for each channel that it has. Says what had to be assumed."""
    path, columns = recording.path, recording.columns_of(channels, rate_hz, owner)
    if recording.rate_hz is None:
        notice(f"{path} states no sample rate, so it is taken to be that of {owner}, {rate_hz:g} Hz.")
    if absent := [channel.name for channel in channels if channel.name not in columns]:
        notice(f"{path} has no samples of {listed(absent)}.")
    return columns
