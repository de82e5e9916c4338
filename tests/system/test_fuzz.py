"""Generated requests and frames. None may get a 500, or harm the service. `make endure` runs the long forms."""

import json
import random
import struct
import subprocess
import sys

import numpy as np
import pytest

from support import ENVIRONMENT, NAMES, Service, ask, frame, vibration
from vsensor.streams.frames import Frame
from vsensor.wire import binary

EDGES = [
    0,
    1,
    2,
    255,
    256,
    257,
    1023,
    1024,
    2**16,
    2**31 - 1,
    2**31,
    2**32 - 1,
    2**48,
    2**48 + 1,
    2**63 - 1,
    -1,
    -(2**63),
]
NUMBERS = [0.0, -0.0, 1e-45, 1e13, -1e13, 3.4e38, -3.4e38, 9.9e37, float("inf"), float("nan")]


@pytest.fixture
def target(models, tmp_path, capfd):
    with Service("--models", models, "--data", tmp_path, "--retention", 1) as service:
        yield service
        assert service.http.get("/readyz").is_success
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("examples", [10, pytest.param(500, marks=pytest.mark.long)])
def test_schemathesis_finds_nothing(target, tmp_path, examples):
    target.ok("PUT", "streams/rig", {"model": "six-dof"})
    # Without real names, nearly every request would end at a 404.
    names = '[parameters]\nstream = "rig"\nchannel = "dof4"\n"body.model" = "six-dof"\n'
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    # A logger drops a batch on a 4xx, so its write to a stream that is not created yet is told to try again.
    waits = '[[operations]]\ninclude-path = "/api/v2/write"\n'
    waits += 'checks.not_a_server_error.expected-statuses = ["2xx", "4xx", "503"]\n'
    for config, more in ((names, ["--exclude-method", "DELETE"]), ("", []))[: 1 + (examples > 10)]:
        (tmp_path / "schemathesis.toml").write_text(config + waits)
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{target.url}/openapi.json", "--checks", checks]
        command += ["--max-examples", str(examples), "--seed", "1", "--request-timeout", "10", *more]
        command += ["--phases", "examples,coverage,fuzzing" + ",stateful" * (examples > 10)]
        done = subprocess.run(
            command, cwd=tmp_path, env=ENVIRONMENT | {"no_proxy": "*"}, capture_output=True, text=True
        )
        print(done.stdout[-4000:], done.stderr[-1000:], sep="\n")
        assert done.returncode == 0 and "generated" in done.stdout


def damaged(rng, end):
    """A frame near the stream's end, with up to three changes that know its layout and one that does not."""
    columns = rng.sample(range(4), rng.randint(1, 4))
    values = np.float32([[rng.gauss() for _ in columns] for _ in range(rng.choice([1, 3, 40]))])
    index = max(end + rng.choice([0, 0, 0, -5, 300, -3000, 3000]), 0)
    data = bytearray(binary.encode_frame(Frame(tuple(NAMES[c] for c in columns), values, index)))
    for _ in range(rng.randint(0, 3)):
        form, at, pool = rng.choice(
            [("<I", rng.choice([4, 24, 28]), EDGES[:12]), ("<q", 8, EDGES), ("<d", 16, NUMBERS)]
            + [("<f", len(data) - 4 * rng.randint(1, values.size), NUMBERS)] * 3
        )
        struct.pack_into(form, data, at, rng.choice(pool))
    if rng.random() < 0.3:
        at = rng.randrange(len(data))
        data[at : at + rng.choice([0, 1, 1, 4, 1000])] = rng.randbytes(rng.choice([0, 1, 1, 4]))
    return bytes(data)


@pytest.mark.parametrize("count", [1500, pytest.param(200_000, marks=pytest.mark.long)])
def test_damaged_binary_frames_are_stored_or_refused(target, count):
    rng, codes = random.Random(1), set()
    for number in range(count // 100):
        target.ok("PUT", f"streams/s{number}", {"model": ("rig", "gated")[number % 2]})
        with target.socket(f"s{number}", max_size=None) as socket:
            end = 0
            for _ in range(100):
                socket.send(damaged(rng, end))
                if isinstance(reply := socket.recv(10), bytes):
                    end = (found := binary.decode_reply(reply)).stored
                    assert np.isfinite(found.value[found.source > 0]).all()
                codes.add(json.loads(reply)["error"]["code"] if isinstance(reply, str) else "stored")
            assert "internal" not in str(ask(socket, frame(vibration(5))))
        for path in ("latest", "events", "channels/a/series?max_points=10"):
            assert target.http.get(f"/v1/streams/s{number}/{path}").is_success
        target.ok("DELETE", f"streams/s{number}", purge="true")
    assert codes == {"stored", "bad_frame", "conflict", "future", "unknown_channel", "ambiguous", "clock_unset"}
