from collections.abc import Iterator
from itertools import chain

import numpy as np

from vsensor.cli import terminal
from vsensor.cli.commands import ExportOptions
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


def run(options: ExportOptions) -> None:
    write, client = writer_for(options.out), Client(options.url, given_token("write") or given_token("read"))
    stream = client.call("GET", options.stream)
    channels = {channel["name"]: Channel.model_validate(channel) for channel in stream["channels"]}
    names = list(dict.fromkeys(options.channel))
    query = {"format": "arrow", "channels": names} | {"from": options.start, "to": options.to}
    with client.download(options.stream, "export", query) as body, terminal.progress() as progress:
        chosen = [channels[name] for name in names or channels]
        heading = Heading(chosen, stream["rate_hz"], zoned=True, values_only=options.values_only)
        tally = _Tally(heading)

        def pieces() -> Iterator[Filled]:
            for piece in read_arrow(body, heading):
                tally.add(piece)
                progress("export", 0)
                yield piece

        rest = pieces()
        if (first := next(rest, None)) is None:
            raise VsensorError(f"The stream {options.stream!r} has no rows in that range. Check --from and --to.")
        with staged(options.out) as new:
            write(new, heading, chain([first], rest))
    print(*tally.lines(), f"Wrote {tally.rows} rows to {options.out}.", sep="\n")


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
