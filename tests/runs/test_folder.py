import hashlib
import json
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest

import diverse_tf as dv
from diverse_tf.models.keras.engine.evaluation import Engine
from diverse_tf.runs import folder as runs
from diverse_tf.runs.folder import RunClaim
from tests.digits import TEST, TRAIN, small_audit

ROOT = Path(__file__).parents[2]
KILLED_MIDWAY = """
import os, signal, sys
from diverse_tf.search import checkpoint, cma_es
from tests.digits import small_audit, trained_mlp

checkpoint._SECONDS_BETWEEN_WRITES = 0
evaluate, calls = cma_es._evaluate, []

def dying(*args):
    calls.append(1)
    if len(calls) == 3:
        os.kill(os.getpid(), signal.SIGKILL)
    return evaluate(*args)

cma_es._evaluate = dying
small_audit(trained_mlp(), out=sys.argv[1])
"""


def contents(folder):
    return {path.name: hashlib.sha256(path.read_bytes()).digest() for path in folder.iterdir()}


@pytest.fixture
def copy(result, run_folder, tmp_path):
    return shutil.copytree(run_folder, tmp_path / "moved")


def test_a_moved_run_reloads_whole(result, copy):
    loaded = dv.load(copy)
    assert loaded.summary == result.summary == json.loads((copy / "summary.json").read_text())
    assert loaded.provenance == result.provenance
    pd.testing.assert_frame_equal(loaded.candidates, result.candidates)
    pd.testing.assert_frame_equal(loaded.samples, result.samples)
    pd.testing.assert_frame_equal(loaded.sensitivity(members=2), result.sensitivity(members=2))


def test_a_loaded_run_saves_again(result, copy, tmp_path):
    dv.load(copy).save(tmp_path / "again")
    shutil.rmtree(copy)
    exported = dv.load(tmp_path / "again").export(2)
    np.testing.assert_allclose(exported(TEST[0]), result.rashomon_set.probabilities[2], atol=1e-5)


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_same_result(mlp, result, tmp_path, monkeypatch):
    killed = subprocess.run([sys.executable, "-c", KILLED_MIDWAY, tmp_path], cwd=ROOT)
    assert killed.returncode == -signal.SIGKILL
    with pytest.raises(dv.DiverseError, match="unfinished"):
        dv.load(tmp_path)
    score, on_train = Engine.score, []

    def counting(self, rows, modulations, **options):
        on_train.append(len(modulations) * (len(rows) == len(TRAIN[1])))
        return score(self, rows, modulations, **options)

    monkeypatch.setattr(Engine, "score", counting)
    resumed = small_audit(mlp, out=tmp_path)
    assert sum(on_train) == 27 - 2 * 6
    pd.testing.assert_frame_equal(resumed.candidates, result.candidates, check_exact=True)
    pd.testing.assert_frame_equal(resumed.samples, result.samples, check_exact=True)


def test_another_run_is_refused_and_the_same_run_is_reused(mlp, result, copy):
    before = contents(copy)
    rescaled = keras.Sequential([keras.Input((64,)), keras.layers.Rescaling(2.0), mlp])
    with pytest.raises(dv.DiverseError, match=r"another run.*epsilon"):
        small_audit(mlp, epsilon=0.02, out=copy)
    with pytest.raises(dv.DiverseError, match=r"another run.*test"):
        small_audit(mlp, test=(TEST[0][:9], None), out=copy)
    with pytest.raises(dv.DiverseError, match=r"another run.*model"):
        small_audit(rescaled, out=copy)
    assert small_audit(mlp, out=copy).summary == result.summary
    assert contents(copy) == before


def test_a_users_own_file_is_not_overwritten(result, tmp_path):
    (tmp_path / "samples.csv").write_text("mine")
    with pytest.raises(dv.DiverseError, match="would overwrite"):
        result.save(tmp_path)
    assert (tmp_path / "samples.csv").read_text() == "mine"


def test_two_audits_cannot_share_a_folder(result, tmp_path):
    with (
        RunClaim(tmp_path, result.provenance).acquired(),
        pytest.raises(dv.DiverseError, match="now"),
    ):
        result.save(tmp_path)


@pytest.mark.parametrize(
    "name", ["run.json", "summary.json", "set.npz", "probabilities.npy", "reference.keras"]
)
def test_a_truncated_file_is_named(copy, name):
    (copy / name).write_bytes((copy / name).read_bytes()[:200])
    with pytest.raises(dv.DiverseError, match=name):
        dv.load(copy).export(0)


def test_a_newer_format_asks_for_an_upgrade(copy):
    (copy / "run.json").write_text(json.dumps({"format": runs.FORMAT + 1}))
    with pytest.raises(dv.DiverseError, match="Upgrade"):
        dv.load(copy)


def test_the_format_holds_modulations_that_no_z_gives(mlp, copy):
    run = runs.read_run(copy)
    direct = np.zeros((len(run.rashomon_set), 2, 24 + 16), np.float32)
    runs.write_run(copy, replace(run, member_arrays=run.member_arrays | {"modulations": direct}))
    from_bias_alone = keras.ops.softmax(mlp.get_weights()[-1])
    np.testing.assert_allclose(dv.load(copy).export(0)(TEST[0])[5], from_bias_alone, atol=1e-6)


def test_repeating_a_call_writes_again_what_was_deleted_and_nothing_else(mlp, copy):
    before = contents(copy)
    (copy / "report.html").unlink(), (copy / "samples.csv").unlink()
    (copy / "candidates.csv").write_text("edited")
    small_audit(mlp, out=copy)
    assert {name for name, held in contents(copy).items() if held != before[name]} == {
        "candidates.csv"
    }


def test_a_summary_or_rows_that_are_missing_are_named(copy, monkeypatch):
    (copy / "test_rows.npz").unlink()
    with pytest.raises(dv.DiverseError, match=r"test_rows\.npz is missing"):
        dv.load(copy).flip([0])
    monkeypatch.setattr("diverse_tf.data.splits._STORED_BYTES", 1000)
    with pytest.raises(dv.DiverseError, match="too large"):
        dv.load(copy).flip([0])
    (copy / "summary.json").write_text("{}")
    with pytest.raises(dv.DiverseError, match=r"summary\.json is damaged"):
        dv.load(copy)


@pytest.mark.parametrize(
    "name", ["x" * 300, "new/" + "x" * 300, "a\0b"], ids=["long", "nested", "nul"]
)
def test_a_path_that_cannot_exist_is_refused(mlp, result, tmp_path, name):
    for use in (result.save, result.report, dv.load, lambda out: small_audit(mlp, out=out)):
        with pytest.raises(dv.DiverseError, match=r"Cannot|not a run folder"):
            use(tmp_path / name)
