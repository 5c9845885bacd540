import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import rel_entr, softmax
from scipy.stats import entropy

import diverse_tf as dv
from diverse_tf.sets.rules import Rule


@st.composite
def pools(draw):
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    members, classes = draw(st.integers(1, 30)), draw(st.integers(2, 15))
    spread = draw(st.sampled_from([0.01, 0.3, 3, 300]))
    logits = rng.normal(0, 2, (4, classes)) + rng.normal(0, spread, (members, 4, classes))
    return softmax(logits, axis=2)


def blahut_arimoto_bounds(p, steps):
    weights = np.full(len(p), 1 / len(p))
    for _ in range(steps):
        divergence = rel_entr(p, weights @ p + 1e-300).sum(axis=1)
        bounds = weights @ divergence / np.log(2), divergence.max() / np.log(2)
        weights = softmax(np.log(weights + 1e-300) + divergence)
    return bounds


@given(pools())
def test_capacity_lies_within_blahut_arimotos_bounds(probs):
    lower, upper = blahut_arimoto_bounds(probs[:, 0], 300)
    assert lower - 1e-4 <= dv.metrics.rashomon_capacity(probs)[0] <= upper + 1e-9


def test_capacity_of_close_members_is_not_underestimated():
    probs = softmax(np.random.default_rng(0).normal(0, 0.15, (60, 1, 10)), axis=2)
    lower, upper = blahut_arimoto_bounds(probs[:, 0], 10_000)
    assert upper - lower < 1e-5
    assert dv.metrics.rashomon_capacity(probs)[0] == pytest.approx(upper, abs=1e-4)


@pytest.mark.parametrize(
    ("channel", "bits"),
    [
        ([[0.9, 0.1], [0.1, 0.9]], 1 - entropy([0.9, 0.1], base=2)),
        ([[0.7, 0.3, 0], [0, 0.3, 0.7]], 0.7),
        ([[1, 0], [0.5, 0.5]], np.log2(1.25)),
        (np.eye(20), np.log2(20)),
        ([[0.2, 0.8]] * 3, 0),
    ],
)
def test_capacity_of_textbook_channels(channel, bits):
    assert dv.metrics.rashomon_capacity(np.array(channel)[:, None]) == pytest.approx(bits, abs=1e-4)


@given(pools())
def test_metrics_ignore_order_and_repeats_and_grow_with_the_set(probs):
    def measure(members):
        reference = probs[0]
        return np.hstack(
            [
                dv.metrics.discrepancy(members, reference),
                dv.metrics.ambiguity(members, reference),
                dv.metrics.viable_prediction_range(members, reference.argmax(axis=1)),
                dv.metrics.rashomon_capacity(members),
            ]
        )

    whole = measure(probs)
    assert whole[0] <= whole[1]
    np.testing.assert_allclose(measure(np.concatenate([probs[::-1], probs[:2]])), whole, atol=1e-4)
    assert (measure(probs[::2]) <= whole + 1e-4).all()


def test_a_set_worked_out_by_hand():
    of_class_1 = np.array([[0.6, 0.2, 0.9], [0.8, 0.1, 0.8], [0.3, 0.3, 0.4], [0.4, 0.2, 0.7]])
    *members, reference = np.stack([1 - of_class_1, of_class_1], axis=2)
    table = pd.DataFrame({"val_loss": [0.75, np.nan, 0.4, 0.76, 0.5]})
    found = dv.RashomonSet(table, Rule(0.5, 0.25), reference, np.array(members), np.zeros(3, int))
    assert found.members.tolist() == [0, 2, 4]
    expected = {"rashomon_ratio": 0.6, "ambiguity": 2 / 3, "discrepancy": 1 / 3, "vpr": 0.4}
    assert {name: found.metrics()[name] for name in expected} == pytest.approx(expected)
    assert dv.metrics.rashomon_ratio(table["val_loss"], 0.5, 0.25) == 0.6
    assert found.samples["disagreement"].tolist() == pytest.approx([2 / 3, 0, 1 / 3])
    assert found.samples["flipping_member"].tolist() == [1, pd.NA, 2]
    assert found.samples["flipped_to"].tolist() == [1, pd.NA, 0]


@pytest.mark.parametrize(
    ("probs", "reference", "cause"),
    [
        ([[0.5, 0.5]], [0], "members, rows, classes"),
        ([[[2.0, -1.0]]], [0], "softmax"),
        ([[[np.nan, 1.0]]], [0], "NaN"),
        ([[[0.5, 0.5]]], [0, 1], "2 rows"),
        ([[[0.5, 0.5]]], [2], "out of range"),
    ],
)
def test_bad_input(probs, reference, cause):
    with pytest.raises(dv.DiverseError, match=cause):
        dv.metrics.ambiguity(probs, reference)
