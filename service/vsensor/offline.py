"""Training, scoring and repairing from Python. The commands call the same code. docs/python.md has examples."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vsensor.backfill import Backfill
from vsensor.engine.events import Entry
from vsensor.engine.results import HEALTHS, SOURCES, Floats, Results
from vsensor.engine.step import Engine
from vsensor.errors import VsensorError, validated
from vsensor.files import staged
from vsensor.models import bundle
from vsensor.models.card import Card
from vsensor.recordings import Reading, Source, open_source
from vsensor.recordings.filled import SUFFIXES, column_names
from vsensor.recordings.frames import FilePath, is_path, recordings_of, source_of_array, source_of_frame
from vsensor.settings import Device
from vsensor_training.kinds import DEFAULT_KIND, kind_with
from vsensor_training.kinds.base import Progress

if TYPE_CHECKING:
    import pandas

    from vsensor_training.evaluation.evaluate import Evaluation

__all__ = ["Model", "Result", "VsensorError", "load", "train"]
logger = logging.getLogger(__name__)
HELD_OUT_BASIS = "Each channel was failed in turn, on blocks of time that the fit did not see."


@dataclass(frozen=True)
class Result:
    """The arrays are (row, channel), with one row for each that was given. NaN is "no number"."""

    channels: list[str]
    model: str  # The version.
    value: Floats  # The sample or the estimate, as `source` says.
    measured: Floats
    estimate: Floats
    sigma: Floats  # The standard error of `estimate`.
    source: NDArray[np.object_]
    health: NDArray[np.object_]
    index: Any = None  # That of the DataFrame that was given.

    def to_pandas(self) -> "pandas.DataFrame":
        """With the columns of `vsensor fill`."""
        import pandas

        arrays = self.value, self.measured, self.estimate, self.sigma, self.source, self.health
        columns: dict[str, Any] = {"model": self.model}
        for at, names in enumerate(column_names(self.channels, columns, SUFFIXES)):
            columns |= {name: array[:, at] for name, array in zip(names, arrays, strict=True)}
        return pandas.DataFrame(columns, self.index)


class Model:
    def __init__(self, found: bundle.Bundle, engine: Engine) -> None:
        self._bundle, self._engine = found, engine
        self.card: Card = engine.card

    def fill(
        self,
        data: "ArrayLike | pandas.DataFrame | FilePath",
        channels: Sequence[str] | None = None,
        faulty: Collection[str] = (),
        rate_hz: float | None = None,
    ) -> Result:
        """Repair (row, channel) samples with NaN for a gap, replacing all of each `faulty` channel.

        A DataFrame is read as a file is: by its columns' names, and by the times in its index or in a column. An
        array has the model's channels, unless `channels` names its columns. A `rate_hz` is checked.
        """
        backfill = self.backfill(self._source(data, channels, rate_hz), faulty)
        parts = [piece.results for piece, _ in backfill.pieces()]
        whole = Results(0, np.concatenate([p.measured for p in parts]), np.concatenate([p.cells for p in parts]))
        names, cells = [channel.name for channel in backfill.heading.channels], whole.cells
        numbers = whole.value, whole.measured, cells["estimate"].copy(), cells["sigma"].copy()
        labels = SOURCES[cells["source"]], HEALTHS[cells["health"]]
        index = getattr(data, "index") if hasattr(data, "columns") else None  # noqa: B009
        return Result(names, self.card.version, *numbers, *labels, index)

    def events(
        self,
        data: "ArrayLike | pandas.DataFrame | FilePath",
        channels: Sequence[str] | None = None,
        faulty: Collection[str] = (),
        rate_hz: float | None = None,
    ) -> "pandas.DataFrame":
        """The log that a stream of these samples would have, with the API's fields. The arguments are `fill`'s.

        `time` and `start` are dates if the samples have them, and else seconds from the first row.
        """
        source = self._source(data, channels, rate_hz)
        backfill = self.backfill(source, faulty)
        entries = [entry for _, some in backfill.pieces() for entry in some] + backfill.last_entries
        return _event_table(entries, source, self.card.rate_hz)

    def evaluate(self, recordings: Any, report: FilePath | None = None, **options: Any) -> "pandas.DataFrame":
        """Each channel's scores, with it failed throughout. `recordings` and the options are as for `train`.

        `attrs["held_out"]` says whether the model was trained on none of them, or is None if that is not known.
        """
        import pandas

        found = self.evaluation(recordings, validated(Reading, options), None if report is None else Path(report))
        scores = {name: channel.score.model_dump() for name, channel in found.channels.items()}
        table = pandas.DataFrame.from_dict(scores, "index").rename_axis("channel")
        table = table.astype(dict.fromkeys(table.columns.drop(["rows", "leans_on"]), float))
        table.attrs = {"model": self.card.version, "band_hz": self.card.band_hz, "held_out": found.is_held_out}
        return table

    def evaluation(self, recordings: Any, reading: Reading, report: Path | None) -> "Evaluation":
        """What `evaluate` makes its table of."""
        from vsensor_training.evaluation.evaluate import evaluate
        from vsensor_training.evaluation.report import HEAD, render

        if report and report.exists() and not report.read_bytes().startswith(HEAD.encode()):
            raise VsensorError(f"{report} exists and is not one of vsensor's reports. Choose another --report.")
        found = evaluate(self._bundle, self._engine, recordings_of(recordings, reading.wanting(self.card.names)))
        if report:
            with staged(report) as new:
                new.write_text(render(self.card, found.channels, found.basis), encoding="utf-8")
        return found

    def backfill(self, source: Source, faulty: Collection[str]) -> Backfill:
        """What `fill` joins the pieces of."""
        return Backfill(self._engine, source, [faulty] if isinstance(faulty, str) else faulty)

    def _source(self, data: Any, channels: Sequence[str] | None, rate_hz: float | None) -> Source:
        reading = validated(Reading, {"rate": rate_hz}).wanting(self.card.names)
        if is_path(data):
            return open_source([Path(data)], reading)
        if hasattr(data, "columns"):
            return source_of_frame(data, reading)
        return source_of_array(data, channels or self.card.names, rate_hz)


def load(folder: FilePath, device: Device = "cpu") -> Model:
    """The model in a bundle's folder."""
    model = Model(*bundle.load(Path(folder), device))
    if device != "cpu" and not model.card.networks:
        logger.warning("This %s model has no network, so all of it runs on the CPU.", model.card.kind)
    return model


