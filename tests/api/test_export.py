"""Exports have every row, from Redis and the archive, and one that is not whole never looks it."""

import csv
import io
import itertools
from urllib.parse import unquote

import httpx
import numpy as np
import pandas as pd
import pytest
from nptdms import TdmsFile
from numpy.testing import assert_array_equal
from scipy.io import loadmat

from harm import harmed
from support import NAMES, Service, assert_equals_fill, frame, numbers, read_csv, save, until, vibration, vsensor
from vsensor.client import Client, Gateway
from vsensor.recordings import read

START = 1_717_164_000_000
DATA = harmed(vibration(40_000, seed=1), [("missing", 1, 900, 300), ("stuck", 2, 3000, 400), ("bias", 0, 6000, 900)])
DATA[12_000:15_000] = np.nan  # These are not sent.
YEAR_ROWS = 3_153_600_000
_names = (f"exported{number}" for number in itertools.count())


@pytest.fixture(scope="module")
def site(models, tmp_path_factory):
    """`deck` has most of its rows in files only. `moved` has a change of model, and then an outage of a year."""
    folder = tmp_path_factory.mktemp("export")
    with Service("--models", models, "--data", folder, "--retention", 20, env={"VSENSOR_WRITE_TOKEN": "w"}) as service:
        service.http.headers["Authorization"] = "Bearer w"
        service.folder = folder
        for name, model, start, stop, index in (
            ("deck", "rig", 0, 12_000, 0),
            ("deck", "rig", 15_000, 40_000, 15_000),
            ("moved", "rig", 0, 1000, 0),
            ("moved", "patient", 1000, 2000, 1000),
            ("moved", "patient", 2000, 3000, YEAR_ROWS),
        ):
            service.ok("PUT", f"streams/{name}", {"model": model})
            service.ok("POST", f"streams/{name}/samples", frame(DATA[start:stop], index, time=START + 10 * index))
        until(lambda: len(list(folder.glob("archive/deck/*/rows/*"))) > 30)
        yield service


def export(site, out, *options, stream="deck", fails=False):
    words = "export", "--url", site.url, "--stream", stream, "--out", out, *options
    return vsensor(*words, env={"VSENSOR_READ_TOKEN": "w"}, fails=fails)


def test_the_route_gives_what_fill_writes_as_csv_and_as_parquet(site, models, tmp_path):
    response = site.http.get("/v1/streams/deck/export")
    (tmp_path / "out.csv").write_bytes(response.content)
    vsensor("fill", models / "rig", save(tmp_path / "in.npz", DATA), "--out", tmp_path / "filled.csv")
    found, filled, table = read_csv(tmp_path / "out.csv"), read_csv(tmp_path / "filled.csv"), site.export("deck")
    assert list(found) == list(filled) == list(table)
    assert (found["time"][1], len(table), len(found["time"])) == ("2024-05-31T14:00:00.010000Z", 39_998, 39_998)
    assert_array_equal(table["time"].array.asi8, 1000 * (START + 10 * np.arange(39_998)))
    for column, name in enumerate(NAMES):
        series = site.series("deck", name)
        assert_equals_fill(series, found, name)
        assert_equals_fill(series, filled, name)
        assert_array_equal(table[f"{name}.measured"], DATA[:-2, column])
        assert_array_equal(table[name], np.float32(numbers(found[name])))
    assert unquote(response.headers["content-disposition"]).endswith("deck_2024-05-31T140000Z_2024-05-31T140639Z.csv")


def test_a_range_and_channels_are_chosen_and_a_bad_choice_is_named(site):
    for channels in ("d,b", ["d", "b"]):
        table = site.export("deck", channels=channels, **{"from": "2024-05-31T14:00:10Z", "to": START + 390_000})
        assert [name for name in table if "." not in name] == ["time", "model", "d", "b"]
        assert_array_equal(table[["d.measured", "b.measured"]], DATA[1000:39_001, [3, 1]])
    assert site.export("deck", to=START - 1).shape == (0, 26)
    assert site.http.get(f"/v1/streams/deck/export?to={START - 1}").text.count("\n") == 1
    for query, status in (("channels=z", 404), ("format=xlsx", 422), ("from=2&to=1", 422)):
        assert site.http.get(f"/v1/streams/deck/export?{query}").status_code == status


