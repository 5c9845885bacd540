"""The gap between two groups' mean scores is split among the columns."""

from itertools import permutations

import numpy as np
import pytest

from diverse_tf.reasons.cells import Columns
from diverse_tf.reasons.gaps import gap_by_column, spread_sample

COLUMNS = Columns({name: [column] for column, name in enumerate("abcd")})


def score(cells):
    a, b, c, _ = cells[0].T
    return np.tanh(a * b) + a * c * (b > 0) + c


def test_the_split_is_the_mean_over_every_order_within_its_error():
    rng = np.random.default_rng(0)
    starts, ends = rng.normal(0, 1, (300, 4)), rng.normal([1, 0.5, -0.3, 2], 1, (300, 4))
    expected = np.zeros(4)
    for order in permutations(range(4)):
        rows = starts.copy()
        for column in order:
            before = score([rows]).mean()
            rows[:, column] = ends[:, column]
            expected[column] += (score([rows]).mean() - before) / 24
    effects, errors = gap_by_column(score, COLUMNS, [starts], [ends], rng)
    assert effects.sum() == pytest.approx(score([ends]).mean() - score([starts]).mean())
    assert (abs(effects - expected) <= np.minimum(errors, 0.03)).all()
    assert effects[3] == 0


def test_a_spread_sample_has_nearly_the_mean_of_all():
    rng = np.random.default_rng(0)
    scores = rng.beta(0.5, 3, 5000)
    assert scores[spread_sample(scores, 64, rng)].mean() == pytest.approx(scores.mean(), rel=0.01)
    assert sorted(spread_sample(scores[:3], 6, rng)) == [0, 0, 1, 1, 2, 2]
