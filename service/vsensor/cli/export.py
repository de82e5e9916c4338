from argparse import Namespace
from collections.abc import Iterator
from itertools import chain

import numpy as np

from vsensor.cli import terminal
from vsensor.cli.tokens import given_token
from vsensor.client import Client
from vsensor.engine.results import MISSING, SUSPECT, UNCHECKED, VIRTUAL
from vsensor.errors import VsensorError
from vsensor.files import staged
from vsensor.models.card import Channel
from vsensor.recordings.filled import Filled, Heading
from vsensor.recordings.writers import writer_for
from vsensor.wire.exports import read_arrow

_COUNTED = {"virtual": ("source", VIRTUAL), "missing": ("source", MISSING)}
_COUNTED |= {"suspect": ("health", SUSPECT), "unchecked": ("health", UNCHECKED)}


def run(arguments: Namespace) -> None:
    write, client = writer_for(arguments.out), Client(arguments.url, given_token("write") or given_token("read"))
    stream = client.call("GET", arguments.stream)
    channels = {channel["name"]: Channel.model_validate(channel) for channel in stream["channels"]}
    names = list(dict.fromkeys(arguments.channel))
    query = {"format": "arrow", "channels": names} | {"from": arguments.start or "", "to": arguments.to or ""}
    with client.download(arguments.stream, "export", query) as body, terminal.progress() as progress:
        chosen = [channels[name] for name in names or channels]
        heading = Heading(chosen, stream["rate_hz"], zoned=True, values_only=arguments.values_only)
        tally, task = _Tally(heading), progress.add_task("export", total=None)

        def pieces() -> Iterator[Filled]:
            for piece in read_arrow(body, heading):
                tally.add(piece)
                progress.update(task, description=f"export: {tally.rows:,} rows")
                yield piece

        rest = pieces()
        if (first := next(rest, None)) is None:
            raise VsensorError(f"The stream {arguments.stream!r} has no rows in that range. Check --from and --to.")
        with staged(arguments.out) as new:
            write(new, heading, chain([first], rest))
    print(*tally.lines(), f"Wrote {tally.rows} rows to {arguments.out}.", sep="\n")


class _Tally:
    """What is not a plain measurement. With --values-only, nothing else says so."""

    def __init__(self, heading: Heading) -> None:
        self._heading, self.rows, self._end = heading, 0, 0
        self._counts = np.zeros((len(_COUNTED), len(heading.channels)), int)

    def add(self, piece: Filled) -> None:
        self.rows, self._end = self.rows + len(piece.rows), int(piece.rows[-1]) + 1
        self._counts += [np.count_nonzero(piece.results.cells[key] == code, 0) for key, code in _COUNTED.values()]

    def lines(self) -> Iterator[str]:
        for channel, counts in zip(self._heading.channels, self._counts.T, strict=True):
            if found := [f"{count} {label}" for label, count in zip(_COUNTED, counts, strict=True) if count]:
                yield f"{channel.name}: {', '.join(found)}"
        if skipped := self._end - self.rows:
            yield f"Outages of {skipped / self._heading.rate_hz:.10g} s in all have no rows, so go by `time`."
