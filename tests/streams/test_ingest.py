"""The rules of a stream, for any cutting, batching and choice of replica, against a real Redis."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from support import NAMES, data_of, regimes, replica, service_parts, vibration, wander
from vsensor.engine.results import MEASURED
from vsensor.streams import control
from vsensor.streams.frames import Frame
from vsensor_training.structures.catalogue import simulate

_names = (f"ingest{number}" for number in itertools.count())
QUAKE = next(simulate("frame", seed=3)).data[:1500]


@pytest.fixture(scope="module")
def parts(models, unserved_redis):
    return service_parts(models, unserved_redis, data_of(unserved_redis))


def create(parts, model):
    (history, models), name = parts, next(_names)
    control.put_stream(history, name, model, models[model], 10_000)
    return name, models[model]


def assert_same(found, expected):
    assert_array_equal(found.measured, expected.measured)
    assert_array_equal(found.cells[["source", "health"]], expected.cells[["source", "health"]])
    for field in ("estimate", "sigma"):
        assert_allclose(found.cells[field], expected.cells[field], rtol=1e-5, atol=2e-6 * np.abs(QUAKE).max())


def stored(history, name):
    stream = history.load(name)
    return history.results(stream, 0, stream.cursor.final)


@pytest.mark.parametrize("model", ["rig", "gated", "frame"])
@given(cuts=st.sets(st.integers(1, 1499), max_size=25), lost=st.integers(1, 26), seed=st.integers(0, 99))
def test_cuts_batches_resends_lost_frames_and_replicas_change_nothing(parts, model, cuts, lost, seed):
    rng, (name, engine) = np.random.default_rng(seed), create(parts, model)
    samples = (QUAKE if model == "frame" else regimes(1500) + wander(1500)).copy()
    samples[300:1300, 2] = samples[700:720, 0] = np.nan
    spans = list(itertools.pairwise([0, *sorted(cuts), 1500]))
    if lost < len(spans) - 1:
        samples[slice(*spans.pop(lost))] = np.nan
    expected = engine.run_record(samples)

    frames = []
    for start, stop in spans:
        frames.append(Frame(tuple(engine.card.names), samples[start:stop], start))
        if rng.random() < 0.3:
            frames.append(frames[rng.integers(len(frames))])
    replicas, final = [replica(*parts), replica(*parts)], 0
    while frames:
        count = rng.integers(1, 5)
        batch, frames = frames[:count], frames[count:]
        for reply in replicas[rng.integers(2)]({name: batch})[name]:
            assert reply.results.index <= final  # The replies leave no row out.
            final = max(final, reply.results.stop)
            assert_same(reply.results, expected.between(reply.results.index, reply.results.stop))
    assert final == 1500 - engine.card.lookahead
    assert_same(stored(parts[0], name), expected.between(0, final))


@given(sizes=st.tuples(st.integers(1, 60), st.integers(1, 60)), delay=st.integers(0, 70))
def test_two_gateways_equal_one(parts, sizes, delay):
    (name, engine), samples, ingest = create(parts, "rig"), vibration(400), replica(*parts)
    samples[100:, 3] = np.nan
    sendings = [
        (start + size + lag, Frame(tuple(NAMES[columns]), samples[start : start + size, columns], start))
        for size, lag, columns in zip(sizes, (0, delay), (slice(0, 2), slice(2, 4)), strict=True)
        for start in range(0, 400, size)
    ]
    frames = [frame for _, frame in sorted(sendings, key=lambda sending: sending[0])]
    for at in range(0, len(frames), 10):
        batch = frames[at : at + 10]
        assert [reply.stored for reply in ingest({name: batch})[name]] == [f.index + len(f.values) for f in batch]
    assert_same(stored(parts[0], name), engine.run_record(samples).between(0, 398))


def test_streams_share_one_call_of_a_network_and_one_round_trip_and_not_their_rows(parts, monkeypatch):
    store, ingest, streams = parts[0]._store, replica(*parts), [create(parts, "six-dof") for _ in range(5)]
    engine, calls = streams[0][1], []
    for owner, method in ((engine._cnns[0], "graph"), (store.redis, "transact")):
        real = getattr(owner, method)
        monkeypatch.setattr(owner, method, lambda *a, real=real, method=method: calls.append(method) or real(*a))
    samples = {name: next(simulate("six-dof", seed)).data[:40] for seed, (name, _) in enumerate(streams)}
    replies = ingest({name: [Frame(tuple(engine.card.names), data, 0)] for name, data in samples.items()})
    assert calls == ["graph", "transact"]
    for name, data in samples.items():
        assert_same(replies[name][0].results, engine.run_record(data))


def test_a_replica_notices_that_its_stream_was_made_anew(parts):
    (history, models), (name, _), ingest = parts, create(parts, "rig"), replica(*parts)
    ingest({name: [Frame(tuple(NAMES), vibration(50), 0)]})
    control.delete_stream(history, name)
    control.put_stream(history, name, "rig", models["rig"], 10_000)
    (reply,) = ingest({name: [Frame(tuple(NAMES), vibration(20, seed=9), 0)]})[name]
    assert reply.stored == 20
    assert_array_equal(stored(history, name).measured, vibration(20, seed=9)[:18])


def test_no_nan_can_pass_for_an_absent_sample(parts):
    (name, _), ingest = create(parts, "rig"), replica(*parts)
    nans = np.full((10, 4), 0xFFFFFFFF, np.uint32).view(np.float32)
    frames = [Frame(tuple(NAMES), values, 0) for values in (nans, np.full_like(nans, np.nan), vibration(10))]
    first, resend, overwrite = ingest({name: frames})[name]
    assert (first.stored, resend.stored, overwrite.code) == (10, 10, "conflict")
    assert not (stored(parts[0], name).cells["source"] == MEASURED).any()
