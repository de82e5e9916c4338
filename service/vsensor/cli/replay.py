import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from vsensor.cli import terminal
from vsensor.cli.commands import ReplayOptions
from vsensor.cli.tokens import given_token
from vsensor.client import Client, Gateway, Reply
from vsensor.engine.results import VIRTUAL
from vsensor.errors import VsensorError, listed
from vsensor.models.card import Channel
from vsensor.recordings import Reading, Recording, open_source
from vsensor.recordings.matching import arranged, columns_of, tell_assumptions
from vsensor.recordings.source import tell_notes

_MAX_DEFAULT_ROWS = 2000


def run(files: list[Path], reading: Reading, options: ReplayOptions) -> None:
    client, name = Client(options.url, given_token("write")), options.stream
    for path in files:
        path.stat()  # Before a stream is made for a file that is not there.
    stream = client.call("PUT", name, {"model": options.model}) if options.model else client.call("GET", name)
    rate_hz, channels = stream["rate_hz"], [Channel.model_validate(channel) for channel in stream["channels"]]
    source = open_source(files, reading.wanting([channel.name for channel in channels]))
    columns = columns_of(source, channels, rate_hz, "the stream")
    if extra := [name for column, name in enumerate(source.names) if column not in columns.values()]:
        raise VsensorError(f"The stream has no channel {listed(extra)}. Give --leave-out NAME, or train with it.")
    names = list(columns)
    samples, rows_per_s = arranged(Recording.of(source).data, names, columns), rate_hz * options.speed
    tell_notes(source)
    tell_assumptions(source, columns, channels, rate_hz, "the stream")
    step = options.frame_rows or min(
        max(round(rows_per_s / 10), 1) if rows_per_s else _MAX_DEFAULT_ROWS, _MAX_DEFAULT_ROWS
    )

    # A file that states its start is placed by time, as a gateway's frames would be.
    start_ms = None if source.start_ns is None or options.index is not None else source.start_ns / 1e6
    first = options.index or 0
    if start_ms is not None and stream["start"] is not None:
        first = round((start_ms - stream["start"]) * rate_hz / 1000)

    def replies(gateway: Gateway) -> Iterator[Reply]:
        # The rows before `stored` go at full speed. Skipping them would call another file's rows stored.
        resumed, began = min(max(gateway.stored() - first, 0), len(samples)), None
        for at in range(0, len(samples), step):
            progress("replay", at / len(samples))
            values = samples[at : at + step]
            if rows_per_s and (rows := at + len(values) - resumed) > 0:
                began = began or time.monotonic()
                time.sleep(max(began + rows / rows_per_s - time.monotonic(), 0))
            if start_ms is None:
                yield from gateway.send(values, first + at)
            else:
                yield from gateway.send(values, time_ms=start_ms + at * 1000 / rate_hz)
        yield from gateway.flush()

    virtual: Counter[str] = Counter()
    with terminal.progress() as progress, Gateway(client, name, names, options.patience) as gateway:
        for reply in replies(gateway):
            virtual.update(dict(zip(reply.channels, (reply.source == VIRTUAL).sum(axis=0).tolist(), strict=True)))
    for channel, rows in (+virtual).items():
        print(f"{channel}: {rows} rows virtual")
    print(f"Sent {len(samples)} rows; {name} is stored up to row {reply.stored}.")
