"""The compiled loop over a step's results. It returns to Python for what is linear algebra or a sentence."""

from vsensor.engine import detector, estimator, residuals
from vsensor.engine.compiler import Handle, allocating, compiled, entry_point
from vsensor.engine.fir import Filter
from vsensor.engine.parameters import INTERVAL, Parameters
from vsensor.engine.results import Flags, Records
from vsensor.engine.scratch import Scratch
from vsensor.engine.state import Stored
from vsensor.engine.window import Window

# Why the loop returned. It goes on where it left off when it is called again.
DONE, NEEDS_FILTER, NEEDS_ISOLATION, NEEDS_REASONS = range(4)


@entry_point
@allocating
def bind(parameters: Parameters, stored: Stored, scratch: Scratch, found: Filter) -> Handle:
    return Handle((parameters, stored, scratch, found))  # type: ignore[no-untyped-call]


@entry_point
@allocating
def advance(bound: Handle, window: Window, index: int, cells: Records, findings: Flags) -> int:
    """Fill the `cells` and `findings` of the rows from `index` on, in runs of rows that share one filter."""
    parameters, stored, scratch, found = bound.content
    stream = stored.stream[0]
    while stream.next_result < index + len(cells):
        row = stream.next_result
        if _has_interval_to_judge(parameters, stored, scratch, row):
            need = _judge_interval(parameters, stored, scratch, window, found, row)
            if need != DONE:
                return need
        end = _find_run(parameters, stored, scratch, window, row, index + len(cells))
        if not _is_filter_for(scratch.healthy, parameters, found, scratch.references):
            return NEEDS_FILTER
        if stream.interval != row // INTERVAL:
            estimator.learn(parameters, stored, found, scratch.healthy, row)
        estimator.estimate(parameters, stored, scratch, window, found, row, cells[row - index : end - index])
        for row_findings in findings[row - index : end - index]:
            for place in range(len(row_findings)):
                row_findings[place] = stored.findings[place]
        stream.next_result = end
    return DONE


@compiled
def _has_interval_to_judge(parameters: Parameters, stored: Stored, scratch: Scratch, row: int) -> bool:
    """Whether one ends just before the row, and its windows have no padding."""
    settings, stream = parameters.settings[0], stored.stream[0]
    if row % INTERVAL or not settings.finds_faults or scratch.progress[0].judged_until == row:
        return False
    return bool(
        row - INTERVAL - settings.fir_history >= stream.first_row and row + settings.fir_lookahead <= stream.end_row
    )


@allocating
def _judge_interval(
    parameters: Parameters, stored: Stored, scratch: Scratch, window: Window, found: Filter, row: int
) -> int:
    first, progress = row - INTERVAL, scratch.progress[0]
    healthy = detector.survey(parameters, stored, window, first, scratch.survey)
    if not _is_filter_for(healthy, parameters, found, scratch.references):
        return NEEDS_FILTER
    if progress.same_filter_since > first:  # Otherwise the estimates have left the outputs that the test needs.
        residuals.probe(parameters, found, window.signals, first - window.start, scratch.fir_outputs)
    residuals.compare(found, window.series, first - window.start, scratch.fir_outputs, scratch.residuals)
    residuals.test(parameters, stored, found, first // INTERVAL, scratch.residuals)
    progress.judged_until = row

    before = stored.findings.copy()
    if detector.detect(stored, scratch, found):
        return NEEDS_ISOLATION
    detector.conclude(stored, scratch, found, False)
    for place in range(len(before)):
        if stored.findings[place] != before[place]:
            return NEEDS_REASONS
    return DONE


@compiled
def _find_run(parameters: Parameters, stored: Stored, scratch: Scratch, window: Window, row: int, stop: int) -> int:
    """The end of the rows from `row` on that lie in one interval, and have the same healthy channels. Sets those."""
    settings, stream = parameters.settings[0], stored.stream[0]
    history, lookahead = settings.fir_history, settings.fir_lookahead
    stop = min(stop, row - row % INTERVAL + INTERVAL)
    for edge in (stream.first_row + history, stream.end_row - lookahead):  # Where windows meet the padding.
        if row < edge:
            stop = min(stop, edge)
    oldest, newest = row - history - window.start, row + lookahead - window.start
    for column, last_unusable in enumerate(window.last_unusable):
        is_healthy = last_unusable[newest] < oldest and not stored.findings[column]
        if is_healthy != scratch.healthy[column]:
            scratch.healthy[column] = is_healthy
            scratch.progress[0].same_filter_since = row
        if stored.findings[column] or last_unusable[newest + stop - row - 1] < oldest:
            continue
        for later in range(1, stop - row):
            if (last_unusable[newest + later] < oldest + later) != is_healthy:
                stop = row + later
                break
    return stop


@compiled
def _is_filter_for(healthy: Flags, parameters: Parameters, found: Filter, references: Flags) -> bool:
    """Whether a filter reads just those healthy channels that may be references. Sets `references` to them."""
    is_same = True
    for column, model in enumerate(parameters.error_models):
        references[column] = healthy[column] and model.is_reference
        is_same &= references[column] == found.targets[column].is_reference
    return is_same
