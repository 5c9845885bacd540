from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import binomtest, t

import diverse_tf as dv
from diverse_tf.analysis.intervals import intervals
from diverse_tf.sets.rules import Everyone
from diverse_tf.tasks.classification import both_classes


def drawn(seed, members=40, rows=300):
    """Each member shifts the logits by a draw of its own, as a search's do."""
    rng = np.random.default_rng(seed)
    logits, features = rng.normal(0, 2, rows), rng.normal(size=(3, rows))
    shifted = logits + 0.2 * rng.normal(size=(members, 3)) @ features
    reference, predictions = both_classes(expit(logits)), both_classes(expit(shifted))
    return dv.RashomonSet(
        pd.DataFrame({"model": range(members)}), Everyone(), reference, predictions
    )


def test_chosen_models_have_only_the_rows_to_doubt():
    found = drawn(0)
    facts, contested = intervals(found, False), (found.samples["disagreement"] > 0).sum()
    expected = binomtest(contested, 300).proportion_ci(method="wilson")
    assert facts["ambiguity_interval"] == pytest.approx([*expected])
    assert facts["levelled_off"] is facts["prediction_range_interval"] is None


def test_drawn_members_add_the_jackknife_of_the_figures_solved_anew():
    found = drawn(1)
    without = pd.DataFrame(
        replace(
            found, candidates=found.candidates[kept], predictions=found.predictions[kept]
        ).metrics()
        for kept in np.arange(40) // 4 != np.arange(10)[:, None]
    )
    rows, both, figures = intervals(found, False), intervals(found, True), found.metrics()
    for name in found.task.metrics:
        alone, whole = (facts[f"{name}_interval"][1] - figures[name] for facts in (rows, both))
        expected = 2.262 * 3 * without[name].std(ddof=0)
        assert np.sqrt(whole**2 - alone**2) == pytest.approx(
            expected, rel=0.15 if "capacity" in name else 1e-4
        )


def test_they_cover_the_mean_of_other_draws():
    sets = [drawn(seed, 20, 150) for seed in range(30)]
    facts, means = (
        [intervals(s, True) for s in sets],
        pd.DataFrame(s.metrics() for s in sets).mean(),
    )
    for name in sets[0].task.metrics:
        low, high = np.transpose([own[f"{name}_interval"] for own in facts])
        assert np.sum((low <= means[name]) & (means[name] <= high)) >= 26, name


def test_a_search_has_levelled_off_once_its_later_members_add_nothing():
    found = drawn(2, 20)
    growth = found.growth()["ambiguity"]
    facts = intervals(found, True)
    assert facts["late_share"] == pytest.approx(1 - growth[9] / growth[19])
    assert facts["late_share"] > 0.05 and facts["levelled_off"] is False
    repeated = replace(found, predictions=np.tile(found.predictions[:10], (2, 1, 1)))
    assert intervals(repeated, True)["levelled_off"] is True
    assert intervals(drawn(0, 1), True)["levelled_off"] is False


@pytest.mark.parametrize("members", [2, 3, 10])
def test_the_jackknife_takes_the_t_value_of_its_own_number_of_blocks(members):
    found = drawn(0, members)
    flips = found.predictions.argmax(axis=2) != found.reference.argmax(axis=1)
    without = [np.delete(flips, k, axis=0).any(axis=0).mean() for k in range(members)]
    value, of_rows = flips.any(axis=0).mean(), intervals(found, False)["ambiguity_interval"][1]
    of_members = t.ppf(0.975, members - 1) * np.sqrt((members - 1) * np.var(without))
    expected = value + np.hypot(of_rows - value, of_members)
    assert intervals(found, True)["ambiguity_interval"][1] == pytest.approx(expected)
