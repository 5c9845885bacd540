"""Quick effects, against the exact Shapley values."""

import numpy as np
import pytest
from scipy.special import expit

from diverse_tf.reasons.cells import Columns
from diverse_tf.reasons.effects import Effects, Scoring, effects_of
from diverse_tf.reasons.shared import Reasons

WIDTH = 7
SLOPES = np.array([2, -1.5, 1, 0.5, -0.3, 0.1, 0])
MODELS = {
    "linear": lambda x: x @ SLOPES,
    "logistic": lambda x: expit(x @ SLOPES),
    # A rare value of the fifth column moves a case most, as a capital gain does.
    "interacting": lambda x: expit(x @ SLOPES + x[:, 0] * x[:, 3] + 6 * (x[:, 4] > 1.7)),
    "stepped": lambda x: np.round(expit(np.round(x) @ SLOPES * (1 + (x[:, 2] > 0))), 1),
}


def effects(name, rows_each, cases=300):
    rng = np.random.default_rng(0)
    x, background = rng.normal(size=(cases, WIDTH)), rng.normal(size=(64, WIDTH))

    def predict(cells):
        return MODELS[name](cells[0])[None, :, None]

    scoring = Scoring(predict, predict, name != "linear")
    columns = Columns({str(k): [k] for k in range(WIDTH)})
    return effects_of(scoring, columns, [x], [background], np.zeros(cases, int), rows_each, 0)


@pytest.mark.parametrize("name", ["linear", "logistic"])
def test_a_model_that_is_a_sum_gets_exact_values_from_a_few_rows(name):
    exact, quick = effects(name, 2**13), effects(name, 64)
    assert not exact.errors.any() and quick.errors.max() < 1e-4
    np.testing.assert_allclose(quick.values, exact.values, atol=1e-4)


@pytest.mark.parametrize("name", ["interacting", "stepped"])
def test_no_reason_has_the_wrong_sign_and_the_largest_is_given(name):
    [exact], quick = effects(name, 2**13).values.swapaxes(0, 1), effects(name, 160)
    reasons = Reasons.of(quick, np.ones(len(exact)), 1)
    is_given = reasons.are_leading()
    assert (reasons.effects * exact > 0)[is_given].all() and not is_given[:, -1].any()
    assert is_given[np.arange(len(exact)), np.abs(exact).argmax(axis=1)].mean() >= 0.95
    assert np.mean(np.abs(reasons.effects - exact) > 3 * reasons.errors + 1e-9) < 0.02


def test_reasons_are_the_largest_on_each_side_and_stop_at_one_that_is_unclear():
    values = np.tile([9.0, 5, 4, 3, -6, -2, -1], (3, 1))
    errors = np.zeros(values.shape)
    errors[1, 1] = errors[2, 0] = 4
    is_given = Reasons.of(Effects(values[:, None], errors), np.ones(3), 1).are_leading()
    assert [np.flatnonzero(case).tolist() for case in is_given] == [
        [0, 1, 2, 4, 5, 6],
        [0, 4, 5, 6],
        [],
    ]