def train(
    recordings: Any,
    out: FilePath,
    kind: str = DEFAULT_KIND,
    progress: Progress = lambda stage, share: None,
    **options: Any,
) -> Model:
    """Learn a model from healthy recordings: a path, a DataFrame, or a list of those. Its bundle is the folder `out`.

    The options are those of `vsensor train`, such as `references=["a", "b"]` or `rate=200`. `progress` is called with
    the name of each stage, and the share of it that is done.
    """
    from vsensor_training import train as training
    from vsensor_training.evaluation.report import render

    reading = validated(Reading, {name: options.pop(name) for name in Reading.model_fields if name in options})
    chosen = kind_with(kind, options)
    bundle.check_replaceable(Path(out))
    trained, evaluations = training.train(recordings_of(recordings, reading), chosen, progress)
    trained.save(Path(out), lambda card: render(card, evaluations, HELD_OUT_BASIS))
    return load(out)


def _event_table(entries: Sequence[Entry], source: Source, rate_hz: float) -> "pandas.DataFrame":
    import pandas

    table = pandas.DataFrame(entries, columns=["index", "type", "channel", "from", "to", "reason", "start", "count"])
    table.insert(0, "time", table["index"])
    for column in ("time", "start"):
        table[column] = table[column].astype(float) / rate_hz
        if source.start_ns is not None:
            first = pandas.to_datetime(source.start_ns, utc=source.zoned)
            table[column] = first + pandas.to_timedelta(table[column], "s")
    return table.astype({"index": int, "count": "Int64"})
