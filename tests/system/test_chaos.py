"""Sixteen gateways and two replicas, while things are killed. `make endure` runs the long forms.

A gateway never sends a frame again once it is acknowledged, so a row that was lost after that shows as a gap.
"""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from harm import harmed
from servers import Balancer, Cluster, Server
from support import NAMES, Service, assert_equals_fill, numbers, read_csv, regimes, save, until, vibration, vsensor
from vsensor.client import Client, Gateway

SHARE = 900  # The rows that each gateway sends for each kill.
LONG = [pytest.param(50, seed, marks=pytest.mark.long) for seed in (1, 2, 3)]
# Eight streams have one gateway, and four have two.
STREAMS = {f"s{n}": (("rig", "gated")[n % 2], [[0, 1, 2, 3]] if n < 8 else [[0, 2], [1, 3]]) for n in range(12)}


@pytest.mark.parametrize(("kills", "seed"), [(6, 0), *LONG])
def test_one_redis(models, tmp_path, kills, seed):
    with Server(tmp_path / "redis") as server:

        def restart(_):
            server.kill()
            server.start()

        endure(models, tmp_path, server.url, [restart], kills, seed)


@pytest.mark.parametrize(("kills", "seed"), [(4, 0), *LONG])
def test_a_cluster(models, tmp_path, kills, seed):
    with Cluster(tmp_path) as cluster:
        endure(models, tmp_path, cluster.url, [cluster.fail_over, cluster.migrate], kills, seed)


def endure(models, folder, redis_url, harms, kills, seed):
    rng, rows = np.random.default_rng(seed), SHARE * (kills + 1)
    faults = [("stuck", 1, 700, 900), ("bias", 0, rows // 2, 1200), ("missing", 2, 2000, rows // 3)]
    samples = {"rig": harmed(vibration(rows, seed + 1), faults), "gated": harmed(regimes(rows, seed + 1), faults)}
    options = "--models", models, "--redis", redis_url, "--data", folder / "data", "--retention", 2
    allowed, acknowledged, failed = [0], {}, threading.Event()

    def gateway(stream, columns, own):
        data, replies, at = samples[STREAMS[stream][0]][:, columns], [], 0
        names, ahead = [NAMES[column] for column in columns], int(own.choice([1, 4, 32]))
        with Gateway(Client(balancer.url), stream, names, patience=60, ahead=ahead) as sender:
            while at < rows and not failed.is_set():
                if at < allowed[0]:
                    replies += sender.send(data[at : (stop := min(at + int(own.integers(1, 60)), rows))], at)
                    at = stop
                else:
                    replies += sender.flush()
                acknowledged[stream, columns[0]] = replies[-1].stored if replies else 0
                time.sleep(0.01)
            return stream, replies + sender.flush()

    def kill_a_replica(_):
        replicas[at := rng.integers(2)].process.kill()
        replicas[at] = stack.enter_context(Service(*options))
        balancer.ports[at] = replicas[at].port

    def cut_a_connection(_):
        balancer.cut((pairs := balancer.open.copy())[rng.integers(len(pairs))])

    with ExitStack() as stack:
        replicas = [stack.enter_context(Service(*options)) for _ in range(2)]
        balancer = stack.enter_context(Balancer([replica.port for replica in replicas]))
        for stream, (model, _) in STREAMS.items():
            replicas[0].ok("PUT", f"streams/{stream}", {"model": model, "wait_seconds": 1000})
        pool, senders = stack.enter_context(ThreadPoolExecutor(16)), [(s, c) for s in STREAMS for c in STREAMS[s][1]]
        stack.callback(failed.set)
        gateways = [pool.submit(gateway, *sender, own) for sender, own in zip(senders, rng.spawn(16), strict=True)]
        for harm in rng.permutation(np.resize([kill_a_replica, cut_a_connection, *harms], kills)):
            allowed[0] += SHARE
            midway = 16 * (allowed[0] - SHARE * rng.uniform(0.4, 0.9))
            until(
                lambda midway=midway: sum(acknowledged.values()) > midway or [g.result() for g in gateways if g.done()]
            )
            harm(rng.choice(list(STREAMS)))
        allowed[0] = rows
        answered = [gateway.result() for gateway in gateways]

        filled = {}
        for model, data in samples.items():
            vsensor("fill", models / model, save(folder / "in.npz", data), "--out", folder / "out.csv")
            filled[model] = read_csv(folder / "out.csv")
        for number, (stream, (model, _)) in enumerate(STREAMS.items()):
            for channel in NAMES:
                series = replicas[number % 2].series(stream, channel)
                assert len(series["value"]) == rows - 2
                assert_equals_fill(series, filled[model], channel)
            table = until(lambda stream=stream: archived(folder / "data" / "archive" / stream, rows - 2))
            assert_array_equal(table["index"], range(rows - 2))
            assert_array_equal(np.array([table[f"{n}.measured"].to_numpy() for n in NAMES]).T, samples[model][:-2])
            assert table["a.health"].to_pylist() == filled[model]["a.health"][:-2]
        logs = [replicas[0].ok("GET", f"streams/{stream}/events") for stream in STREAMS]
        logs = [[(event["id"], event["index"], event["channel"], event["to"]) for event in log] for log in logs]
        assert len(logs[0]) > 3 and logs == logs[:2] * 6

    values = {model: {name: numbers(table[name]) for name in NAMES} for model, table in filled.items()}
    for stream, replies in answered:
        for reply in replies:
            for name, found in zip(reply.channels, reply.value.T, strict=True):
                assert_allclose(found, values[STREAMS[stream][0]][name][reply.first_row :][: len(found)], atol=3e-4)


def archived(folder, rows):
    files = sorted(folder.glob("*/rows/*.parquet"))
    return sum(pq.read_metadata(file).num_rows for file in files) >= rows and pq.read_table(files)
