"""Expected failures. A message names the cause and the remedy; transports choose their own status codes."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pydantic import BaseModel


class VsensorError(Exception):
    """A failure that the user can mend. `code` is for programs, the message for people."""

    def __init__(self, message: str, code: str = "invalid") -> None:
        super().__init__(message)
        self.code = code


class NotFound(VsensorError):
    """No such stream, model or channel."""


class Conflict(VsensorError):
    """The request contradicts what is stored."""


class Misplaced(VsensorError):
    """A frame's index or time cannot be right, or the service cannot tell which row it belongs to."""


class TooLarge(VsensorError):
    """The request is past a stated limit."""


class Unavailable(VsensorError):
    """The request cannot be served now; the same one may succeed later."""


class MustWait(Exception):
    """The work needs a read, a file or a solve, and the caller asked not to wait."""


def listed(names: Iterable[str], most: int = 8) -> str:
    """Names for a message: quoted, so that they stay on one line, and cut short when there are many."""
    shown = [repr(name[:80]) for name in islice(names, most + 1)]
    return ", ".join(shown[:most] + ["..."] * (len(shown) > most))


def first_fault(faults: Sequence[Mapping[str, Any]]) -> str:
    """Where a document first departs from its schema, and how, from the `errors()` of pydantic."""
    fault = faults[0]
    place = ".".join(str(part)[:80] for part in fault["loc"])
    return f"{place}: {fault['msg']}" if place else str(fault["msg"])


def option_fault(faults: Sequence[Mapping[str, Any]]) -> str:
    """The same for a command's options."""
    fault = faults[0]
    cause = fault["msg"].removeprefix("Value error, ")
    flag = str(fault["loc"][0]).replace("_", "-")
    return f"--{flag} cannot be {str(fault['input'])[:80]!r}: {cause[0].lower()}{cause[1:]}."


def validated[Options: "BaseModel"](model: type[Options], options: Mapping[str, Any]) -> Options:
    from pydantic import ValidationError  # Here, since `vsensor --help` has no need of it.

    try:
        return model(**options)
    except ValidationError as error:
        raise VsensorError(option_fault(error.errors()), "bad_option") from error
