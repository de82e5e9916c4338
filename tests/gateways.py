"""Simulated gateways that know each sample's true time, and suffer mishaps as far as their frames can reveal them."""

from dataclasses import dataclass

import numpy as np

RATE_HZ, ROW_MS = 100, 10
DAY_ROWS = 86_400 * RATE_HZ
# What a gateway's frames carry, and what may befall it.
COMMON = ["lose", "resend", "outage", "backlog"]
MISHAPS = {
    "index": [*COMMON, "stray_index", "restart"],
    "time": [*COMMON, "stray_time", "step_back"],
    "lines": [*COMMON, "step_back", "odd_points", "odd_points"],
    "both": [*COMMON, "stray_index", "restart", "stray_time", "step_back", "step_forward"],
}


@dataclass
class Sending:
    """One frame, of the true rows `start` to `stop`. It leaves its gateway when row `sent_at` is being measured."""

    start: int
    stop: int
    sent_at: int
    place: dict
    is_sound: bool = True  # Whether it must be acknowledged and served.
    is_late: bool = False
    has_odd_points: bool = False  # A repeated stamp, a battery's voltage, and a field of mixed type.
    operator: dict | None = None  # The offsets that an operator sets before it is sent.


class Gateway:
    """`count` and `clock_ms` are what it adds to the truth. An operator knows how far that has changed."""

    def __init__(self, rng, carries, start_ms, first_count, frame_rows):
        self._rng, self.carries, self._start_ms, self._size = rng, carries, start_ms, frame_rows
        self._first_count = self._count = first_count
        self._clock_ms, self._row, self._now = 0, 0, 0
        self.sendings, self.mishaps = [], []

    def run(self, rows, chance):
        """Its first frames and its last are sound."""
        if self.carries != "index" and self._rng.random() < chance * 3:
            self._unset_clock()
        self._sound(8)
        while self._row < rows:
            if self._rng.random() < chance:
                self.mishaps.append(mishap := self._rng.choice(MISHAPS[self.carries]))
                getattr(self, f"_{mishap}")()
            else:
                self._sound(1)
        self._sound(3)
        return self

    def _frame(self, start, **more):
        place = {"index": start + self._count, "time": self._start_ms + start * ROW_MS + self._clock_ms}
        # Jitter of under half a row, or a quarter where a restart is placed by the difference between two stamps.
        place["time"] += int(self._rng.integers(-4, 5) / (2 if self.carries == "both" else 1)) if start else 0
        self._now = max(self._now, start + self._size)
        place = (
            place
            if self.carries == "both"
            else {key: place[key] for key in ["index" if self.carries == "index" else "time"]}
        )
        return Sending(start, start + self._size, self._now, place, **more)

    def _next(self, **more):
        self.sendings.append(sending := self._frame(self._row, **more))
        self._row += self._size
        return sending

    def _sound(self, frames):
        for _ in range(frames):
            self._next()

    def _pick(self, *choices):
        return int(self._rng.choice(choices))

    def _lose(self):
        self._row += self._size * self._pick(1, 2, 3)
        if self.carries == "both" and self._rng.random() < 0.5:
            self._stray_index()
        elif self._rng.random() < 0.5:
            self._sound(1)

    def _resend(self):
        """Of any earlier frame, from before a restart too."""
        sound = [sending for sending in self.sendings if sending.is_sound]
        old = sound[-self._pick(1, 2, self._rng.integers(1, min(len(sound), 8) + 1))]
        self.sendings.append(Sending(old.start, old.stop, self._now, old.place, is_sound=False))

    def _outage(self):
        self._row += self._size * (self._pick(500, 7000, 20_000) // self._size + 1)
        self._sound(2)

    def _backlog(self):
        """The rows of an outage are sent after the live ones, or in turns with them."""
        missed = range(self._row, self._row + self._pick(4, 20, 6500 // self._size) * self._size, self._size)
        self._row, in_turns = missed.stop, self._rng.random() < 0.5
        self._sound(self._pick(1, 3))
        for start in missed:
            self.sendings.append(self._frame(start, is_late=True))
            self._sound(in_turns and self._rng.random() < 0.2)
        self._sound(1)

    def _stray(self, key, error):
        sending = self._next(is_sound=self.carries == "both")
        sending.place[key] = max(sending.place[key] + error, 0)
        if self.carries != "both":  # Two frames that agree with each other are a real gap, for all that they show.
            self._sound(1)

    def _stray_index(self):
        errors = [DAY_ROWS, 2**31, 9000 + self._pick(0, 1, 37)]
        self._stray("index", self._pick(*errors, *[-(2**40), -2000] * (self.carries == "both")))

    def _stray_time(self):
        errors = [3_600_000, 86_400_000, -86_400_000 * 500, 90_000]
        self._stray("time", self._pick(*errors, *[-(2**50), -3000, 3000] * (self.carries == "both")))

    def _odd_points(self):
        self._next(has_odd_points=True)

    def _restart(self):
        """With no time in its frames, they are refused until an operator says where the new count begins."""
        if self._row + self._count < 8 * self._size:
            return
        if self.carries == "both":
            self._row += self._size * self._pick(0, 0, 5)
            self._count = self._pick(0, 0, self._size) - self._row
            self._sound(2)
        else:
            self._count = -self._row
            self._refused_until_mended()

    def _step_back(self):
        self._sound(8)  # A step back into a gap looks just like a backlog.
        self._clock_ms -= self._size * ROW_MS * self._pick(3, 4, 7) + self._pick(0, 130)
        self._sound(2) if self.carries == "both" else self._refused_until_mended()

    def _step_forward(self):
        self._clock_ms += self._pick(3000, 3_600_000)
        self._sound(2)

    def _refused_until_mended(self):
        """The operator takes a while, during which the frames may pass the old end. Then they are sent again."""
        first, frames = self._row, self._pick(3, 12, 30)
        for _ in range(frames):
            self._next(is_sound=False)
        self._row = first
        self._next(operator={"index_offset": self._first_count - self._count, "time_offset_ms": -self._clock_ms})
        self._sound(frames + 8)

    def _unset_clock(self):
        self.mishaps.append("unset_clock")
        for _ in range(self._pick(1, 5)):
            self._next(is_sound=False).place["time"] -= self._start_ms


def true_rows(sendings, rows):
    """For each row, whether it is in one of the sendings."""
    covered = np.zeros(rows, bool)
    for sending in sendings:
        covered[sending.start : sending.stop] = True
    return covered
