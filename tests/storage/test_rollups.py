"""Buckets are the same from rows, from memory and from each level of rollups."""

import itertools

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sites
from harm import harmed
from sites import START
from support import service_parts, vibration
from vsensor.engine.results import HEALTHS, SOURCES
from vsensor.errors import TooLarge
from vsensor.storage import overview
from vsensor.storage.archive import rollups

DATA = harmed(vibration(60_000, 5), [("missing", 0, 9000, 700), ("gain", 0, 21_000, 3000), ("overload", 0, 50_000, 2)])


class Site(sites.Site):
    def __init__(self, parts):
        super().__init__(parts, DATA)

    def check(self, start, stop, points):
        """Each bucket is what its rows, read one by one, make it."""
        found, stream = self.series("a", points, start, stop), self.stream
        edges = [*((np.array(found["time"]) - START) // 10).tolist(), min(stop, stream.cursor.final)]
        assert edges[0] == start
        assert min(points, edges[-1] - start) // 2 - 1 <= len(edges) - 1 <= points
        rows = self.results(0, edges[-1])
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
def parts(models, unserved_redis, tmp_path_factory):
    """A file has 8,192 rows, and Redis keeps the last 40,000."""
    return service_parts(models, unserved_redis, tmp_path_factory.mktemp("summaries"), seconds=400, megabytes=2)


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
    site, read, rows = Site(parts), [], parts[0]._store.rows
    site.send(0, 60_000)
    site.archive()
    monkeypatch.setattr(site.store, "rows", lambda *a: read.append(a[2] - a[1]) or rows(*a))
    for most in (3000, 700):  # At first, also the rows that have no file yet.
        read.clear()
        site.series("a", 500, 64, 60_000)
        assert 0 < sum(read) < most


def test_a_short_burst_makes_a_small_file(models, unserved_redis, tmp_path):
    site = Site(service_parts(models, unserved_redis, tmp_path))
    site.send(0, 100)
    site.send(59_900, 60_000)
    site.archive()
    (path,) = tmp_path.glob("archive/*/*/rows/*")
    assert path.stat().st_size < 30_000
    site.check(0, 60_000, 100)


def test_rollups_that_are_lost_or_damaged_are_passed_over_and_the_lost_ones_are_made_again(parts, monkeypatch):
    site = Site(parts)
    site.send(0, 60_000)
    site.archive()
    *lost, damaged = site.files("rollups")[:4]
    for path in lost:
        path.unlink()
    content = bytearray(damaged.read_bytes())
    content[len(content) // 8] ^= 0x40
    damaged.write_bytes(content)
    site.check(0, 60_000, 500)
    monkeypatch.setattr(overview, "MAX_READ_ROWS", 20_000)
    with pytest.raises(TooLarge, match="no summary"):
        site.series("a", 500, 0, 60_000)
    site.scheduler._memos.clear()  # As at a restart.
    site.archive()
    site.scheduler.mend(60)
    assert all(path.exists() for path in lost)
    assert site.series("a", 500, 0, 60_000)["max"].max() == np.nanmax(site.results().value[:, 0])


def test_a_rollup_is_plain_parquet_that_counts_rows_by_label(parts):
    site = Site(parts)
    site.send(0, 60_000)
    site.archive()
    table = pq.read_table(site.files("rollups")).to_pandas()
    cells, own = site.results(0, int(table["index"].max()) + 64).cells[:, 0], table[table["channel"] == "a"]
    assert own["index"].tolist() == list(range(0, len(cells), 64))
    for code, health in enumerate(HEALTHS):
        assert own[health].tolist() == (cells["health"] == code).reshape(-1, 64).sum(axis=1).tolist()
    assert own["virtual"].sum() == (SOURCES[cells["source"]] == "virtual").sum() > 700
    assert own["suspect"].sum() > 2000


def test_coarse_rollups_serve_a_long_range_and_follow_late_rows_and_files_that_are_moved_away(parts, monkeypatch):
    monkeypatch.setattr(rollups, "SUMMARIES_A_FILE", 16)  # So a file of the second level has 16,384 rows.
    site, sizes, read = Site(parts), [], rollups.Rollups.read
    monkeypatch.setattr(
        rollups.Rollups, "read", lambda self, size, *more: sizes.append(size) or read(self, size, *more)
    )
    site.data = np.tile(DATA, (5, 1))
    site.send(0, 20_000)
    site.send(20_000, 21_000, (1, 2, 3))
    site.send(21_000, 100_000)
    site.send(140_000, 300_000)
    site.archive()
    sizes.clear()
    site.check(0, 300_000, 12)
    assert sizes == [16_384, 1024, 1024]  # A file of the third level, and two of the second for the last rows.
    site.check(1000, 299_000, 200)

    site.send(20_500, 20_510, (0,), site.data + 500)
    for _ in range(2):
        assert site.series("a", 12, 0, 300_000)["max"][0] > 400
        site.archive()
    site.files()[2].unlink()
    assert site.series("a", 12, 0, 300_000)["max"][0] < 400
