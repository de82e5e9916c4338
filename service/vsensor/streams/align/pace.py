"""What the server's own clock says about where a frame can lie."""

import time

from vsensor.storage.records import Config, Cursor
from vsensor.streams.frames import MAX_AHEAD_S

DRIFT_ROWS = 4000  # A clock that is off by 250 ppm gains a row in this many.
_LIVE_SLACK_S = 2  # By which a radio may delay one frame more than another.
_REPLAY_SLACK_S = 60
_TRIAL_S = 60  # For so long, a new stream may be a replay that has not yet outrun the clock.


def now_ms() -> int:
    return int(time.time() * 1000)


class Pace:
    """A live stream's rows come as time passes. Of a replay or a backlog, the server's clock says much less."""

    def __init__(self, config: Config, cursor: Cursor) -> None:
        self._config, self._now_ms = config, now_ms()
        end, heard_ms = max(cursor.ends), cursor.heard_ms or config.began_ms
        self.silence_s = max(self._now_ms - heard_ms, 0) / 1000
        # Rows that are placed by index drift from the clock for as long as the stream runs.
        self._tolerance_s = MAX_AHEAD_S + (end - config.origin) / DRIFT_ROWS / config.rate_hz
        lead_s = self.ahead_s(end - 1) + self.silence_s
        self._is_replay = self._now_ms - config.began_ms < _TRIAL_S * 1000 or lead_s > self._tolerance_s
        is_live = not self._is_replay and lead_s >= -self._tolerance_s
        self._slack_s = _LIVE_SLACK_S if is_live else _REPLAY_SLACK_S
        self.reach = end + self.longest_gap(heard_ms)  # The farthest row that one frame's word is taken for.

    def longest_gap(self, since_ms: int) -> float:
        """The rows that a gateway may well have lost since it was last heard."""
        seconds = max(self._now_ms - since_ms, 0) / 1000 * (1 + 1 / DRIFT_ROWS) + self._slack_s
        return seconds * self._config.rate_hz + 1

    def ahead_s(self, row: int) -> float:
        """How far a row's time lies in the server's future."""
        assert self._config.start_ms is not None
        return (self._config.start_ms - self._now_ms) / 1000 + row / self._config.rate_hz

    def rules_out(self, row: int) -> bool:
        """Whether a row cannot have been measured yet."""
        return not self._is_replay and self.ahead_s(row) > self._tolerance_s
