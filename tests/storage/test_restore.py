"""A copy of the archive is a backup, whatever has become of Redis."""

import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from harm import harmed
from servers import Server
from sites import Site, assert_same
from support import NAMES, Service, frame, regimes, service_parts, until, wander
from vsensor.models import bundle
from vsensor.streams import control

# A level that training never saw, which only the followed offsets know of once `c` has failed.
DATA = harmed(regimes(20_000, 3) + wander(20_000, 3) + np.float32([40, -25, 60, 10]), [("missing", 2, 3000, 17_000)])


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("restored") / "redis", appendonly="no") as running:
        yield running


def site_on(models, server, data, name=None):
    return Site(service_parts(models / "gated", server.url, data, seconds=100), DATA, name, "gated")


def send(site, start, stop):
    for at in range(start, stop, 1500):
        assert site.send(at, min(at + 1500, stop)).stored >= min(at + 1500, stop)
        site.archive()


def copy_of(server):
    return {key: server.client.dump(key) for key in server.client.scan_iter()}


def put_back(server, copy):
    """As a new process of Redis does."""
    server.kill()
    server.start()
    server("FLUSHALL")
    for key, content in copy.items():
        if not key.startswith(b"vsensor:home"):
            server.client.restore(key, 0, content)


@settings(max_examples=15)
@given(
    rows=st.lists(st.integers(1, 17_000), min_size=3, max_size=3, unique=True).map(sorted),
    has_redis=st.booleans(),
    is_quiet=st.booleans(),
    is_copy_slow=st.booleans(),
)
def test_a_stream_goes_on_from_any_copy_as_if_nothing_had_happened(
    models, server, tmp_path_factory, rows, has_redis, is_quiet, is_copy_slow
):
    """Redis is copied first, if at all. A slow copy of the archive has an older description than rows."""
    data, backup = tmp_path_factory.mktemp("data"), tmp_path_factory.mktemp("backup")
    server("FLUSHALL")
    site = site_on(models, server, data)
    send(site, 0, rows[0])
    older = copy_of(server) if has_redis else {}
    send(site, rows[0], rows[1])
    (description,) = data.glob("archive/*/*/stream.json")
    earlier = description.read_bytes()
    send(site, rows[1], rows[2])
    site.archive(everything=is_quiet)
    if is_copy_slow:
        description.write_bytes(earlier)
    shutil.copytree(data / "archive", backup / "archive")
    archived = len(pq.read_table(site.files())) if site.files() else 0
    send(site, rows[2], rows[2] + 1000)

    put_back(server, older)
    restored = site_on(models, server, backup, site.name)
    stored = max(restored.stream.cursor.ends)
    assert restored.stream.config.id == description.parent.name
    assert stored == rows[2] if is_quiet and not is_copy_slow else stored >= max(archived, has_redis * rows[0])
    if archived:
        assert restored.send(0, archived, data=DATA + 1).code == "conflict"
    send(restored, stored, 20_000)
    assert_same(restored.results(), restored.models["gated"].run_record(DATA).between(0, 19_998))
    ids = [event["id"] for event in restored.storage.events(restored.stream, 0, 10_000)]
    assert ids == list(range(1, len(ids) + 1))


def test_a_replica_that_outlives_its_redis_does_not_build_on_what_that_has_lost(models, server, tmp_path, caplog):
    site = site_on(models, server, tmp_path)
    send(site, 0, 100)
    older = copy_of(server)
    site.send(100, 200)
    put_back(server, older)
    assert site.send(200, 300).stored == 300
    assert np.isnan(site.results().measured[:, 0]).tolist() == [False] * 100 + [True] * 100 + [False] * 98
    site.archive(everything=True)
    server("FLUSHALL")
    assert site.send(300, 400).stored == 400
    assert "Redis had lost it" in caplog.text
    assert_array_equal(site.results(200).measured, DATA[200:398])


def test_the_log_names_the_rows_that_a_backup_lacks(models, server, tmp_path, caplog):
    site = site_on(models, server, tmp_path)
    send(site, 0, 9000)
    site.files()[1].unlink()
    server("FLUSHALL")
    (event,) = site.events("storage")
    assert "from row 8192 on, and there were at least 808" in event["reason"] and "2048 to 4095" in event["reason"]
    assert event["reason"] in caplog.text


