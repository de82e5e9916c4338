"""A logger may read no replies, so the log tells the operator of its refusals, once for each run of them."""

from vsensor.errors import VsensorError
from vsensor.streams.draft import Draft

POINTS = ""  # In place of a gateway, for what is wrong with a write of line protocol before it is cut into frames.
_LOGGED_REFUSAL = 3  # So many in a row are no longer one bad frame.


def count(draft: Draft, gateway: str, error: VsensorError, at_once: bool) -> None:
    before = draft.cursor.refusals.get(gateway, 0)
    if before < _LOGGED_REFUSAL:
        after = _LOGGED_REFUSAL if at_once else before + 1
        draft.cursor.refusals = draft.cursor.refusals | {gateway: after}
        if after == _LOGGED_REFUSAL:
            draft.log(draft.end, "points" if gateway == POINTS else "clock", (), "refused", str(error))


def forget(draft: Draft, gateway: str) -> None:
    if gateway in draft.cursor.refusals:
        draft.cursor.refusals = {name: number for name, number in draft.cursor.refusals.items() if name != gateway}
