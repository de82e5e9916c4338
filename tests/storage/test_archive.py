"""Rows that have left Redis read as they did before, and none leaves before it is safe."""

import json
import os
import shutil
import subprocess
import time

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import sites
from harm import harmed
from servers import Server
from sites import START, assert_same
from support import NAMES, Service, assert_equals_fill, frame, read_csv, save, service_parts, until, vibration, vsensor
from vsensor.engine.results import Results
from vsensor.errors import Unavailable, VsensorError
from vsensor.models import bundle
from vsensor.models.card import Channel
from vsensor.recordings import read
from vsensor.recordings.formats import archived
from vsensor.storage import flush
from vsensor.storage.archive import files as archive_files
from vsensor.streams import control
from vsensor.streams.frames import Frame
from vsensor.streams.queries import series
from vsensor.wire import binary

DATA = harmed(vibration(20_000, seed=1), [("missing", 1, 900, 300), ("stuck", 2, 3000, 400), ("bias", 0, 6000, 900)])


def Site(parts, name=None):
    """With 100 s of retention, a file has 2,048 rows."""
    return sites.Site(parts, DATA, name)


@pytest.fixture(scope="module")
def parts(models, unserved_redis, tmp_path_factory):
    return service_parts(models / "rig", unserved_redis, tmp_path_factory.mktemp("archive"), seconds=100)


@pytest.fixture(scope="module")
def roomy_parts(models, unserved_redis, tmp_path_factory):
    return service_parts(models / "rig", unserved_redis, tmp_path_factory.mktemp("unused"), 1e9, 1e9)


def summary(outcome):
    if isinstance(outcome, VsensorError):
        return str(outcome)
    return outcome.stored, outcome.results.index, outcome.results.value.tobytes(), binary.encode_reply(outcome)


SENDING = st.tuples(
    st.integers(0, 19_000), st.integers(1, 6000), st.sampled_from([(0, 1, 2, 3), (0, 1), (2, 3)]), st.booleans()
)


@settings(max_examples=25)
@given(sendings=st.lists(SENDING, min_size=2, max_size=8), points=st.integers(1, 3000))
def test_archiving_at_any_moment_changes_no_reply_and_no_series(parts, roomy_parts, sendings, points):
    """The frames leave gaps, come late, overlap, and contradict what is stored."""
    moved, kept = Site(parts), Site(roomy_parts)
    for start, rows, columns, altered in [*sendings, (19_000, 1000, (0, 1, 2, 3), False), *sendings[:2]]:
        data = DATA + (altered and rows % 4 == 0)
        assert summary(moved.send(start, start + rows, columns, data)) == summary(
            kept.send(start, start + rows, columns, data)
        )
        moved.archive()
    assert len(moved.chunks()) <= 12
    assert moved.table("b", points) == kept.table("b", points)
    one, other = moved.results(), kept.results()
    assert (one.measured.tobytes(), one.cells.tobytes()) == (other.measured.tobytes(), other.cells.tobytes())


def test_a_backlog_older_than_the_retention_is_merged_into_the_files_and_redis_stays_small(parts):
    site, most = Site(parts), 0
    data = vibration(60_000, seed=2)
    for columns in ((0, 1, 2), (3,)):
        for start in range(0, 60_000, 1000):
            assert site.send(start, start + 1000, columns, data).stored == start + 1000
            most = max(most, sum(span.size for span in site.store.manifests.holdings(site.stream).spans))
    assert most <= 24 * flush.chunk_bytes(
        site.stream.config
    )  # Though no thread archives, and the stream has 59 chunks.
    site.archive()
    table = pq.read_table(site.files())
    assert_array_equal(table["index"], range(len(table)))
    assert len(table) >= 57_344
    assert_array_equal(table["d.measured"], data[: len(table), 3])
    assert set(table["d.source"].to_pylist()) == {"measured"}


def test_a_sample_that_comes_while_its_file_is_written_is_not_trimmed(parts, monkeypatch):
    site, write = Site(parts), archive_files.write_rows
    site.send(0, 14_000, (0, 1, 2))

    def overtaken(*arguments):
        monkeypatch.undo()
        site.send(10, 20, (3,))
        write(*arguments)

    monkeypatch.setattr(archive_files, "write_rows", overtaken)
    for first_chunk in (0, 2):
        site.archive()
        assert site.chunks()[0] == first_chunk
        assert_array_equal(site.storage.results(site.stream, 10, 20).value[:, 3], DATA[10:20, 3])


