"""`fill` in pieces, to each format, and from Python."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from harm import HARMS, harmed, health
from support import NAMES, vibration
from vsensor import offline
from vsensor.cli import commands
from vsensor.errors import VsensorError
from vsensor.models import bundle
from vsensor.recordings import read, source

DATA = vibration(13_000, seed=1).astype(float) + 1e-9  # Digits that float32 lacks.
DATA[5000:9000, 1] = np.nan
TIMES = pd.date_range("2024-05-31T14:00:00Z", periods=len(DATA), freq="10ms", name="time")
KEPT = np.r_[:4090, 4200 : len(DATA)]  # The stamps skip rows where one piece ends.


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(source, "PIECE_CELLS", 1)


def expected(models):
    samples = np.full_like(DATA, np.nan)
    samples[KEPT] = DATA[KEPT]
    return bundle.load(models / "rig")[1].run_record(samples)


@pytest.mark.parametrize("given", ["csv", "parquet"])
@pytest.mark.parametrize("wanted", ["csv", "parquet", "npz"])
def test_pieces_equal_the_whole_and_keep_stamps_digits_and_names(models, tmp_path, given, wanted):
    table = pd.DataFrame(DATA, TIMES, ["A", "b", "c [g]", "d"]).assign(**{"=A1": 1 / 3}).iloc[KEPT]
    getattr(table, f"to_{given}")(path := tmp_path / f"in.{given}")
    commands.fill(models / "rig", [path], out=(out := tmp_path / f"out.{wanted}"))
    if wanted == "npz":
        with np.load(out) as arrays:
            found = {"time": arrays["time"], "a": arrays["data"][:, 0], "b.estimate": arrays["estimate"][:, 1]}
            found |= {"b.health": arrays["health_names"][arrays["health"][:, 1]], "=A1": arrays["data"][:, 4]}
    else:
        found = pd.read_csv(out, converters={"a": float}) if wanted == "csv" else pd.read_parquet(out)
    assert (pd.to_datetime(found["time"], utc=True, format="ISO8601") == TIMES[KEPT]).all()
    assert_array_equal(found["a"], DATA[KEPT, 0])
    assert set(found["'=A1" if wanted == "csv" else "=A1"]) == {1 / 3}
    whole = expected(models)
    assert_allclose(found["b.estimate"], whole.cells["estimate"][KEPT, 1], atol=1e-4)
    assert list(found["b.health"]) == list(health(whole)[KEPT, 1])

    again = read(out)  # The estimates do not come back as measurements.
    assert (again.names, again.rate_hz) == ([*NAMES, "=A1"], 100)
    assert_array_equal(again.data[KEPT, :4], DATA[KEPT])


@given(rows=st.sampled_from([1, 2, 3, 4096, 4097, 4099, 9000]), harms=HARMS)
def test_an_array_of_any_length_gets_what_one_pass_gives(models, rows, harms):
    samples = harmed(np.float32(DATA), harms)[:rows]
    found, whole = offline.load(models / "rig").fill(samples), bundle.load(models / "rig")[1].run_record(samples)
    assert_array_equal(found.health, health(whole))
    assert_allclose(found.value, whole.value, atol=1e-4, rtol=1e-5)
    assert_allclose(found.sigma, whole.cells["sigma"], rtol=1e-4)


def test_a_dataframe_is_matched_by_name_and_placed_by_its_index(models):
    model, table = offline.load(str(models / "rig")), pd.DataFrame(DATA, TIMES, NAMES).iloc[KEPT]
    found = model.fill(table[NAMES[::-1]]).to_pandas()
    assert found.index.equals(table.index) and set(found["model"]) == {model.card.version}
    assert_allclose(found["b"], expected(models).value[KEPT, 1], atol=1e-4)
    assert set(model.fill(DATA[:50, :2], ["b", "a"], faulty=["a"]).health[:, 0]) == {"disabled"}
    assert model.fill(table[:50].reset_index(drop=True)).channels == NAMES
    for data, cause in (
        (table[::2], "at 50 Hz, but the model at 100 Hz"),
        (DATA.T, "shape must be"),
        (DATA[:0], "no samples"),
    ):
        with pytest.raises(VsensorError, match=cause):
            model.fill(data)
