"""The compiled code: when it is loaded, where it is kept, and what its entry points take."""

import shutil
import subprocess
import sys

import numba
import numpy as np
import pytest

from support import ENVIRONMENT, ROOT, save, vibration
from vsensor.engine.state import State
from vsensor.models import bundle

LOAD = "import vsensor.settings, vsensor; vsensor.load(vsensor.settings.SHIPPED_MODELS / 'beam')"
# It ends at the notice, and so spares the test the wait.
LOAD_UNTIL_NOTICE = (
    f"import logging, os; logging.Logger.handle = lambda _, r: (print(r.getMessage(), flush=True), os._exit(0)); {LOAD}"
)
ADD = "from vsensor.engine import fir; import numpy; fir.add_scaled(t := numpy.ones(1), 2.0, numpy.ones(1)); print(t)"


def python(code, *words, **variables):
    command = [sys.executable, "-c", code, *map(str, words)]
    return subprocess.run(command, env=ENVIRONMENT | variables, capture_output=True, text=True, check=True)


def test_it_compiles_once_and_says_so(tmp_path):
    assert "This happens once" in python(LOAD_UNTIL_NOTICE, NUMBA_CACHE_DIR=str(tmp_path)).stdout
    assert python(LOAD_UNTIL_NOTICE).stdout == ""


def test_nothing_is_written_beside_the_source_and_a_change_of_any_file_compiles_anew(tmp_path):
    shutil.copytree(ROOT / "service", install := tmp_path / "install", ignore=shutil.ignore_patterns("__pycache__"))
    files = set(install.rglob("*"))
    for change in ("", "", "# A constant here is compiled into the other files.\n"):
        with (install / "vsensor" / "engine" / "quality.py").open("a") as other_file:
            other_file.write(change)
        python(ADD, PYTHONPATH=str(install), NUMBA_CACHE_DIR=str(tmp_path), PYTHONDONTWRITEBYTECODE="1")
    assert set(install.rglob("*")) == files
    assert len(list(tmp_path.glob("engine-*/*/fir.add_scaled*.nbc"))) == 2


def test_it_runs_with_nowhere_to_keep_the_code():
    assert python(ADD, NUMBA_CACHE_DIR="/dev/null/cache").stdout == "[3.]\n"
    assert "set NUMBA_CACHE_DIR" in python(LOAD_UNTIL_NOTICE, NUMBA_CACHE_DIR="/dev/null/cache").stdout


@pytest.mark.parametrize("words", ["--help", "train --help", "serve --help", "inspect FILE"])
def test_help_and_inspect_do_not_import_numba(tmp_path, words):
    words = words.replace("FILE", str(save(tmp_path / "r.npz", vibration(10)))).split()
    code = "import sys; from vsensor.cli import main; main(); print('numba' in sys.modules)"
    assert python(code, *words).stdout.endswith("False\n")


def test_every_model_gives_the_entry_points_the_same_types(models):
    """They look at the types only once."""
    types = set()
    for folder in models.iterdir():
        engine = bundle.load(folder)[1]
        state = State.from_bytes(engine.card, bytes(engine.start()))
        one_failed = engine.bank.references & (np.arange(len(engine.card.names)) > 0)
        for references in (engine.bank.references, one_failed, one_failed & False):
            types.add(numba.typeof((engine.parameters, state.stored, state.scratch, engine.bank[references.tobytes()])))
    assert len(types) == 1


def test_a_state_or_rows_of_another_model_are_refused(models):
    rig, beam = (bundle.load(models / name)[1] for name in ("rig", "beam"))
    with pytest.raises(ValueError, match="layout"):
        State.from_bytes(rig.card, bytes(beam.start()))
    with pytest.raises(ValueError, match="has 4 channels"):
        rig.step(rig.start(), np.zeros((10, 7)))
