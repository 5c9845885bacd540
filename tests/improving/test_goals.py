import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from diverse_tf.improving.goals import GOALS, Cases


def drawn(seed, rows, groups=2):
    rng = np.random.default_rng(seed)
    truth, previous, before = rng.integers(2, size=(3, rows))
    return Cases(rows, True, truth, previous, rng.integers(groups, size=rows)), before, rng


@given(seed=st.integers(0, 2**32), groups=st.integers(1, 7))
def test_each_goal_is_what_pandas_finds_over_the_large_groups(seed, groups):
    cases, decisions, _ = drawn(seed, 380, groups)

    def rates(values, among=slice(None)):
        own = pd.Series(values[among]).groupby(cases.groups[among]).agg(["mean", "size"])
        return own["mean"][own["size"] >= 30]

    def gap(among=slice(None)):
        return np.ptp(own) if len(own := rates(decisions, among)) > 1 else np.nan

    errors = rates(decisions != cases.truth)
    expected = {
        "selection_gap": gap(),
        "tpr_gap": gap(cases.truth == 1),
        "fpr_gap": gap(cases.truth == 0),
        "equalized_odds": np.maximum(gap(cases.truth == 1), gap(cases.truth == 0)),
        "worst_group_error": errors.max() if len(errors) > 1 else np.nan,
        "churn": np.mean(decisions != cases.previous),
        "negative_flips": np.mean((cases.previous == cases.truth) & (decisions != cases.truth)),
        "stability": np.nan,  # which is no figure of one model
    }
    found = {k: own.value(decisions) if (own := f.on(cases)) else np.nan for k, f in GOALS.items()}
    assert found == pytest.approx(expected, nan_ok=True)


def test_the_intervals_are_those_of_the_normal_approximation_on_many_rows():
    cases, before, rng = drawn(0, 20_000)
    before = np.where(cases.groups, before, before & rng.integers(2, size=cases.rows))
    after = before | ((cases.groups == 0) & (rng.random(cases.rows) < 0.1))
    pair = GOALS["selection_gap"].on(cases).paired(before, after, 0)

    def half(values):
        return 1.96 * np.sqrt((pd.Series(values).groupby(cases.groups).sem() ** 2).sum())

    assert pair.before_high - pair.before == pytest.approx(half(before), rel=0.1)
    assert pair.change - pair.change_low == pytest.approx(half(after - before), rel=0.1)


def test_the_interval_of_a_gap_among_equal_groups_reaches_zero():
    pairs = [
        GOALS["selection_gap"].on(cases).paired(before, before, 0)
        for cases, before, _ in (drawn(seed, 1200, 6) for seed in range(40))
    ]
    assert sum(pair.before_low == 0 < pair.before for pair in pairs) >= 35


def test_the_gain_threshold_counts_models_that_change_the_same_rows_as_one_comparison():
    cases, before, rng = drawn(0, 5000)
    rates, others = GOALS["churn"].on(cases), before ^ (rng.random((10, cases.rows)) < 0.02)
    assert rates.gain_threshold(before, [others[0]] * 10, 0) == pytest.approx(1.645, abs=0.03)
    independent = rates.gain_threshold(before, [*others], 0)
    assert independent == pytest.approx(2.568, abs=0.05)  # Šidák's, for ten
