"""Gateways suffer mishaps at random, and a model of the truth says what the service must then serve.

Each run is played both as a replay, at full speed, and live, with the service's clock keeping the gateways' time.
"""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gateways import ROW_MS, Gateway, true_rows
from support import NAMES, ShiftedService, frame, vibration
from vsensor.offline import load
from vsensor.streams.frames import Frame
from vsensor.wire import binary

START_MS = 1_717_164_000_000
ROWS, LONGEST_RUN = 9000, 60_000
SETTLING_ROWS = 300  # After a gap, until the model's window and what it follows are as without one.
TRUTH = vibration(LONGEST_RUN, seed=7)
TRUTH[:, 3] = np.nan  # A dead sensor, whose estimate shows whether the engine sees the rows in time.
SEEDS = [*range(32), *(pytest.param(seed, marks=pytest.mark.long) for seed in range(32, 600))]


@pytest.fixture(scope="module")
def service(models, redis_url, tmp_path_factory):
    with ShiftedService(tmp_path_factory.mktemp("clock"), "--models", models / "rig", "--redis", redis_url) as running:
        yield running


@pytest.fixture(scope="module")
def undisturbed(service):
    service.ok("PUT", "streams/undisturbed", {"model": "rig"})
    with service.socket("undisturbed") as socket:
        socket.send(binary.encode_frame(Frame(tuple(NAMES), TRUTH, 0, START_MS)))
        socket.recv(30)
    return service.export("undisturbed")


