"""Saying, in plain words, how a channel differs from what its neighbours imply."""

from typing import NamedTuple

from vsensor.engine.results import Floats

_LEAST_FAULT = 0.1  # Of the motion's RMS. Less is never blamed on a sensor.
_LEAST_VAGUE = 0.35  # Less than this, unless it is a gain, may be a mode of vibration that training did not see.
_LEAST_NOISE = 0.05  # Of training's RMS. Less may be a passing truck.
_LARGEST_SHARE = 0.5  # Beyond this, a quiet channel's own noise could pass for the fault's having gone.
_GLARING_RATIO = 4


class Diagnosis(NamedTuple):
    """While the fault lasts, its mean squared error is about `fixed_error` + `relative_error` * the motion's variance.

    `weight` is 1 where it looks like a sensor's fault and nothing else, and less where the structure may be the cause.
    """

    reason: str
    weight: float
    fixed_error: float = 0
    relative_error: float = 0


def diagnose(own: Floats, implied: Floats, bias: float | None, ratio: float, std: float, unit: str) -> Diagnosis | None:
    """From some rows of both standardised signals, or from their `bias`. None if the difference does not matter."""

    def amount(standardised: float) -> str:
        return f"{float(f'{abs(standardised) * std:.2g}'):g} {unit}".strip()

    if bias is not None:
        side = "above" if bias > 0 else "below"
        return Diagnosis(f"It reads {amount(bias)} {side} what its neighbours imply: a bias, or drift.", 1, bias**2)
    own, implied = own - own.mean(), implied - implied.mean()
    power, variance = float(implied.var()) + 1e-30, float((own - implied).var())
    gain = float((own * implied).mean()) / power
    rest, relative = (own - gain * implied).var(), min(variance / power, _LARGEST_SHARE)
    if relative < _LEAST_FAULT**2:
        return None
    if rest < variance / 6:
        flipped = ": its polarity is flipped" if gain < -0.2 else ""
        reason = f"It reads {gain:.2g}\N{MULTIPLICATION SIGN} what its neighbours imply{flipped}."
        return Diagnosis(reason, 1, relative_error=relative)
    if variance < _LEAST_NOISE**2:
        return None
    weight = 0.5 if ratio > 1 and relative > _LEAST_VAGUE**2 else 0
    if rest > 0.75 * variance and own.var() > power + variance / 2:
        reason = f"It carries noise of {amount(variance**0.5)} RMS that its neighbours do not imply."
        return Diagnosis(reason, weight * (2 if ratio > _GLARING_RATIO else 1), variance)
    reason = (
        f"It is {(variance / power) ** 0.5:.0%} off the motion that its neighbours imply: a loose mount, or a change "
        "in the structure or its load."
    )
    return Diagnosis(reason, weight, relative_error=relative)
