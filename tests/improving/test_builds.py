from itertools import combinations

import numpy as np
import pytest
from scipy.special import expit

from diverse_tf.data.splits import Split
from diverse_tf.improving.builds import Averaged, Churn
from diverse_tf.improving.mixtures import with_mixtures
from diverse_tf.tasks import Classification
from diverse_tf.tasks.classification import both_classes


def runs(rng, count, rows):
    """Each has noise on every row, and a shift that all its rows share."""
    logits = rng.normal(0, 2, rows) + rng.normal(0, 0.3, (count, rows))
    return logits + rng.normal(0, 0.15, (count, 1))


def churn(logits, size, rng):
    averaged = Averaged.of(Classification(2), both_classes(expit(logits)), True)
    return Churn.among(averaged.differing(size, False, rng), len(logits) // (2 * size))


def test_it_is_the_mean_over_all_pairs_of_builds_that_share_no_run():
    logits = runs(rng := np.random.default_rng(0), 6, 4000)
    builds = {own: logits[[*own]].mean(axis=0) > 0 for own in combinations(range(6), 2)}
    pairs = [(a, b) for a, b in combinations(builds, 2) if not {*a} & {*b}]
    naive = np.mean([builds[a] != builds[b] for a, b in pairs])
    assert churn(logits, 2, rng).by_row.mean() == pytest.approx(naive, rel=0.06)


def test_its_interval_covers_the_churn_of_fresh_builds_on_fresh_rows():
    rng = np.random.default_rng(1)
    fresh = (runs(rng, 16, 2000).reshape(2, 8, -1).mean(axis=1) > 0 for _ in range(400))
    truth, covered = np.mean([np.mean(a != b) for a, b in fresh]), 0
    for _ in range(40):
        line = churn(logits := runs(rng, 16, 1500), 1, rng).to(churn(logits, 8, rng)).paired
        covered += line.after_low <= truth <= line.after_high
        assert line.change_high < 0
    assert covered >= 36


def test_mixtures_keep_the_rows_and_make_up_no_value_of_a_column():
    rng = np.random.default_rng(0)
    inputs = rng.integers(5, size=(30, 4)) + np.arange(0, 40, 10), np.array([*"abc"] * 10, object)
    for given, mixed in zip(inputs, with_mixtures(Split(inputs, None), 200, rng), strict=True):
        assert len(mixed) == 230 and (mixed[:30] == given).all()
        assert all(
            {*a} <= {*b} for a, b in zip(*(np.atleast_2d(k.T) for k in (mixed, given)), strict=True)
        )
    assert len(np.unique(with_mixtures(Split(inputs, None), 200, rng)[0], axis=0)) > 60
