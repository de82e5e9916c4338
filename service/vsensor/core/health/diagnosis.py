"""Saying, in plain words, how a channel differs from what its neighbours imply."""

from typing import NamedTuple

from vsensor.engine.results import Floats

_LEAST_FAULT = 0.1  # Of the motion's RMS. Less is never blamed on a sensor.
_LEAST_VAGUE = 0.35  # Less than this, unless it is a gain, may be a mode of vibration that training did not see.
_LEAST_NOISE = 0.05  # Of training's RMS. Less may be a passing truck.
_LARGEST_SHARE = 0.5  # Beyond this, a quiet channel's own noise could pass for the fault's having gone.
_GLARING = 4


class Diagnosis(NamedTuple):
    """While the fault lasts, its mean squared error is about `fixed` + `relative` * the motion's variance.

    `weight` is 1 where it looks like a sensor's fault and nothing else, and less where the structure may be the cause.
    """

    reason: str
    weight: float
    fixed: float = 0
    relative: float = 0


def diagnose(
    own: Floats, implied: Floats, shift: float | None, excess: float, std: float, unit: str
) -> Diagnosis | None:
    """From some rows of both standardised signals, or from the `shift` of their means. None if it does not matter."""

    def amount(standardised: float) -> str:
        return f"{float(f'{abs(standardised) * std:.2g}'):g} {unit}".strip()

    if shift is not None:
        side = "above" if shift > 0 else "below"
        return Diagnosis(f"It reads {amount(shift)} {side} what its neighbours imply: a bias, or drift.", 1, shift**2)
    own, implied = own - own.mean(), implied - implied.mean()
    power, swing = float(implied.var()) + 1e-30, float((own - implied).var())
    gain = float((own * implied).mean()) / power
    rest, relative = (own - gain * implied).var(), min(swing / power, _LARGEST_SHARE)
    if relative < _LEAST_FAULT**2:
        return None
    if rest < swing / 6:
        flipped = ": its polarity is flipped" if gain < -0.2 else ""
        reason = f"It reads {gain:.2g}\N{MULTIPLICATION SIGN} what its neighbours imply{flipped}."
        return Diagnosis(reason, 1, relative=relative)
    if swing < _LEAST_NOISE**2:
        return None
    weight = 0.5 if excess > 1 and relative > _LEAST_VAGUE**2 else 0
    if rest > 0.75 * swing and own.var() > power + swing / 2:
        reason = f"It carries noise of {amount(swing**0.5)} RMS that its neighbours do not imply."
        return Diagnosis(reason, weight * (2 if excess > _GLARING else 1), swing)
    reason = (
        f"It is {(swing / power) ** 0.5:.0%} off the motion that its neighbours imply: a loose mount, or a change "
        "in the structure or its load."
    )
    return Diagnosis(reason, weight, relative=relative)
