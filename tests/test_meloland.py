"""The whole path on a real bridge: train, stream an earthquake with a failed sensor, and read it back."""

import json

import numpy as np
import pytest

from support import SHARED, Service, assert_equals_fill, frame, needs_shared, numbers, read_csv, save, vsensor
from vsensor.recordings import read

BRIDGE = SHARED / "recordings" / "meloland-bridge"
SIZES = (1, 7, 500)


@needs_shared
@pytest.mark.parametrize(
    ("kind", "limit"), [("adaptive", 0.015), ("linear", 0.015), ("response-cnn", 0.1), ("cwt-cnn", 0.35)]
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
