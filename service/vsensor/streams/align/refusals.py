"""A logger may read no replies, so the log tells the operator of its refusals, once for each run of them."""

from vsensor.errors import VsensorError
from vsensor.streams.transaction import Transaction

POINTS = ""  # In place of a gateway, for what is wrong with a write of line protocol before it is cut into frames.
_LOGGED_REFUSAL = 3  # So many in a row are no longer one bad frame.


def count(transaction: Transaction, gateway: str, error: VsensorError, at_once: bool) -> None:
    before = transaction.cursor.refusals.get(gateway, 0)
    if before < _LOGGED_REFUSAL:
        after = _LOGGED_REFUSAL if at_once else before + 1
        transaction.cursor.refusals = transaction.cursor.refusals | {gateway: after}
        if after == _LOGGED_REFUSAL:
            transaction.log(transaction.end, "points" if gateway == POINTS else "clock", (), "refused", str(error))


def forget(transaction: Transaction, gateway: str) -> None:
    if gateway in transaction.cursor.refusals:
        transaction.cursor.refusals = {
            name: number for name, number in transaction.cursor.refusals.items() if name != gateway
        }
