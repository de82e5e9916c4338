"""The whole path on a real bridge: train, stream an earthquake with a failed sensor, and read it back."""

import json

import numpy as np
import pytest
from influxdb_client import InfluxDBClient
from influxdb_client.client.write_api import SYNCHRONOUS

from support import SHARED, Service, assert_equals_fill, frame, needs_shared, numbers, read_csv, save, vsensor
from vsensor.client import Client, Gateway
from vsensor.recordings import read

BRIDGE = SHARED / "recordings" / "meloland-bridge"
SIZES = (1, 7, 500)


@needs_shared
@pytest.mark.parametrize(
    ("kind", "limit"),
    [("adaptive", 0.015)]
    + [
        pytest.param(*case, marks=pytest.mark.long)
        for case in (("linear", 0.015), ("response-cnn", 0.1), ("cwt-cnn", 0.35))
    ],
)
def test_live_equals_fill_for_any_frame_size_and_across_a_restart(tmp_path, kind, limit):
    model = tmp_path / "models" / kind
    vsensor("train", *sorted((BRIDGE / "train").iterdir()), "--out", model, "--kind", kind, "--target", "ch07")
    quake = read(next((BRIDGE / "test").iterdir()))
    samples, column = quake.data.copy(), quake.names.index("ch07")
    samples[500:, column] = np.nan
    vsensor("fill", model, save(tmp_path / "in.npz", samples, quake.names, unit="cm/s2"), "--out", tmp_path / "out.csv")
    filled = read_csv(tmp_path / "out.csv")

    for start, stop in ((0, 3500), (3500, len(samples))):
        with Service("--models", model.parent, "--data", tmp_path / "data") as service:
            for size in SIZES:
                service.ok("PUT", f"streams/by{size}", {"model": kind})
                with service.socket(f"by{size}") as socket:
                    for at in range(start, stop, size):
                        socket.send(json.dumps(frame(samples[at : at + size], at, quake.names)))
                    assert [json.loads(socket.recv(60))["stored"] for _ in range(start, stop, size)][-1] == stop
            lookahead = service.ok("GET", f"models/{kind}")["lookahead"]
            for channel in ("ch01", "ch26", "ch07"):
                for size in SIZES:
                    series = service.series(f"by{size}", channel)
                    assert len(series["value"]) == stop - lookahead
                    assert_equals_fill(series, filled, channel)

    assert set(series["source"][500:]) == {"virtual"}
    truth = quake.data[500 : len(series["value"]), column]
    nrmse = np.sqrt(np.mean((numbers(series["value"][500:]) - truth) ** 2)) / truth.std()
    print(f"{kind}: NRMSE {nrmse:.4f}")
    assert nrmse < limit


@needs_shared
def test_influx_and_two_gateways_equal_one_socket(redis_url, tmp_path):
    vsensor("train", *sorted((BRIDGE / "train").iterdir()), "--out", tmp_path / "m", "--kind", "linear")
    quake, start_ms, token = read(next((BRIDGE / "test").iterdir())), 1_717_164_000_000, "a secret"
    samples, names, step_ms = quake.data.copy(), quake.names, round(1000 / quake.rate_hz)
    samples[500:, names.index("ch07")] = np.nan
    with Service("--models", tmp_path / "m", "--redis", redis_url, env={"VSENSOR_WRITE_TOKEN": token}) as service:
        service.http.headers["Authorization"] = f"Bearer {token}"
        for stream in ("socket", "influx", "split"):
            service.ok("PUT", f"streams/{stream}", {"model": "m"})
        client = Client(service.url, token)
        with Gateway(client, "socket", names) as gateway:
            gateway.send(samples, time_ms=start_ms)

        with InfluxDBClient(service.url, token, org="any", enable_gzip=True) as influx:
            assert influx.ping()
            fields = (dict(zip(names, row, strict=True)) for row in samples.tolist())
            points = [
                {"measurement": "quake", "fields": f, "time": start_ms + n * step_ms} for n, f in enumerate(fields)
            ]
            for at in range(0, len(points), 1000):
                influx.write_api(SYNCHRONOUS).write("influx", record=points[at : at + 1000], write_precision="ms")

        halves, late = (slice(0, 13), slice(13, None)), round(0.5 * quake.rate_hz)
        gateways = [Gateway(client, "split", names[half], ahead=1) for half in halves]
        with gateways[0], gateways[1]:
            for now in range(0, len(samples) + late, 10):
                for gateway, half, at in zip(gateways, halves, (now, now - late), strict=True):
                    if 0 <= at < len(samples):
                        gateway.send(samples[at : at + 10, half], time_ms=start_ms + at * step_ms)

        for channel in ("ch01", "ch07", "ch26"):
            expected = service.series("socket", channel)
            assert len(expected["time"]) == len(samples) - 16
            for found in (service.series(stream, channel) for stream in ("influx", "split")):
                for key in ("time", "measured", "source", "health"):
                    assert found[key] == expected[key]
                for key in ("value", "estimate", "sigma"):
                    np.testing.assert_allclose(numbers(found[key]), numbers(expected[key]), rtol=1e-5, atol=1e-4)
