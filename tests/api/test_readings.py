"""Summaries, CSV, spectra and the demo's routes."""

import csv
import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import welch

from harm import harmed
from support import NAMES, frame, numbers, service_parts, vibration
from vsensor.engine.results import HEALTHS, SOURCES
from vsensor.errors import TooLarge
from vsensor.storage import overview
from vsensor.storage.archive import files
from vsensor.storage.flush import Haste
from vsensor.streams import control
from vsensor.streams.frames import Frame
from vsensor.streams.ingest import Ingest
from vsensor.streams.queries.series import series
from vsensor.wire import binary

START = 1_717_164_000_000
DATA = harmed(vibration(60_000, 5), [("missing", 0, 9000, 700), ("gain", 0, 21_000, 3000), ("overload", 0, 50_000, 2)])
_names = (f"summarised{number}" for number in itertools.count())


class Site:
    """A file has 8,192 rows, and Redis keeps the last 40,000."""

    def __init__(self, parts):
        (self.history, self.models, self.scheduler), self.name = parts, next(_names)
        self.ingest, self.overview = Ingest(*parts), overview.Overview(self.history)
        self.put("rig")

    def put(self, model):
        control.put_stream(self.history.store, self.name, model, self.models[model], 10_000)
        self.ingest.forget(self.name)

    def send(self, start, stop, columns=(0, 1, 2, 3), data=DATA):
        sent = Frame(tuple(NAMES[c] for c in columns), data[start:stop, columns], start, START + 10 * start)
        assert self.ingest({self.name: [sent]})[self.name][0].stored >= stop

    def archive(self):
        self.scheduler.visit(self.name, Haste.CROWDED)

    def series(self, start, stop, points):
        stream = self.history.store.load(self.name)
        return series(self.overview, stream, "a", START + 10 * start, START + 10 * (stop - 1), points)

    def check(self, start, stop, points):
        """Each bucket is what its rows, read one by one, make it."""
        found, stream = self.series(start, stop, points), self.history.store.load(self.name)
        edges = [*((np.array(found["time"]) - START) // 10).tolist(), min(stop, stream.cursor.final)]
        assert edges[0] == start
        assert min(points, edges[-1] - start) // 2 - 1 <= len(edges) - 1 <= points
        rows = self.history.results(stream, 0, edges[-1], (0,))
        values, cells = rows.value[:, 0], rows.cells[:, 0]
        for at, (first, end) in enumerate(itertools.pairwise(edges)):
            value, cell = values[first:end], cells[first:end]
            worst = cell[cell["source"] == cell["source"].min()]
            assert (found["source"][at], found["health"][at]) == (
                SOURCES[worst["source"][0]],
                HEALTHS[worst["health"].max()],
            )
            shown = [found.get(key, found["value"])[at] for key in ("min", "max")]
            assert np.array_equal(shown, [np.fmin.reduce(value), np.fmax.reduce(value)], equal_nan=True)
            if not np.isnan(value).all():
                row, distances = first + np.argmax(value == found["value"][at]), np.abs(value - np.nanmean(value))
                assert distances[row - first] >= np.nanmax(distances) - 1e-4
                assert np.array_equal(found["estimate"][at], cells["estimate"][row], equal_nan=True)
                assert found["model"][at] == stream.config.model_at(row).version


@pytest.fixture(scope="module")
def parts(models, redis_url, tmp_path_factory):
    return service_parts(models, redis_url, tmp_path_factory.mktemp("summaries"), seconds=400, megabytes=2)


@settings(max_examples=15)
@given(
    lacking=st.integers(1000, 30_000),
    gap=st.integers(1, 12_000),
    archived=st.tuples(st.booleans(), st.booleans()),
    span=st.tuples(st.integers(0, 20_000), st.integers(20_001, 60_000)),
    points=st.sampled_from([1, 2, 7, 100, 300, 1500]),
)
def test_buckets_are_their_rows_wherever_the_summaries_come_from(parts, lacking, gap, archived, span, points):
    """There is a gap and a change of model, and a gateway's backlog comes after the rows were summarised."""
    site = Site(parts)
    site.send(0, lacking)
    site.send(lacking, lacking + 3000, (1, 2, 3))
    site.put("patient")
    site.send(lacking + 3000 + gap, 60_000)
    for late, archive in enumerate(archived):
        if late:
            site.send(lacking + 100, lacking + 200, (0,), DATA + 500)
        if archive:
            site.archive()
        site.check(*span, points)


def test_a_long_range_reads_only_its_ragged_ends(parts, monkeypatch):
    site, read, rows = Site(parts), [], parts[0].store.rows
    site.send(0, 60_000)
    site.archive()
    monkeypatch.setattr(site.history.store, "rows", lambda *a: read.append(a[2] - a[1]) or rows(*a))
    for most in (3000, 700):  # At first, also the rows that have no file yet.
        read.clear()
        site.series(5, 60_000, 500)
        assert 0 < sum(read) < most


def test_a_short_burst_makes_a_small_file(models, redis_url, tmp_path):
    site = Site(service_parts(models, redis_url, tmp_path))
    site.send(0, 100)
    site.send(59_900, 60_000)
    site.archive()
    (path,) = tmp_path.glob("archive/*/*/rows/*")
    assert path.stat().st_size < 30_000
    site.check(0, 60_000, 100)


def test_a_file_with_no_summaries_or_damaged_ones_is_read_by_its_rows(parts, monkeypatch):
    old, damaged = Site(parts), Site(parts)
    for site in (damaged, old):
        site.send(0, 60_000)
        site.archive()
        monkeypatch.setattr(files, "write_summaries", lambda *_: None)
    path = damaged.history.folder.rows_file(damaged.history.store.load(damaged.name), 0)
    content = bytearray(path.read_bytes())
    footer = len(content) - 8 - int.from_bytes(content[-8:-4], "little")
    content[footer - 8 - 4 * (264 * 39 + 8) + 3] ^= 0x40  # The first channel's first low, by docs/storage.md.
    path.write_bytes(content)
    for site in (old, damaged):
        site.check(0, 60_000, 500)
    monkeypatch.setattr(overview, "MAX_READ_ROWS", 20_000)
    with pytest.raises(TooLarge, match="no summary"):
        old.series(0, 60_000, 500)


def test_csv_and_chart_have_the_rows_of_json(service, stream):
    url = f"/v1/streams/{stream}/channels/a/series?format=csv"
    assert service.http.get(url).text == "time,value,measured,estimate,sigma,source,health,model,utc\r\n"
    service.ok("POST", f"streams/{stream}/samples", frame(DATA[8000:24_000], 0, time=START))
    for points in (100_000, 300):
        response, expected = (
            service.http.get(f"{url}&max_points={points}"),
            service.series(stream, "a", max_points=points),
        )
        rows = list(csv.DictReader(response.text.splitlines()))
        for key, values in expected.items():
            same = list if isinstance(values[0], str) else numbers
            assert_array_equal(same([row[key] for row in rows]), same(values))
        assert rows[0]["utc"] == "2024-05-31 14:00:00.000"
        assert f"{stream}-a.csv" in response.headers["content-disposition"]

        chart = service.series(stream, "a", max_points=points, format="chart")
        assert {key: chart[key] for key in expected} == expected
        labels = np.where(np.array(chart["source"]) == "virtual", "virtual", chart["health"])
        for line in ("ok", "suspect", "virtual"):
            assert (labels == line).any()
            assert_array_equal(numbers(chart[line]), np.where(labels == line, numbers(chart["value"]), np.nan))
        assert_allclose(numbers(chart["band_high"]) - numbers(chart["band_low"]), 3.92 * numbers(chart["sigma"]), 1e-3)
        assert HEALTHS[chart["health_code"]].tolist() == chart["health"]


def test_the_spectrum_is_welchs_and_leaves_out_what_is_no_reading(service, stream):
    path = f"streams/{stream}/channels/a/spectrum"
    assert service.ok("GET", path) == []
    data = DATA[:8002].copy()
    data[3000, 0], data[5000:, 0] = 9.9e37, np.nan
    service.ok("POST", f"streams/{stream}/samples", frame(data, 0, time=START))
    rows, (frequencies, density) = service.ok("GET", path, to=START + 19_990), welch(data[:2000, 0], 100, nperseg=512)
    assert_allclose([[row["frequency"], row["measured"]] for row in rows], np.c_[frequencies, density], rtol=1e-3)
    peak = density.argmax()
    assert rows[peak]["estimate"] == pytest.approx(density[peak], rel=0.05)
    assert service.ok("GET", path, **{"from": START})[peak]["measured"] < 3 * density[peak]
    cut = service.ok("GET", path, **{"from": START + 50_000})[peak]
    assert (cut["measured"], cut["estimate"] > density[peak] / 3) == (None, True)


def test_the_scalogram_finds_a_tone_and_claims_nothing_near_a_gap(service, stream):
    path, rows = f"streams/{stream}/channels/a/scalogram", np.arange(4098)
    assert service.ok("GET", path)["time"] == []
    service.ok("PUT", f"streams/{stream}/channels/a", {"mode": "measured"})
    data = DATA[:4098].copy()
    data[:, 0] = 1000 + 3 * np.sin(2 * np.pi * np.where(rows < 2048, 5, 20) * rows / 100)
    data[3072:3088, 0] = np.nan
    service.ok("POST", f"streams/{stream}/samples", frame(data, 0, time=START))
    found = service.ok("GET", path)
    amplitude, frequency = np.array(found["amplitude"], float), np.array(found["frequency"])
    assert (found["time"][:2], found["source"][191:194]) == ([START, START + 160], ["measured", "missing", "measured"])
    for column, tone in ((64, 5), (160, 20)):
        assert frequency[np.nanargmax(amplitude[column])] == pytest.approx(tone, rel=0.07)
        assert 2.7 < np.nanmax(amplitude[column]) < 3.01
        assert np.nanmax(amplitude[column, frequency < tone / 3]) < 0.1
    assert np.isnan(amplitude[[0, 192, -1]]).all()
    assert np.isnan(amplitude[190, frequency < 5]).all()
    service.ok("POST", f"streams/{stream}/samples", frame(data[:10], 70_000, time=START + 700_000))
    assert "Narrow it" in service.http.get(f"/v1/{path}?from={START}").text


def test_only_a_simulated_stream_has_a_truth_and_it_ends_with_the_stream(service, stream):
    def give(names):
        return service.http.post(f"/v1/{path}", content=binary.encode_frame(Frame(tuple(names), DATA[:7])))

    path, real = f"streams/{stream}/demo", {"simulated": False, "faults": {}}
    assert service.http.put(f"/v1/{path}/a", json={"fault": "cut"}).json()["error"]["code"] == "not_simulated"
    assert (give(NAMES[::-1]).status_code, service.ok("GET", path)) == (422, real)
    assert (give(NAMES).status_code, service.ok("GET", f"{path}/b")) == (204, [])
    for channel, fault in (("a", "cut"), ("b", "gain"), ("a", None)):
        service.ok("PUT", f"{path}/{channel}", {"fault": fault})
    assert service.ok("GET", path) == {"simulated": True, "faults": {"b": "gain"}}
    service.ok("POST", f"streams/{stream}/samples", frame(DATA[:12], 0, time=START))
    rows = service.ok("GET", f"{path}/b", **{"from": START + 50})
    assert [(row["time"] - START, np.float32(row["value"])) for row in rows] == [
        (10 * row, DATA[row % 7, 1]) for row in range(5, 10)
    ]
    service.ok("DELETE", f"streams/{stream}")
    service.ok("PUT", f"streams/{stream}", {"model": "rig"})
    assert service.ok("GET", path) == real
