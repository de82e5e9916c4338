"""Several files as one recording."""

from collections.abc import Sequence

from vsensor.errors import VsensorError
from vsensor.recordings.formats.archived import read_archived
from vsensor.recordings.matching import same_rate
from vsensor.recordings.reading import Reading
from vsensor.recordings.recording import Recording
from vsensor.recordings.source import Source, blaming
from vsensor.recordings.traces import Trace, joined


def periods(sources: Sequence[Source]) -> list[list[Source]]:
    """Files belong together if they have other channels of the same period, or follow each other in the archive."""
    groups: list[list[Source]] = []
    for source in sources:
        linked = [group for group in groups if any(_belong(source, other) for other in reversed(group))]
        groups = [group for group in groups if not any(group is other for other in linked[1:])]
        if linked:
            linked[0] += [*(other for group in linked[1:] for other in group), source]
        else:
            groups.append([source])
    return [list(sources)] if _side_by_side(sources) else groups


def join(sources: Sequence[Source], reading: Reading) -> Source:
    first, *others = sources
    if not others:
        return first
    files = [source.path for source in sources]
    if all(source.span for source in sources):
        with blaming(first.path.parent):
            return read_archived(files, reading)
    undated = _side_by_side(sources)
    traces, notes = [], ["The files state no start. Being of one length, they are set side by side."] * undated
    for source in sources:
        if source.rate_hz is None or (source.start_ns is None and not undated):
            raise VsensorError(f"{source.path} lacks a start time or a rate, so it cannot be joined. Give it alone.")
        if not same_rate(source.rate_hz, first.rate_hz or 0, source.rate_doubt + first.rate_doubt):
            raise VsensorError(
                f"{source.path} is sampled at {source.rate_hz:g} Hz, but {first.path} at {first.rate_hz:g} Hz. "
                "Give files of one rate."
            )
        columns = zip(source.channels, Recording.of(source).trusted().data.T, strict=True)
        traces += [Trace(c.name, c.unit, first.rate_hz or 0, values, source.start_ns or 0) for c, values in columns]
        notes += [f"{source.path.name}: {note}" for note in source.notes]
    left_out = {name: why for source in sources for name, why in source.left_out.items()}
    with blaming(first.path):
        about = {"zoned": first.zoned, "rate_doubt": first.rate_doubt, "files": files}
        return joined(
            first.path,
            traces,
            reading.model_copy(update={"group": None}),
            not undated,
            notes=notes,
            left_out=left_out,
            **about,
        )


def _belong(one: Source, other: Source) -> bool:
    if one.span and other.span:
        return one.span.id == other.span.id and (one.span.first == other.span.end or one.span.end == other.span.first)
    if one.start_ns is None or other.start_ns is None or not (one.rate_hz and other.rate_hz):
        return False
    overlap = -one.rows / one.rate_hz < (one.start_ns - other.start_ns) / 1e9 < other.rows / other.rate_hz
    return overlap and set(one.names).isdisjoint(other.names)


def _side_by_side(sources: Sequence[Source]) -> bool:
    """As the components of a ground motion come."""
    names = [name.casefold() for source in sources for name in source.names]
    alike = len(sources) > 1 and len({(source.start_ns, source.rows) for source in sources}) == 1
    return alike and sources[0].start_ns is None and len(set(names)) == len(names) == len(sources)
