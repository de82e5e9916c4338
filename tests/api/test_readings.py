"""CSV, spectra and the demo's routes."""

import csv

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import welch

from harm import harmed
from support import NAMES, frame, numbers, vibration
from vsensor.engine.results import HEALTHS
from vsensor.streams.frames import Frame
from vsensor.wire import binary

START = 1_717_164_000_000
DATA = harmed(vibration(60_000, 5), [("missing", 0, 9000, 700), ("gain", 0, 21_000, 3000), ("overload", 0, 50_000, 2)])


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