def test_a_series_as_csv_has_every_row_unless_it_is_given_max_points(site):
    def rows(**query):
        text = site.http.get("/v1/streams/deck/channels/b/series", params={"format": "csv"} | query).text
        return list(csv.DictReader(text.splitlines()))

    assert rows() == rows(max_points=100_000)
    assert_array_equal(np.float32(numbers([row["measured"] for row in rows()])), DATA[:-2, 1])
    buckets = rows(max_points=100)
    ends = [(int(row["time"]) - START) // 10 + int(row["rows"]) for row in buckets]
    assert ends == [*((int(row["time"]) - START) // 10 for row in buckets[1:]), 39_998]


def test_an_outage_of_a_year_costs_no_rows_and_each_row_names_its_model(site, tmp_path):
    table, versions = site.export("moved"), [site.ok("GET", f"models/{name}")["version"] for name in ("rig", "patient")]
    sent = table[table["a.measured"].notna()]
    assert_array_equal(sent["a.measured"], DATA[:2992, 0])
    assert_array_equal(
        (sent["time"].array.asi8 // 1000 - START) // 10, [*range(2000), *range(YEAR_ROWS, YEAR_ROWS + 992)]
    )
    assert table["a.source"][2000] == "missing" and len(table) < 3020  # The gap still shows.
    assert sent["model"].tolist() == versions[:1] * 998 + versions[1:] * 1994
    assert site.http.get("/v1/streams/moved/channels/a/series?format=csv").text.count("\n") == len(table) + 1

    assert "Outages of 3153" in export(site, tmp_path / "out.npz", stream="moved")
    arrays = np.load(tmp_path / "out.npz")
    assert (arrays["model"].tolist(), arrays["model_from"].tolist()) == (versions, [0, 998])
    assert arrays["index"][-1] == YEAR_ROWS + 991
    export(site, tmp_path / "out.tdms", stream="moved")
    assert "wf_increment" not in TdmsFile.read(tmp_path / "out.tdms")["vsensor"]["a"].properties


def values_in(path):
    """Each channel's best values, by the format's own reader."""
    if path.suffix in (".npz", ".mat"):
        return (np.load(path) if path.suffix == ".npz" else loadmat(path))["data"]
    if path.suffix == ".tdms":
        return np.transpose([TdmsFile.read(path)["vsensor"][name][:] for name in NAMES])
    return np.float32((pd.read_csv if path.suffix == ".csv" else pd.read_parquet)(path)[NAMES])


@pytest.mark.parametrize("suffix", ["csv", "parquet", "npz", "tdms", "mat"])
def test_the_command_writes_each_format_and_only_its_measurements_are_read_back(site, tmp_path, suffix):
    table, path = site.export("deck"), tmp_path / f"out.{suffix}"
    said = export(site, path)
    assert f"b: {(table['b.source'] == 'virtual').sum()} virtual, " in said and "Wrote 39998 rows" in said
    assert_array_equal(values_in(path), table[NAMES])
    recording = read(path)
    assert (recording.names, recording.rate_hz) == (NAMES, 100)
    assert_array_equal(np.float32(recording.data), DATA[:-2])
    assert_array_equal(recording.sound, table[[f"{name}.health" for name in NAMES]] == "ok")

    export(site, path, "--values-only", "--from", START + 10_000, "--to", "2024-05-31T14:01:00Z")
    assert_array_equal(values_in(path), table[NAMES][1000:6001])
    assert b"estimate" not in path.read_bytes()
    assert (read(path).names, read(path).rate_hz) == (NAMES, 100)


def test_the_command_names_what_is_wrong_and_leaves_no_file(site, tmp_path):
    assert "no channel 'z'" in export(site, tmp_path / "out.csv", "--channel", "z", fails=True)
    assert "no rows in that range" in export(site, tmp_path / "out.csv", "--to", START - 1, fails=True)
    assert "with a zone" in export(site, tmp_path / "out.csv", "--from", "2024-05-31", fails=True)
    assert "must end in" in export(site, tmp_path / "out.xlsx", fails=True)
    assert not list(tmp_path.iterdir())


def long_stream(site, rows):
    site.ok("PUT", f"streams/{(name := next(_names))}", {"model": "rig"})
    with Gateway(Client(site.url, "w"), name, NAMES) as gateway:
        for at in range(0, rows, 10_000):
            gateway.send(DATA[20_000:30_000], at)
    return name


def test_a_damaged_file_breaks_the_export_off_and_the_command_saves_nothing(site, tmp_path):
    name = long_stream(site, 60_000)
    files = until(lambda: (found := sorted(site.folder.glob(f"archive/{name}/*/rows/*")))[56:] and found)
    files[40].write_bytes(b"PAR1")
    until(lambda: "broken_archive" in site.http.get(f"/v1/streams/{name}/channels/a/series?max_points=100000").text)
    with pytest.raises(httpx.RemoteProtocolError):
        site.http.get(f"/v1/streams/{name}/export")
    assert "broke off" in export(site, tmp_path / "out.csv", stream=name, fails=True)
    assert not list(tmp_path.iterdir())
    files[0].write_bytes(b"PAR1")
    assert site.http.get(f"/v1/streams/{name}/export").json()["error"]["code"] == "broken_archive"


def test_a_stream_that_is_deleted_meanwhile_breaks_the_export_off(site):
    name = long_stream(site, 200_000)
    with site.http.stream("GET", f"/v1/streams/{name}/export") as response, pytest.raises(httpx.RemoteProtocolError):
        site.ok("DELETE", f"streams/{name}", purge=True)
        response.read()


def test_downloads_that_are_abandoned_give_up_their_turns(site):
    for _ in range(10):
        with site.http.stream("GET", "/v1/streams/deck/export") as response:
            next(response.iter_bytes())
    assert len(site.export("deck")) == 39_998


def test_odd_names_are_chosen_and_stay_text(redis_url, odd_model):
    model, names = odd_model
    with Service("--models", model, "--redis", redis_url) as service:
        service.ok("PUT", "streams/odd-export", {"model": "odd"})
        service.ok("POST", "streams/odd-export/samples", frame(DATA[:50], 0, names))
        for column, name in enumerate(names):
            response = service.http.get("/v1/streams/odd-export/export", params={"channels": name})
            assert_array_equal(np.float32(pd.read_csv(io.StringIO(response.text))[name]), DATA[:34, column])
            assert name in unquote(response.headers["content-disposition"])
