import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from diverse_tf.analysis.ratios import exact_interval, highest_ratio, lowest_ratio, ratio_of
from diverse_tf.retraining.expectation import Expectation


@given(st.integers(0, 200), st.integers(0, 200))
def test_the_exact_interval_is_scipys(hits, misses):
    rows = hits + misses + 1
    expected = binomtest(hits, rows).proportion_ci()
    assert exact_interval(np.array(hits), np.array(rows), 0.05) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("rates", "rows"),
    [((0.4, 0.5), (29, 2000)), ((0.8, 0.99), (2, 500)), ((0.008, 0.01), (900, 900))],
)
def test_the_interval_of_a_ratio_covers_the_true_one(rates, rows):
    rng = np.random.default_rng(0)
    first, second = (
        (rng.binomial(n, p, 4000), np.full(4000, n)) for p, n in zip(rates, rows, strict=True)
    )
    low, high = lowest_ratio(first, second, 0.05), highest_ratio(first, second, 0.05)
    assert np.mean(low > rates[0] / rates[1]) < 0.03 and np.mean(high < rates[0] / rates[1]) < 0.03
    assert (low <= ratio_of(first, second)).all() and (ratio_of(first, second) <= high).all()


@pytest.mark.parametrize("rows", [10, 20, 60, 400])
def test_few_rows_seldom_clear_a_churn_that_is_just_past_its_limit(rows):
    rng = np.random.default_rng(0)
    chances = rng.random((2000, rows)) / 2 * (rng.random((2000, rows)) < 0.2)  # a mean of 5%
    changes = rng.random((8, chances.size)) < chances.ravel()
    low, high = Expectation.of(changes, np.arange(2000).repeat(rows)).interval()
    assert np.mean(high < 0.05) < 0.03 and np.mean(low > 0.05) < 0.03