def simulated(seed):
    """Each gateway's columns, and the gateway."""
    rng = np.random.default_rng(seed)
    shares = [[0, 1, 2, 3]] if seed % 2 else [[0, 1], [2, 3]]
    first_count = int(rng.choice([0, 5_000_000]))
    gateways = []
    for at, columns in enumerate(shares):
        carries = ["index", "time", "lines", "both"][(seed // 2 + at * (seed // 8 + 1)) % 4]
        gateway = Gateway(rng, carries, START_MS, first_count, frame_rows=int(rng.choice([40, 100])))
        gateways.append((columns, gateway.run(ROWS, chance=rng.choice([0.05, 0.2]))))
    return first_count, gateways


def as_lines(sending, names, values):
    stamps = sending.place["time"] + ROW_MS * np.arange(len(values))
    cells = (
        (stamp, name, value)
        for stamp, row in zip(stamps, values, strict=True)
        for name, value in zip(names, row, strict=True)
    )
    lines = [f"accel,sensor={name} value={value!s} {stamp}" for stamp, name, value in cells]
    if sending.has_odd_points:
        odd = [f"accel,sensor={names[0]} value=0.5", f"battery,sensor={names[0]} volts=3.7", "log x=1", 'log x="on"']
        lines[:0] = [f"{point} {stamps[5]}" for point in odd]
    return "\n".join(lines)


def play(service, stream, first_count, gateways, is_live):
    """Send every frame, and return for each gateway those that were acknowledged. A replay waits for no reply."""
    acknowledged, unanswered = [[] for _ in gateways], []

    def take(sending, at, refusal):
        assert not (refusal and sending.is_sound), (sending, refusal)
        acknowledged[at] += [sending] * (not refusal)

    def read_replies():
        while unanswered:
            reply = socket.recv(30)
            take(*unanswered.pop(0), isinstance(reply, str) and reply)

    service.set_clock(START_MS + (0 if is_live else 1000 * 86_400_000))
    service.ok("PUT", f"streams/{stream}", {"model": "rig"})
    service.ok("POST", f"streams/{stream}/samples", frame(TRUTH[:1, :1], first_count, NAMES[:1], time=START_MS))
    turns = [(sending, at) for at, (_, gateway) in enumerate(gateways) for sending in gateway.sendings]
    with service.socket(stream, max_queue=None) as socket:
        for sending, at in sorted(turns, key=lambda turn: turn[0].sent_at):
            (columns, gateway), place = gateways[at], sending.place
            names, values = tuple(NAMES[column] for column in columns), TRUTH[sending.start : sending.stop, columns]
            if is_live or sending.operator or gateway.carries == "lines":
                read_replies()
            if is_live:
                service.set_clock(START_MS + sending.sent_at * ROW_MS + 30)
            if sending.operator:
                service.ok("PUT", f"streams/{stream}/clock", {"channels": names} | sending.operator)
            if gateway.carries == "lines":
                url = f"/api/v2/write?bucket={stream}&precision=ms"
                take(sending, at, service.http.post(url, content=as_lines(sending, names, values)).text)
            else:
                socket.send(binary.encode_frame(Frame(names, values, place.get("index"), place.get("time"))))
                unanswered.append((sending, at))
        read_replies()
    return acknowledged


def calm(is_whole):
    """The rows with no gap among the `SETTLING_ROWS` about them."""
    return np.convolve(~is_whole, np.ones(2 * SETTLING_ROWS + 1), "same") == 0


@pytest.mark.parametrize("pace", ["replay", "live"])
@pytest.mark.parametrize("seed", SEEDS)
def test_every_sample_is_served_once_at_its_true_time_and_a_mishap_harms_only_itself(
    models, service, undisturbed, seed, pace
):
    (first_count, gateways), stream = simulated(seed), f"mishaps-{seed}-{pace}"
    acknowledged = play(service, stream, first_count, gateways, pace == "live")
    served = service.export(stream)
    service.ok("DELETE", f"streams/{stream}", purge=True)
    rows = (served["time"].array.asi8 // 1000 - START_MS) // ROW_MS
    assert rows[0] == 0 and (np.diff(rows) > 0).all()
    assert min(gateway.sendings[-1].stop for _, gateway in gateways) - 3 <= rows[-1] < LONGEST_RUN
    expected, in_time = undisturbed.iloc[rows].reset_index(drop=True), np.ones(LONGEST_RUN, bool)

    for (columns, gateway), taken in zip(gateways, acknowledged, strict=True):
        sound = [sending for sending in gateway.sendings if sending.is_sound]
        must, may = true_rows(sound, LONGEST_RUN), true_rows(taken, LONGEST_RUN)
        assert np.isin(np.flatnonzero(must[: rows[-1]]), rows).all()
        for name in (NAMES[column] for column in columns if column != 3):
            found = served[f"{name}.measured"].to_numpy()
            is_there = ~np.isnan(found)
            assert_array_equal(found[is_there], expected[f"{name}.measured"][is_there])
            assert is_there[must[rows]].all()
            assert may[rows[is_there]][1:].all()
            assert set(served[f"{name}.source"][is_there]) == {"measured"}
        in_time &= true_rows([s for s in sound if not s.is_late and s.sent_at - s.stop < 150], LONGEST_RUN)

    away = calm(in_time)[rows]
    for name in NAMES:
        for label in (f"{name}.source", f"{name}.health"):
            assert served[label][away].tolist() == expected[label][away].tolist()
        miss, allowed = (served[f"{name}.estimate"] - expected[f"{name}.estimate"]).abs(), served[f"{name}.sigma"]
        if len(gateways) > 1:
            # While one gateway was away, the other's offsets were followed with too few references, and they are a
            # long mean. So here the two estimates keep only to the 95% band of their difference.
            allowed = 1.96 * np.hypot(allowed, expected[f"{name}.sigma"])
        assert (miss <= allowed)[away].all()

    # Nothing but the gaps themselves tells: the estimates are those of `fill`, on the samples that came in time.
    seen = np.full((rows[-1] + 1, len(NAMES)), np.nan, np.float32)
    for column, name in enumerate(NAMES):
        seen[rows, column] = served[f"{name}.measured"].where(served[f"{name}.health"] != "unchecked")
    estimates, inner = served[[f"{name}.estimate" for name in NAMES]].to_numpy(), away & (rows < rows[-3])
    assert_allclose(estimates[inner], load(models / "rig").fill(seen).estimate[rows[inner]], atol=1e-3)


def test_the_runs_of_ci_have_every_mishap_many_times():
    mishaps = [mishap for seed in range(32) for _, gateway in simulated(seed)[1] for mishap in gateway.mishaps]
    kinds, counts = np.unique(mishaps, return_counts=True)
    assert (len(kinds), counts.min() >= 5) == (11, True)
