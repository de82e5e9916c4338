"""One stream on a replica's parts, with no thread running: a test archives and revises when it chooses."""

import itertools
import threading

import numpy as np

from support import NAMES, replica
from vsensor.storage.flush import Haste
from vsensor.streams import control, revision
from vsensor.streams.frames import Frame
from vsensor.streams.queries.estimates import Estimates
from vsensor.streams.queries.series import series

START = 1_717_164_000_000  # 2024-05-31T14:00:00Z
_names = (f"site{number}" for number in itertools.count())


class Site:
    def __init__(self, parts, data, name=None, model="rig"):
        (self.storage, self.models), self.data, self.name = parts, data, name or next(_names)
        self.ingest, self.estimates = replica(*parts), Estimates(*parts)
        self.store, self.folder, self.scheduler = self.storage._store, self.storage._folder, self.storage.scheduler
        self.put(model)

    @property
    def stream(self):
        return self.storage.load(self.name)

    def put(self, model):
        control.put_stream(self.storage, self.name, model, self.models[model], 10_000)

    def send(self, start, stop, columns=(0, 1, 2, 3), data=None):
        values = (self.data if data is None else data)[start:stop, columns]
        sent = Frame(
            tuple(NAMES[column] for column in columns), np.ascontiguousarray(values), start, START + 10 * start
        )
        return self.ingest({self.name: [sent]})[self.name][0]

    def archive(self, everything=False):
        self.scheduler.visit(self.name, Haste.CROWDED, everything)

    def revise(self, between=lambda _, action: action(), stopping=None):
        revision.revise(self.storage, self.models, self.stream, between, stopping or threading.Event())

    def files(self, kind="rows"):
        return sorted(self.folder.root.glob(f"{self.name}/*/{kind}/*.parquet"))

    def chunks(self):
        return sorted({span.chunk for span in self.store.manifests.holdings(self.stream).spans})

    def results(self, start=0, stop=None):
        return self.estimates.results(self.stream, start, stop or self.stream.cursor.final)

    def events(self, kind):
        return [event for event in self.storage.events(self.stream, 0, 10_000) if event["type"] == kind]

    def series(self, channel, points=100_000, start=None, stop=None):
        times = [None if row is None else START + 10 * row for row in (start, stop and stop - 1)]
        return series(self.estimates, self.stream, channel, *times, points)

    def table(self, *arguments, **options):
        """The series as rows of text, in which NaN equals NaN."""
        return [list(map(str, row)) for row in zip(*self.series(*arguments, **options).values(), strict=True)]


def assert_same(found, expected):
    """Results, to float32 rounding."""
    np.testing.assert_array_equal(found.measured, expected.measured)
    for field in ("source", "health"):
        np.testing.assert_array_equal(found.cells[field], expected.cells[field])
    for field in ("estimate", "sigma"):
        np.testing.assert_allclose(found.cells[field], expected.cells[field], rtol=1e-5, atol=1e-4)
