"""The paths for what does not fit in memory give the results of the ordinary ones."""

import resource
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest

import diverse_tf as dv
from diverse_tf.data import row_views
from diverse_tf.data.files import spill
from diverse_tf.search import cma_es
from tests.cli.test_commands import FLAGS, diverse
from tests.digits import TEST, TRAIN, small_audit


@pytest.fixture
def little_memory(monkeypatch):
    monkeypatch.setattr(spill, "IN_MEMORY_BYTES", 30_000)
    monkeypatch.setattr(row_views, "LARGEST_COPY_BYTES", 1000)


@contextmanager
def files_up_to(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_probabilities_on_disk_give_the_same_results(mlp, result, little_memory):
    spilled = small_audit(mlp)
    assert isinstance(spilled.rashomon_set.probabilities, np.memmap)
    pd.testing.assert_frame_equal(spilled.samples, result.samples, atol=1e-4)
    pd.testing.assert_frame_equal(spilled.by_epsilon, result.by_epsilon)
    for part in (lambda r: r.rashomon_set.within(0.01), lambda r: r.on_validation()):
        np.testing.assert_array_equal(part(spilled).probabilities, part(result).probabilities)


def test_a_users_edits_to_a_mapped_array_survive(tmp_path, little_memory):
    np.save(tmp_path / "p.npy", np.full((9, 2000, 2), 0.5))
    probs = np.load(tmp_path / "p.npy", mmap_mode="c")
    probs[0, 0] = 0, 1
    assert dv.metrics.ambiguity(probs, np.zeros(2000, int)) == 1 / 2000
    assert probs[0, 0, 1] == 1


@pytest.mark.filterwarnings("ignore:There is no validation split")
@pytest.mark.usefixtures("undrawn")
def test_mapped_rows_are_scaled_and_held_out_without_a_copy(mlp, tmp_path, monkeypatch):
    expected = small_audit(mlp, val=None)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(row_views, "LARGEST_COPY_BYTES", 1000)
    mlp.save("model.keras")
    for name, (x, y) in {"train": TRAIN, "test": TEST}.items():
        np.save(f"x_{name}.npy", (16 * x).astype("uint8")[..., None])
        np.save(f"y_{name}.npy", y)
    copied, copy = [], row_views.RowView.__array__
    monkeypatch.setattr(
        row_views.RowView, "__array__", lambda v, *a, **k: copied.append(len(v)) or copy(v)
    )
    monkeypatch.setattr("diverse_tf.steps.search._STORED_TRAIN_ROWS", 10)
    done = diverse("audit", "model.keras", ".", "--divide-by", 16, "--out", "run", *FLAGS)
    assert done.exit_code == 0, done.output
    pd.testing.assert_frame_equal(dv.load("run").candidates, expected.candidates)
    assert 0.9 * len(TRAIN[1]) not in copied and len(TRAIN[1]) not in copied


@pytest.mark.parametrize("spills", [False, True])
@pytest.mark.usefixtures("undrawn")
def test_a_full_disk_leaves_a_run_that_resumes(mlp, result, tmp_path, monkeypatch, spills):
    if spills:
        monkeypatch.setattr(spill, "IN_MEMORY_BYTES", 30_000)
    size = result.rashomon_set.probabilities.nbytes - 1
    with pytest.raises(dv.DiverseError, match="Cannot write"), files_up_to(size):
        small_audit(mlp, out=tmp_path)
    assert not list(tmp_path.glob(".partial*"))
    monkeypatch.delattr(cma_es, "_evaluate")  # the search is not repeated
    resumed = small_audit(mlp, out=tmp_path)
    pd.testing.assert_frame_equal(resumed.candidates, result.candidates)