def test_a_deleted_stream_stays_deleted_and_its_name_can_be_used_again(models, server, tmp_path):
    site = site_on(models, server, tmp_path)
    send(site, 0, 5000)
    before_deletion = copy_of(server)
    control.delete_stream(site.storage, site.name)
    for copy in ({}, before_deletion):
        put_back(server, copy)
        assert site.stream is None
    site.put("gated")
    site.send(0, 50, data=DATA + 1)
    site.archive(everything=True)
    put_back(server, before_deletion)
    assert_array_equal(site.results().measured, DATA[:48] + 1)


def post(service, start, stop):
    return service.ok("POST", "streams/s/samples", frame(DATA[start:stop], start))


def served(service):
    about = service.ok("GET", "streams/s")
    return about | {"stale": None}, [service.series("s", name) for name in NAMES], service.ok("GET", "streams/s/events")


@pytest.mark.parametrize(
    ("mishap", "logged"),
    [("only the archive", "had lost it"), ("a cut file", "was cut short"), ("no manifest", "lost the manifest")],
)
def test_the_service_comes_back_with_its_settings_model_modes_offsets_and_events(
    models, tmp_path, capfd, mishap, logged
):
    data, own = tmp_path / "data", tmp_path / "data" / "redis" / "appendonlydir"
    with Service("--models", models / "gated", "--data", data) as service:
        service.ok("PUT", "streams/s", {"model": "gated", "wait_seconds": 7})
        service.ok("PUT", "streams/s/channels/b", {"mode": "measured"})
        post(service, 0, 4000)
        post(service, 4000, 6000)
        before = served(service)
    if mishap == "only the archive":
        shutil.copytree(data / "archive", (data := tmp_path / "new") / "archive")
    elif mishap == "a cut file":
        (path,) = own.glob("*.incr.aof")
        path.write_bytes(path.read_bytes()[:-60_000])
    else:
        next(own.glob("*.manifest")).unlink()

    (tmp_path / "none").mkdir()
    with Service("--models", tmp_path / "none", "--data", data) as service:
        assert [stream["name"] for stream in service.ok("GET", "streams")] == ["s"]
        about, series, (*events, last) = served(service)
        assert (about, series, events, last["to"]) == (*before, "restored")
        estimate = np.array(post(service, 6000, 6500)["channels"]["c"]["value"])
    expected = bundle.load(models / "gated")[1].run_record(DATA[:6500]).value[5998:6498, 2]
    np.testing.assert_allclose(estimate, expected, atol=1e-3)
    assert estimate.mean() > 50 and logged in capfd.readouterr().err


def test_an_archive_that_is_emptied_while_it_is_served_fills_again_and_a_purge_may_follow_a_deletion(
    models, tmp_path, capfd
):
    with Service("--models", models / "gated", "--data", tmp_path, "--retention", 1) as service:
        service.ok("PUT", "streams/s", {"model": "gated"})
        post(service, 0, 5000)
        until(lambda: len(list(tmp_path.glob("archive/s/*/rows/*"))) == 5 and service.events("s", "health"))
        until(lambda: shutil.rmtree(tmp_path / "archive") is None, OSError)
        until(lambda: "was emptied" in capfd.readouterr().err)
        assert service.http.get("/readyz").is_success and post(service, 5000, 9000)["stored"] == 9000
        until(lambda: list(tmp_path.glob("archive/s/*/stream.json")) and list(tmp_path.glob("archive/.models/*/*")))
        assert_array_equal(np.float32(service.series("s", "a")["value"][5000:]), DATA[5000:8998, 0])

        until(lambda: list(tmp_path.glob("archive/s/*/rows/*")))
        service.ok("DELETE", "streams/s")
        assert service.ok("GET", "streams") == [] and list(tmp_path.glob("archive/s/*/rows/*"))
        service.ok("DELETE", "streams/s", purge=True)
        assert not (tmp_path / "archive" / "s").exists()
        assert service.http.delete("/v1/streams/s?purge=true").status_code == 404
