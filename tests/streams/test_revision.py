"""Once late rows are revised, a stream is what `fill` makes of the whole data."""

import threading

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harm import harmed
from sites import START, Site, assert_same
from support import (
    NAMES,
    Service,
    assert_equals_fill,
    frame,
    read_csv,
    regimes,
    save,
    service_parts,
    until,
    vsensor,
    wander,
)
from vsensor.engine.results import UNCHECKED, Override
from vsensor.streams import control

ROWS = 50_000
DATA = harmed(regimes(ROWS, 2) + wander(ROWS, 2), [("stuck", 3, 12_000, 500), ("missing", 1, 30_000, 20_000)])


@pytest.fixture(scope="module")
def parts(models, unserved_redis, tmp_path_factory):
    return service_parts(models, unserved_redis, tmp_path_factory.mktemp("revised"), seconds=100)


def with_outage(parts, start, stop, away, rows=ROWS):
    """The channels `away` have sent nothing of some rows."""
    site = Site(parts, DATA, model="gated")
    for first, end, columns in ((0, start, range(4)), (start, stop, {0, 1, 2, 3} - {*away}), (stop, rows, range(4))):
        for at in range(first, end, 3000) if columns else ():
            assert site.send(at, min(at + 3000, end), tuple(columns)).stored
    return site


def whole(site, rows=ROWS):
    return site.models["gated"].run_record(DATA).between(0, rows - 2)


@settings(max_examples=12)
@given(
    start=st.integers(0, 20_000),
    length=st.integers(300, 20_000),
    away=st.sampled_from([(3,), (2, 3), (0, 1, 2, 3)]),
    archived=st.tuples(st.booleans(), st.booleans(), st.booleans()),
)
def test_after_a_backlog_every_row_and_the_live_state_are_those_of_the_whole_data(parts, start, length, away, archived):
    site = with_outage(parts, start, start + length, away, 45_000)
    for archive, step in zip(
        archived, [lambda: site.send(start, start + length, away), site.revise, list], strict=True
    ):
        if archive:
            site.archive(everything=True)
        step()
    site.send(45_000, ROWS)
    assert_same(site.results(), whole(site))
    (event,) = site.events("revision")
    assert (event["start"], event["index"]) == (START + 10 * max(start - 2, 0), 44_998)


def test_live_frames_and_more_late_ones_between_its_steps_and_a_pass_that_is_broken_off_change_nothing(parts):
    site, end, stopping = with_outage(parts, 5000, 15_000, (3,), 40_000), [40_000], threading.Event()

    def between(_, action):
        site.send(end[0], end[0] + 100)
        end[0] += 100
        if end[0] == 40_300:
            site.send(5000, 6000, (3,))
            stopping.set()
        return action()

    site.send(6000, 15_000, (3,))
    site.revise(between, stopping)
    assert site.stream.cursor.revising and not site.events("revision")
    assert 1000 < (site.results().cells["health"] == UNCHECKED).sum() < 10_000
    site.revise(between)
    site.send(end[0], ROWS)
    assert_same(site.results(), whole(site))
    assert "'d' there are stuck" in site.events("revision")[0]["reason"]


def test_each_row_keeps_its_own_model_and_modes(parts):
    site = with_outage(parts, 1000, 3000, (3,), 4002)
    control.set_mode(site.storage, site.name, "a", "virtual")
    site.send(4002, 5002)
    control.set_mode(site.storage, site.name, "a", "auto")
    site.send(5002, 6002)
    site.put("rig")
    site.send(6002, 9000)
    site.send(1000, 3000, (3,))
    site.archive(everything=True)
    site.revise()

    gated, rig = site.models["gated"], site.models["rig"]
    state = gated.start()
    for start, stop, mode in ((0, 4002, None), (4002, 5002, ("virtual", 0)), (5002, 6002, ("auto", 5000))):
        state.set_modes([Override(0, *mode)] if mode else [])
        expected = gated.step(state, DATA[start:stop])
        assert_same(site.results(expected.index, expected.stop), expected)
    state = rig.start(0, 6000, [Override(0, "auto", 5000)])
    assert_same(site.results(6000), rig.step(state, DATA[state.next_row : 9000]))


def test_a_resend_and_late_nulls_are_no_cause(parts):
    site = with_outage(parts, 1000, 3000, (3,), 4000)
    site.send(3500, 4100)
    site.send(1000, 3000, (3,), np.full_like(DATA, np.nan))
    assert site.stream.cursor.late is None


def test_the_service_revises_by_itself_in_redis_and_in_the_archive(models, tmp_path):
    data = DATA[:20_000]
    with Service("--models", models / "gated", "--data", tmp_path, "--retention", 2) as service:
        service.ok("PUT", "streams/s", {"model": "gated"})
        for start, stop, columns in ((0, 4000, slice(4)), (4000, 15_000, slice(3)), (15_000, 20_000, slice(4))):
            service.ok("POST", "streams/s/samples", frame(data[start:stop, columns], start, NAMES[columns]))
        service.ok("POST", "streams/s/samples", frame(data[4000:15_000, 3:], 4000, ["d"]))
        assert service.series("s", "d")["health"].count("unchecked") == 11_000
        vsensor("fill", models / "gated", save(tmp_path / "in.npz", data), "--out", tmp_path / "out.csv")
        until(lambda: service.events("s", "revision") == ["revised"])
        for name in NAMES:
            assert_equals_fill(service.series("s", name), read_csv(tmp_path / "out.csv"), name)
    files = pq.read_table(sorted(tmp_path.glob("archive/s/*/rows/*")))
    assert files["d.health"].to_pylist() == read_csv(tmp_path / "out.csv")["d.health"][:-2]
