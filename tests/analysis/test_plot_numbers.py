"""The numbers behind the plots and the risk metrics, against plain versions and scikit-learn."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss, roc_auc_score

from diverse_tf.analysis import calibration, instability, thresholds
from diverse_tf.analysis.risk_metrics import risk_metrics
from diverse_tf.analysis.score_ranges import score_ranges
from diverse_tf.data.files import spill
from diverse_tf.sets.rashomon_set import RashomonSet
from diverse_tf.sets.rules import Everyone
from diverse_tf.tasks import MultiLabel
from diverse_tf.tasks.classification import both_classes

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def set_of(reference, predictions, labels=None, **fields):
    candidates = pd.DataFrame({Everyone.column: [f"run {k}" for k in range(len(predictions))]})
    return RashomonSet(candidates, Everyone(), reference, predictions, labels, **fields)


def risky(rows=500, runs=9, shift=-1.0, decimals=12, threshold=0.3):
    """An overconfident model of two classes, and noisy copies of it."""
    rng = np.random.default_rng(0)
    logits = rng.normal(shift, 1.5, rows)
    labels = (rng.random(rows) < expit(0.7 * logits)).astype(int)
    risks = expit([logits, *(logits + rng.normal(0, 0.4, (runs, rows)))]).round(decimals)
    reference, *others = both_classes(risks).astype(np.float32)
    return set_of(reference, np.array(others), labels, threshold=threshold)


def plain_ranges(reference, retrained):
    lines = [
        [*np.percentile(scores, [2.5, 97.5]), np.abs(scores - score).mean()]
        for score, scores in zip(reference, retrained.T, strict=True)
    ]
    return np.array(lines)


def unpenalised(x, y):
    return LogisticRegression(C=1e12, tol=1e-10, max_iter=1000).fit(x, y)


@pytest.mark.parametrize("classes", [2, 4])
def test_ranges_follow_the_score_block_by_block(classes, monkeypatch):
    monkeypatch.setattr(spill, "IN_MEMORY_BYTES", 2000)
    all_models = softmax(np.random.default_rng(0).normal(size=(12, 101, classes)), axis=-1)
    reference, *others = all_models.astype(np.float32)
    runs = set_of(reference, spill.stacked([np.array(others)], (11, 101, classes), None))
    assert isinstance(runs.predictions, np.memmap)
    columns = np.ones(101, int) if classes == 2 else reference.argmax(axis=1)
    expected = plain_ranges(runs.samples["score"], all_models[1:, np.arange(101), columns])
    np.testing.assert_allclose(score_ranges(runs, runs.predictions), expected, atol=1e-6)


def test_each_of_several_labels_has_its_range():
    reference, *others = np.random.default_rng(0).random((6, 20, 3))
    runs = set_of(reference, np.array(others), task=MultiLabel(3))
    table = score_ranges(runs, runs.predictions)[["score_low_2", "score_high_2", "score_change_2"]]
    np.testing.assert_allclose(table, plain_ranges(reference[:, 2], runs.predictions[..., 2]))


@pytest.mark.parametrize(("threshold", "columns"), [(None, 2), (0.5, 3)])
def test_a_regression_has_its_mean_change_once(threshold, columns):
    reference, *others = np.random.default_rng(0).normal(size=(6, 20))
    runs = set_of(reference, np.array(others), threshold=threshold)
    expected = plain_ranges(reference, runs.predictions)[:, :columns]
    np.testing.assert_allclose(score_ranges(runs, runs.predictions), expected)


def test_ranges_hold_only_a_block_in_memory(monkeypatch):
    monkeypatch.setattr(spill, "IN_MEMORY_BYTES", 2**19)
    whole = risky(rows=20_000, runs=100)
    mapped = spill.stacked([whole.predictions], whole.predictions.shape, None)
    tracemalloc.start()
    score_ranges(whole, mapped)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < mapped.nbytes / 3


def test_the_dots_are_rows_from_the_lowest_score_to_the_highest():
    runs = risky()
    model, retrained = instability.retrained_scores(runs, most_points=90)
    rows = [runs.reference[:, 1].tolist().index(score) for score in model]
    assert retrained.shape == (9, 10)
    np.testing.assert_array_equal(retrained, runs.predictions[:, rows, 1])
    assert (model[0], model[-1]) == (runs.reference[:, 1].min(), runs.reference[:, 1].max())


def test_bands_average_their_rows():
    scores = np.array([0, 0.04, 0.52, 0.97, 1])
    means = instability.band_means(scores, pd.DataFrame({"low": [1, 3, 5, 7, 11]}))
    np.testing.assert_allclose(means[["score", "low"]], [[0.02, 2], [0.52, 5], [0.985, 9]])


def test_the_instability_index_counts_the_runs_across_the_threshold():
    runs = risky()
    changed = (runs.predictions[..., 1] > 0.3) != (runs.reference[:, 1] > 0.3)
    np.testing.assert_allclose(instability.instability_index(runs), changed.mean(axis=0))


@pytest.mark.parametrize("decimals", [12, 1])  # a forest's risks fall on the thresholds
def test_net_benefit_and_churn_are_those_of_a_loop_over_thresholds(decimals):
    runs = risky(decimals=decimals, threshold=0.333)
    grid = thresholds.threshold_grid(runs)
    curves = thresholds.decision_curves(runs, grid)
    churn = thresholds.churn_by_threshold(runs, grid)
    treating_all = thresholds.benefit_of_treating_all(runs.labels, grid)
    assert 0.333 in grid
    for place, threshold in enumerate(grid.tolist()):
        gains = np.where(runs.labels == 1, 1, -threshold / (1 - threshold))
        before = runs.reference[:, 1] > threshold
        after = runs.predictions[..., 1] > threshold
        assert curves.model[place] == pytest.approx(np.mean(before * gains))
        assert curves.retrained[:, place] == pytest.approx(np.mean(after * gains, axis=1))
        assert treating_all[place] == pytest.approx(gains.mean())
        assert churn[:, place] == pytest.approx(np.mean(before != after, axis=1))


def test_a_rare_outcome_gets_a_short_axis_that_still_has_the_threshold():
    assert thresholds.highest_risk(risky(shift=-7.5, threshold=0.01)) == 0.05
    assert thresholds.highest_risk(risky(shift=-7.5, threshold=0.3)) == 0.5


def test_a_calibration_curve_is_a_logistic_fit_of_a_restricted_cubic_spline():
    runs = risky()
    curves = calibration.calibration_curves(runs)
    for predictions, curve in (
        (runs.reference, curves.model),
        (runs.predictions[3], curves.retrained[3]),
    ):
        risks = predictions[:, 1].astype(float)
        a, b, c = np.percentile(logit(risks), [10, 50, 90])

        def basis(x, a=a, b=b, c=c):
            cubes = [np.clip(x - knot, 0, None) ** 3 for knot in (a, b, c)]
            bend = cubes[0] - cubes[1] * (c - a) / (c - b) + cubes[2] * (b - a) / (c - b)
            return np.column_stack([x, bend])

        fit = unpenalised(basis(logit(risks)), runs.labels)
        expected = fit.predict_proba(basis(logit(curves.x)))[:, 1]
        low, high = np.percentile(risks, [1, 99])
        expected[(curves.x < low) | (curves.x > high)] = np.nan
        np.testing.assert_allclose(curve, expected, atol=1e-3)


@pytest.mark.parametrize("decimals", [12, 1])
def test_risk_metrics_are_those_of_scikit_learn(decimals):
    runs = risky(decimals=decimals)

    def slope(labels, risks):
        floor = 0.005 if decimals == 1 else 0
        x = np.log(np.maximum(risks, floor) / np.maximum(1 - risks, floor))
        return unpenalised(x[:, None], labels).coef_.item()

    measured = risk_metrics(runs, is_forecast=True)
    measures = {"auc": roc_auc_score, "brier_score": brier_score_loss, "calibration_slope": slope}
    for name, measure in measures.items():
        own, *others = (
            measure(runs.labels, predictions[:, 1].astype(float))
            for predictions in (runs.reference, *runs.predictions)
        )
        assert measured[name] == pytest.approx(own, abs=1e-5)
        assert measured[f"{name}_range"] == pytest.approx(np.percentile(others, [2.5, 97.5]), 1e-4)
    assert risk_metrics(runs, is_forecast=False)["auc_range"] is None
    assert risk_metrics(risky(threshold=None), is_forecast=True) is None


@pytest.mark.parametrize(
    ("risks", "labels", "auc"),
    [
        ([0.1, 0.2, 0.8, 0.9], [0, 0, 1, 1], 1),
        ([0, 0, 1, 1], [0, 0, 1, 1], 1),
        ([0.4, 0.4, 0.4, 0.4], [0, 1, 0, 1], 0.5),
        ([0.1, 0.2, 0.8, 0.9], [0, 0, 0, 0], None),
    ],
)
def test_a_slope_that_no_fit_settles_is_not_given(risks, labels, auc):
    reference = both_classes(np.array(risks, np.float32))
    runs = set_of(reference, np.array([reference] * 3), np.array(labels), threshold=0.3)
    measured = risk_metrics(runs, is_forecast=True)
    assert measured["auc"] == auc
    assert measured["calibration_slope"] is measured["calibration_slope_range"] is None
    assert not np.isinf(calibration.calibration_curves(runs).model).any()
