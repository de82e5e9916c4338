"""Training recordings on one set of channels, standardised and cut into folds of time."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from vsensor.engine.results import Flags, Floats, Integers
from vsensor.errors import VsensorError, listed
from vsensor.models.card import MAX_CHANNELS, Channel, Scaling, Sensor, TrainingFile
from vsensor.recordings import Recording
from vsensor.recordings.matching import arranged, columns_of
from vsensor_training.calibration.sensors import describe, without_dead
from vsensor_training.windows import window_sums

FOLDS = 5
HELD_OUT = FOLDS - 1  # This fold takes no part in any choice. It gives the scores and the error band.
MIN_ROWS = 1000
_BLOCKS = 20  # Each recording is cut into this many blocks of time, which take the folds in turn.
_MIN_BLOCK_ROWS = 200


@dataclass(frozen=True)
class Dataset:
    """`samples` is the recordings end to end, (time, channel), with a row of NaN after each to part them."""

    channels: list[Channel]
    rate_hz: float
    samples: Floats
    folds: Integers
    spans: list[slice]
    files: list[TrainingFile]
    moving: Flags  # The channels that have a signal at all.
    scaling: Scaling
    sensors: list[Sensor]

    @property
    def names(self) -> list[str]:
        return [channel.name for channel in self.channels]

    def signals(self, columns: list[int] | slice = slice(None)) -> Floats:
        """Standardised samples. A channel that never moves is all zero, so that it spoils no window."""
        signals = self.samples[:, columns].astype(float, order="C")
        signals -= np.array(self.scaling.mean)[columns]
        signals /= np.array(self.scaling.std)[columns]
        signals[:, ~self.moving[columns]] = 0
        signals[[span.stop for span in self.spans]] = np.nan
        return signals

    def recordings_of(self, rows: Integers) -> Integers:
        """Each row's place in `spans`."""
        return np.searchsorted([span.stop for span in self.spans], rows)

    def columns(self, names: Collection[str], option: str) -> list[int]:
        """The columns of the channels that an option names, each once."""
        if unknown := [name for name in names if name not in self.names]:
            raise VsensorError(f"{option} names {listed(unknown)}, but the channels are {listed(self.names, 40)}.")
        if still := [name for name in names if not self.moving[self.names.index(name)]]:
            raise VsensorError(f"{option} names {listed(still)}, which has no signal in these recordings.")
        return [self.names.index(name) for name in dict.fromkeys(names)]

    def too_little(self, shortfall: str) -> VsensorError:
        gaps = np.isnan(self.samples).sum(axis=0) * self.moving - len(self.spans)
        worst = [self.names[at] for at in np.argsort(-gaps) if gaps[at] > 0]
        return VsensorError(
            f"Too little training data: {shortfall}. Give longer recordings"
            + (f", or ones with fewer gaps in {listed(worst, 3)}." if worst else ".")
        )


def whole_windows(gaps: Flags, history: int, lookahead: int) -> Flags:
    """For each row of (time, channel), whether its window lies within the rows and has none of the `gaps`."""
    rows = np.pad(gaps.any(axis=1, keepdims=True), ((history, lookahead), (0, 0)), constant_values=True)
    whole: Flags = ~window_sums(rows, history + 1 + lookahead)[:, 0]
    return whole


def assemble(recordings: Sequence[Recording], ranges: Mapping[str, tuple[float, float]]) -> Dataset:
    """Join recordings that have the same channels, in any order."""
    first = recordings[0]
    owner, rate_hz = str(first.path), first.rate_hz
    if rate_hz is None:
        raise VsensorError(f"{first.path} does not state its sample rate. Give it with --rate HZ.")
    if not 2 <= len(first.channels) <= MAX_CHANNELS:
        raise VsensorError(f"A model takes 2 to {MAX_CHANNELS} channels, and {first.path} has {len(first.channels)}.")
    if unknown := [name for name in ranges if name not in first.names]:
        raise VsensorError(f"--range names {listed(unknown)}, but the channels are {listed(first.names, 40)}.")
    valid = [ranges.get(name) for name in first.names]
    channels, parts, folds, spans = first.channels, [], [], []
    files: list[TrainingFile] = []
    block = row = 0
    for recording in recordings:
        columns = columns_of(recording, channels, rate_hz, owner)
        odd = [name for name in first.names if name not in columns]
        odd += [name for at, name in enumerate(recording.names) if at not in columns.values()]
        if odd:
            raise VsensorError(
                f"Only one of {first.path} and {recording.path} has {listed(odd)}. Give files with the same channels."
            )
        channels = [Channel(name=c.name, unit=c.unit or recording.channels[columns[c.name]].unit) for c in channels]
        if recording.is_among(files):
            raise VsensorError(f"{recording.path} repeats another file, so no row could be held out. Give it once.")
        rows = len(recording.data)
        gaps = np.isnan(recording.data).sum(axis=0)[[columns[name] for name in first.names]]
        given = arranged(recording.trusted().data, first.names, columns)
        parts += [without_dead(given, valid), np.full((1, len(channels)), np.nan, np.float32)]
        dead = zip(first.names, (np.isnan(given).sum(axis=0) - gaps).tolist(), strict=True)
        left_out = {name: count for name, count in dead if count}
        name, digest = recording.path.name, recording.sha256()
        files.append(TrainingFile(name=name, sha256=digest, rows=rows, left_out=left_out, span=recording.span))
        blocks = int(np.clip(rows // _MIN_BLOCK_ROWS, 1, _BLOCKS))
        folds.append((block + np.arange(rows + 1) * blocks // (rows + 1)) % FOLDS)
        spans.append(slice(row, row + rows))
        # Each recording begins on another fold, or the first seconds of every event would share one.
        block, row = block + blocks + (blocks % FOLDS == 0), row + rows + 1
    samples = np.concatenate(parts)
    moving = np.fmax.reduce(samples) > np.fmin.reduce(samples)
    scaling = _scaling(samples)
    dataset = Dataset(channels, rate_hz, samples, np.concatenate(folds), spans, files, moving, scaling, [])
    if (rows := sum(file.rows for file in files)) < MIN_ROWS:
        raise dataset.too_little(f"{rows} rows, where a model needs {MIN_ROWS}")
    if dataset.moving.sum() < 2:
        raise VsensorError("Fewer than two channels have a signal in these recordings, so there is nothing to learn.")
    return replace(dataset, sensors=describe(samples, spans, valid, np.array(scaling.std)))


def _scaling(samples: Floats) -> Scaling:
    columns = (column[~np.isnan(column)].astype(float) for column in samples.T)
    means, stds = zip(
        *((column.mean(), column.std() or 1) if len(column) else (0, 1) for column in columns), strict=True
    )
    return Scaling(mean=list(means), std=list(stds))
