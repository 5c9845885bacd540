"""Copies across splits are told from rows that are equal by nature."""

import numpy as np
import pandas as pd
import pytest

from diverse_tf.data.checks.overlap import note_shared_rows
from diverse_tf.data.splits import Split
from diverse_tf.errors import noted, noting

ROWS = 4000
pytestmark = pytest.mark.filterwarnings("ignore::diverse_tf.DiverseWarning")


def tables(rng):
    coded = rng.integers(4, size=(ROWS, 6))
    inactive = rng.normal(size=(ROWS, 5)) * (rng.random((ROWS, 1)) < 0.6)
    return {
        "measured": rng.normal(size=(ROWS, 3)),
        "wide and sparse": rng.integers(9, size=(ROWS, 500)) * (rng.random((ROWS, 500)) < 0.02),
        "text": np.array([f"sentence {number}" for number in range(ROWS)], object),
        "with a default row": inactive,
        "coded": coded,
        "one-hot": pd.get_dummies(pd.DataFrame(coded).astype(str)).to_numpy(float),
        "by shop": rng.normal(size=(200, 5))[rng.integers(200, size=ROWS)],
    }


def is_flagged(x, y, rows):
    train, test = np.array_split(np.random.default_rng(0).permutation(rows), [2 * len(rows) // 3])
    with noting():
        note_shared_rows(
            {"train": Split((x[train],), y[train]), "test": Split((x[test],), y[test])}
        )
        return [caveat.code for caveat in noted()] == ["shared_rows"]


@pytest.mark.parametrize("kind", tables(np.random.default_rng(0)))
def test_rows_that_are_equal_by_nature_are_no_leak(kind):
    x = tables(rng := np.random.default_rng(0))[kind]
    assert not is_flagged(x, (rng.random(ROWS) < 0.05) * 1, np.arange(ROWS))
    if kind in ("coded", "one-hot", "with a default row"):  # even if the label follows from them
        assert not is_flagged(x, (x[:, 0] > 0) * 1, np.arange(ROWS))


@pytest.mark.parametrize("times", [2, 40])
@pytest.mark.parametrize("kind", ["measured", "wide and sparse", "text"])
def test_a_class_that_was_oversampled_ahead_of_the_split_is_one(kind, times):
    x = tables(rng := np.random.default_rng(0))[kind]
    y = (rng.random(ROWS) < 0.02) * 1
    assert is_flagged(x, y, np.append(np.arange(ROWS), np.flatnonzero(y).repeat(times)))
