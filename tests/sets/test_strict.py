"""The guard on expected accuracy, which a review has by default."""

import inspect

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression

import diverse_tf as dv
from diverse_tf.sets.calibration import calibrated
from diverse_tf.sets.guards import Guard
from diverse_tf.sets.rules import Rule, admitted
from diverse_tf.tasks.classification import Classification, both_classes
from tests import loans, made

RNG = np.random.default_rng(0)


def test_two_classes_are_calibrated_as_by_a_logistic_regression():
    logits = RNG.normal(0, 2, 3000)
    y = (logits + RNG.logistic(size=3000) > 0) * 1
    skewed = 2 * logits + 1  # overconfident, and trained with class weights
    expected = LogisticRegression(C=1e6).fit(skewed[:, None], y).predict_proba(skewed[:, None])
    found = calibrated(Classification(2), both_classes(expit(skewed)), y)
    np.testing.assert_allclose(found, expected, atol=2e-3)


def test_more_classes_get_back_their_temperature():
    logits = RNG.normal(0, 2, (5000, 4))
    y = np.argmax(logits + RNG.gumbel(size=logits.shape), axis=1)
    found = calibrated(Classification(4), softmax(3 * logits, axis=1), y)
    np.testing.assert_allclose(found, softmax(logits, axis=1), atol=0.03)


def test_members_lose_at_most_a_tenth_of_a_point_and_without_the_guard_more(lender):
    x, y = loans.arrays("val")
    scores = made.outputs(lender, x)
    logits = np.log(scores / (1 - scores))[:, None]
    chances = LogisticRegression(C=1e6).fit(logits, y).predict_proba(logits)

    def falls(guards):
        result = loans.loan_audit(lender, method="rays", guards=guards, rank_features=False)
        decisions = result.on_validation().probabilities.argmax(axis=2)
        assert len(decisions) and result.summary["ambiguity"] > 0
        own = chances[np.arange(len(y)), (scores > 0.5) * 1].mean()
        return own - chances[np.arange(len(y)), decisions].mean(axis=1)

    assert falls("strict").max() == pytest.approx(0.001, abs=1.5e-4)
    assert falls("auto").max() > 0.003


def test_a_retraining_is_held_to_every_guard_but_that_one():
    rule = Rule(
        0.5, 0.01, guards=(Guard("accuracy", 0.8, 0.01), Guard("expected_accuracy", 0.8, 0.001))
    )
    table = {"val_loss": 0.5, "val_accuracy": [0.8, 0.8, 0.7], "val_expected_accuracy": 0.79}
    table = pd.DataFrame(table).assign(is_retraining=[False, True, True])
    assert admitted(rule, table).tolist() == [False, True, False]
    assert inspect.signature(dv.review).parameters["guards"].default == "strict"
