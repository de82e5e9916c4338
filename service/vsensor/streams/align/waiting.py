"""How long rows wait for a channel that is behind."""

from vsensor.storage.records import Config, Cursor

DEFAULT_WAIT_S = 2.0
MAX_WAIT_CELLS = 32_000_000  # The rows that wait for a late channel are held in memory.
MAX_LEARNED_S, _MAX_LEARNED_ROWS = 120, 4  # Whichever is longer.
# Two loggers that flush at the same interval are one interval apart, and two when their turns change places.
_MARGIN = 2.5
_HALF_LIFE_S = 1800


def wait_rows(config: Config, cursor: Cursor) -> int:
    least = round(config.wait_seconds * config.rate_hz)
    if not (cursor.lag and config.learns_wait):
        return least
    return max(least, round(min(_MARGIN * _lag(config, cursor), _longest(config))))


def learn_lag(config: Config, cursor: Cursor, rows: int) -> None:
    """Note that a gateway's new rows began so far behind the stream's end. Past the limit, that is a backlog."""
    if config.learns_wait and _lag(config, cursor) < rows < _longest(config):
        cursor.lag = rows, max(cursor.ends)


def _lag(config: Config, cursor: Cursor) -> float:
    """The longest of late, fading, so that one bad minute does not delay estimates for ever."""
    if cursor.lag is None:
        return 0
    rows, seen_at = cursor.lag
    half_life = max(_HALF_LIFE_S * config.rate_hz, 10 * _longest(config))
    return float(rows * 0.5 ** ((max(cursor.ends) - seen_at) / half_life))


def _longest(config: Config) -> float:
    return min(max(MAX_LEARNED_S * config.rate_hz, _MAX_LEARNED_ROWS), MAX_WAIT_CELLS / len(config.channels))
