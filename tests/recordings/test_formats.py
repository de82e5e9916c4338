"""Real files of each format, and what becomes of them when they are cut short."""

import json

import numpy as np
import pytest

from support import SHARED, needs_shared
from vsensor.cli import commands
from vsensor.errors import VsensorError
from vsensor.recordings import read

FORMATS = SHARED / "formats"
EXPECTED = json.loads((FORMATS / "EXPECTED.json").read_text()) if FORMATS.is_dir() else {}
pytestmark = needs_shared


@pytest.mark.parametrize("name", EXPECTED)
def test_inspect_agrees_with_what_is_known_of_the_file(name, capsys):
    commands.inspect([FORMATS / name], json=True)
    found, expected = json.loads(capsys.readouterr().out), EXPECTED[name]
    channels = {channel["name"]: channel for channel in found["channels"]}
    assert list(channels) == expected["channels"]
    # One step is written as 0.000977 s, for which the notes accept 1024 Hz.
    assert found["rate_hz"] == pytest.approx(expected["rate_hz"], rel=expected.get("rate_tolerance", 5e-4))
    assert found["samples"] == expected["samples"]
    assert sum(channel["missing"] for channel in channels.values()) == expected["missing"]
    for channel, values in expected["first_values"].items():
        np.testing.assert_allclose(np.array(channels[channel]["first"], float), np.array(values, float), rtol=1e-6)
    assert set(expected.get("other_columns", [])) <= {column["name"] for column in found["left_out"]}


@pytest.mark.parametrize("name", [name for name in EXPECTED if EXPECTED[name]["samples"] < 60_000])
def test_a_file_that_is_cut_short_gives_its_own_samples_or_is_refused(name, tmp_path):
    whole, content = read(FORMATS / name), (FORMATS / name).read_bytes()
    (path := tmp_path / name.partition("/")[2]).write_bytes(content[: len(content) * 2 // 3 + 1])
    try:
        cut = read(path)
    except VsensorError as error:
        assert "cut short" in str(error) or "not a whole" in str(error) or "no samples" in str(error)
        return
    found = cut.data[:-1]  # Nothing shows whether a text file's last number is whole.
    expected = whole.only(cut.names).data[: len(found)]
    assert np.array_equal(found[~np.isnan(found)], expected[~np.isnan(found)])
    assert np.count_nonzero(~np.isnan(cut.data)) < np.count_nonzero(~np.isnan(whole.data))