def test_a_failed_write_leaves_no_file_trims_nothing_and_refuses_frames_until_it_is_mended(parts, monkeypatch):
    site = Site(parts)
    site.send(0, 14_000)

    def full(path, *_):
        path.write_bytes(b"PAR1")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(archive_files, "write_rows", full)
    site.archive()
    assert not [path for path in (site.folder.root / site.name).rglob("*") if path.is_file()]
    assert site.chunks()[0] == 0
    assert "No space left" in str(site.send(14_000, 14_100))
    with pytest.raises(Unavailable, match="No space left"):
        site.scheduler.check()
    monkeypatch.undo()
    site.archive()
    assert (site.chunks()[0], site.send(14_000, 14_100).stored) == (2, 14_100)


def test_a_damaged_file_is_named_and_never_written_over(parts):
    site = Site(parts)
    site.send(0, 14_000, (0, 1, 2))
    site.archive()
    content = bytearray((path := site.files()[0]).read_bytes())
    content[len(content) // 3] ^= 1
    path.write_bytes(content)
    assert site.send(10, 20, (3,)).stored == 20
    site.send(14_000, 20_000)
    site.archive()
    assert (path.read_bytes(), site.chunks()[:2]) == (content, [0, 8])
    with pytest.raises(VsensorError, match=path.name):
        site.storage.results(site.stream, 0, 10)


def test_a_file_that_is_damaged_while_redis_has_its_rows_is_written_anew_before_they_are_trimmed(parts, caplog):
    site = Site(parts)
    site.send(0, 5000)
    site.archive()
    before, path = site.results(0, 2048), site.files()[0]
    path.write_bytes(damaged := path.read_bytes()[:-100])
    site.send(5000, 20_000)
    site.archive()
    assert site.chunks()[0] == 8 and "was damaged" in caplog.text
    assert_same(site.results(0, 2048), before)
    assert [aside.read_bytes() for aside in path.parent.glob(".*.damaged")] == [damaged]


def test_a_file_has_estimates_only_where_a_sample_is_not_ok_and_a_reader_has_them_all(parts):
    site = Site(parts)
    site.send(0, 20_000)
    site.archive()
    table, expected = pq.read_table(site.files()), site.models["rig"].run_record(DATA)
    for column, name in enumerate(NAMES):
        is_ok = np.array(table[f"{name}.health"].to_pylist()) == "ok"
        kept = np.where(is_ok, np.nan, expected.cells["estimate"][: len(table), column])
        assert_allclose(table[f"{name}.estimate"].to_numpy(), kept, rtol=1e-5, atol=1e-4)
    assert_same(site.results(), expected.between(0, 19_998))


def test_a_slow_stream_is_archived_when_it_is_quiet_and_makes_few_files(tmp_path, unserved_redis):
    vsensor(
        "train", save(tmp_path / "r.npz", DATA[10_000:], fs=1 / 600), "--out", tmp_path / "slow", "--kind", "linear"
    )
    site = sites.Site(service_parts(tmp_path / "slow", unserved_redis, tmp_path), DATA, model="slow")
    for day in range(14):
        rows = Frame(tuple(NAMES), DATA[144 * day : 144 * (day + 1)], 144 * day, START + day * 86_400_000)
        site.ingest({site.name: [rows]})
        site.archive(everything=True)
        assert len(pq.read_table(site.files())) == site.stream.cursor.final
    assert len([path for path in site.folder.of(site.stream).rglob("*") if path.is_file()]) <= 6


def test_size_bounds_redis_too_and_a_query_with_no_start_has_a_limit(models, unserved_redis, tmp_path, monkeypatch):
    site = Site(service_parts(models / "rig", unserved_redis, tmp_path, megabytes=0.5))
    site.send(0, 20_000)
    site.archive()
    assert len(site.chunks()) == 8  # Each is 57 kB.
    monkeypatch.setattr(series, "MAX_READ_ROWS", 10_000)
    assert 8000 < len(site.table("a")) <= 10_000
    assert len(site.table("a", start=0)) == 19_998


def test_a_redis_near_its_maxmemory_gives_up_rows_to_the_archive(models, tmp_path):
    with Server(tmp_path / "redis") as server:
        site = Site(service_parts(models / "rig", server.url, tmp_path, seconds=400))
        site.send(0, 20_000)
        before = site.table("a", 50)
        site.scheduler.sweep()
        assert site.chunks()[0] == 0
        server.client.config_set("maxmemory", 1)
        site.scheduler.sweep()
        assert (site.chunks()[0], site.table("a", 50)) == (18, before)


def test_a_replica_with_another_folder_never_takes_archived_rows_for_gaps(
    models, unserved_redis, tmp_path, monkeypatch
):
    home = Site(service_parts(models / "rig", unserved_redis, tmp_path / "home", seconds=100))
    other = Site(service_parts(models / "rig", unserved_redis, tmp_path / "other", seconds=100), home.name)
    home.send(0, 14_000)
    home.archive()
    other.send(14_000, 20_000)
    other.archive()
    assert not other.files()
    assert other.table("a") == home.table("a")[2048:]
    assert other.send(0, 100).code == "archive_elsewhere"
    with pytest.raises(Unavailable, match="same --data"):
        other.table("a", start=0)

    expected = home.table("a", 100)
    home.store.redis.client.delete(f"vsensor:home:{home.folder.id}")  # It has been away for long.
    monkeypatch.setattr(other.scheduler, "_began", -1e9)
    other.archive()
    assert other.chunks()[0] == 8
    shutil.copytree(tmp_path / "home" / "archive", tmp_path / "other" / "archive", dirs_exist_ok=True)
    assert other.table("a", 100) == expected


def test_events_leave_redis_too_and_keep_their_ids(parts):
    site = Site(parts)
    site.send(0, 100)
    for turn in range(2300):
        control.set_mode(site.storage, site.name, "a", ("virtual", "auto")[turn % 2])
    site.send(100, 5000)
    queries = [(None, 10), (None, 10_000), (0, 5), (990, 20), (1500, 1000), (9000, 5)]
    before = [site.storage.events(site.stream, *query) for query in queries]
    site.archive()
    assert site.store.manifests.holdings(site.stream).events == len(before[1]) - 1000
    assert [site.storage.events(site.stream, *query) for query in queries] == before
    assert pq.read_table(site.files("events"))["id"].to_pylist() == [event["id"] for event in before[1]]
    site.files("events")[0].unlink()
    assert site.storage.events(site.stream, 0, 5)[0]["id"] == 1001


def test_files_are_deleted_only_under_a_limit_and_the_oldest_first(models, unserved_redis, tmp_path):
    site = Site(service_parts(models / "rig", unserved_redis, tmp_path, seconds=100))
    site.send(0, 20_000)
    site.archive()
    files = site.files()
    for age, path in enumerate(reversed(files)):
        os.utime(path, (0, time.time() - 86_400 * age))
    last_three = sum(path.stat().st_size for path in files[-3:] + site.files("events")) / 1e9
    for rollup in site.files("rollups"):
        rollup.unlink()
    for limits, left in (
        ({}, files),
        ({"archive_days": 4.5}, files[-5:]),
        ({"archive_gb": last_three + 1e-7}, files[-3:]),
    ):
        service_parts(models / "rig", unserved_redis, tmp_path, **limits)[0]._folder.prune()
        assert site.files() == left
    assert site.table("a")[0][5] == "missing"


def test_channels_named_like_the_columns_keep_their_own(tmp_path):
    names = ["time", "a", "a.sigma", "index"]
    about = archived.About(
        stream="s", id="x", rate_hz=3, start_ms=0, channels=[Channel(name=n, unit="") for n in names]
    )
    results = Results(0, DATA[:50], Results.blank(50, 4).cells)
    rows = archived.Rows(about, np.arange(50), results, np.ones((50, 4), bool))
    archived.write_rows(tmp_path / "r.parquet", rows, ["v"] * 50, {})
    recording = read(tmp_path / "r.parquet")
    assert recording.names == names
    assert_array_equal(recording.data, DATA[:50])


def test_the_service_archives_by_itself_and_the_commands_take_its_files(models, tmp_path):
    data = harmed(DATA, [("gain", 3, 10_000, 6000)])
    with Service("--models", models / "rig", "--data", tmp_path, "--retention", 0.5) as service:
        service.ok("PUT", "streams/night", {"model": "rig"})
        with service.socket("night", "live") as watcher:
            service.ok("POST", "streams/night/samples", frame(data, 0, time=START))
            until(lambda: len(list(tmp_path.glob("archive/night/*/rows/*"))) == 20)
            (folder,) = tmp_path.glob("archive/night/*/rows")
            seen = []
            while len(seen) < 19_998:
                seen += json.loads(watcher.recv(5))["channels"]["b"]["value"]
        served = {name: service.series("night", name) for name in NAMES}
        assert seen == served["b"]["value"]
        events = until(lambda: list(tmp_path.glob("archive/night/*/events/*")))
        assert len(pq.read_table(events)) == len(service.ok("GET", "streams/night/events")) > 5

        service.ok("DELETE", "streams/night")
        service.ok("PUT", "streams/night", {"model": "rig"})
        service.ok("POST", "streams/night/samples", frame(data[:100], 0))
        until(lambda: len(list(tmp_path.glob("archive/night/*/rows"))) == 2)
        assert len(service.series("night", "a")["value"]) == 98
        service.ok("DELETE", "streams/night", purge="true")
        assert list(tmp_path.glob("archive/night/*")) == [folder.parent]

    files = sorted(folder.iterdir())
    assert files[1].name == "2024-05-31T140010Z_000000001024.parquet"
    vsensor("fill", models / "rig", folder, "--out", tmp_path / "out.csv")
    filled = read_csv(tmp_path / "out.csv")
    assert filled["time"][1] == "2024-05-31T14:00:00.010000Z"
    for name in NAMES:
        assert_equals_fill({key: values[:-2] for key, values in served[name].items()}, filled, name)

    sound, sent = np.array([served[name]["health"] for name in NAMES]).T == "ok", data[:19_998]
    assert (~sound).sum() > 7000
    for path in (folder, tmp_path / "out.csv"):
        assert_array_equal(np.float32(read(path).trusted().data[:-2]), np.where(sound, sent, np.nan)[:-2])
    vsensor("train", *files[:-2], "--out", tmp_path / "m", "--kind", "linear")
    (learned,) = bundle.load(tmp_path / "m")[0].card.training_files
    assert [learned.left_out.get(name, 0) for name in NAMES] == (~sound & ~np.isnan(sent)).sum(axis=0).tolist()
    evaluate = "evaluate", tmp_path / "m", "--json", "--report", tmp_path / "r.html"
    seen, unseen = (json.loads(vsensor(*evaluate, *paths)) for paths in ([folder], files[-2:]))
    assert (seen["held_out"], unseen["held_out"]) == (False, True)
    assert sound[:, 3].sum() - 100 < seen["channels"]["d"]["rows"] <= sound[:, 3].sum()


@pytest.fixture
def small_disk(tmp_path):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=40m", "tmpfs", tmp_path], capture_output=True).returncode:
        pytest.skip("only root can mount a small disk")
    yield tmp_path
    subprocess.run(["umount", "-l", tmp_path], check=True)


def test_a_full_disk_refuses_frames_says_so_and_deletes_nothing(models, small_disk):
    def post(start):
        return service.http.post("/v1/streams/s/samples", json=frame(DATA[start : start + 5000], start))

    with Service("--models", models / "rig", "--data", small_disk, "--retention", 0.5) as service:
        service.ok("PUT", "streams/s", {"model": "rig"})
        assert post(0).is_success
        with pytest.raises(OSError, match="No space"):
            (small_disk / "ballast").write_bytes(bytes(50_000_000))
        until(lambda: "is full" in service.http.get("/readyz").text)
        assert (post(5000).status_code, post(5000).json()["error"]["code"]) == (503, "disk_full")
        time.sleep(1)  # Redis, too, finds the disk full.
        (small_disk / "ballast").unlink()
        until(lambda: post(5000).is_success)
        assert_array_equal(np.float32(service.series("s", "d")["value"]), DATA[:9998, 3])
