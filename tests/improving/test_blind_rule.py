"""The best group-blind rule, the limits on groups, and which groups count."""

import numpy as np
import pytest
from scipy.special import expit

from diverse_tf.improving import blind_rule
from diverse_tf.improving.counted_groups import LARGE_SHARE, counted_groups
from diverse_tf.improving.goals import GOALS, Cases
from diverse_tf.improving.group_inputs import Effect
from diverse_tf.improving.group_limits import GroupLimit


def world(seed):
    rng = np.random.default_rng(seed)
    skill, proxy = rng.normal(size=(2, 3000))
    chances = expit(2 * proxy - 0.5)
    is_in = rng.random(3000) < chances
    both = np.array([is_in, ~is_in]), np.array([chances, 1 - chances])
    return expit(1.5 * skill - proxy), blind_rule.Cells(*both, np.zeros(2, int), np.zeros(2))


def gap(cells, is_selected):
    return np.ptp([is_selected[members].mean() for members in cells.members])


@pytest.mark.parametrize("seed", range(3))
def test_the_rule_is_as_accurate_as_the_best_on_a_grid_of_multipliers(seed):
    scores, cells = world(seed)
    is_selected = scores + blind_rule.shifts(scores, 0.5, cells, 0.1) > 0.5
    assert gap(cells, scores > 0.5) > 0.2 and gap(cells, is_selected) == pytest.approx(
        0.1, abs=0.01
    )
    assert is_selected.mean() == pytest.approx(np.mean(scores > 0.5), rel=0.06)
    rules = (
        scores + slope * cells.chances[0] + constant > 0.5
        for slope in np.linspace(0, 1, 41)
        for constant in np.linspace(-0.5, 0, 41)
    )
    best = max(np.mean((scores - 0.5) * rule) for rule in rules if gap(cells, rule) <= 0.1)
    assert np.mean((scores - 0.5) * is_selected) > best - 0.002


def test_a_gap_that_is_small_enough_shifts_nothing():
    scores, cells = world(0)
    np.testing.assert_allclose(blind_rule.shifts(scores, 0.5, cells, 0.9), 0, atol=1e-9)


def test_soft_labels_decide_as_the_rule_and_have_the_targets_as_their_mean():
    scores, cells = world(0)
    shift = blind_rule.shifts(scores, 0.5, cells, 0.05)
    targets = blind_rule.soft_targets(scores, 0.5, shift, 0.1)
    np.testing.assert_array_equal(targets > 0.5, scores + shift > 0.5)
    if_true, if_false = (
        blind_rule.moved_labels(np.full(3000, label), scores, targets) for label in (True, False)
    )
    np.testing.assert_allclose(scores * if_true + (1 - scores) * if_false, targets, atol=1e-9)


def test_a_limit_is_on_the_lowest_rate_over_the_highest():
    groups = np.repeat([0, 1, 2, -1], 100)
    decisions = 1 * (np.arange(400) % 100 < np.repeat([72, 80, 85, 0], 100))
    rates = GOALS["selection_gap"].on(Cases(400, 1, groups=groups))
    ratio = GroupLimit(0.8, is_ratio=True)
    assert ratio.value(rates, decisions) == pytest.approx(72 / 85)
    assert ratio.is_met([rates], decisions) and not ratio.is_met([rates], decisions, margin=1)
    assert GroupLimit(0.8, True, True).value(rates, decisions) == pytest.approx(15 / 28)
    assert GroupLimit(0.1).value(rates, decisions) == pytest.approx(0.13)


@pytest.mark.parametrize(
    ("sizes", "counted", "large"),
    [
        ([8500, 1000, 310, 100, 90], [0, 1, 2], [0, 1]),
        ([9900, 100], [0, 1], [0, 1]),
        ([50_000, 49_000, 1000, 50], [0, 1, 2], [0, 1]),
        ([40] * 100, range(100), range(100)),
    ],
)
def test_which_groups_count(sizes, counted, large):
    codes = np.repeat(np.arange(len(sizes)), sizes)
    assert [*counted_groups(codes)] == [*counted]
    assert [*counted_groups(codes, LARGE_SHARE)] == [*large]


@pytest.mark.parametrize(
    ("size", "lift", "exceeds"),
    [(0.0, 0.0, False), (0.04, 0.02, False), (0.05, 0.01, True), (0.03, -0.01, True)],
)
def test_an_effect_may_shrink_but_neither_grow_nor_turn_round(size, lift, exceeds):
    users = Effect(0.04, np.array([[0.02], [-0.02]]))
    assert Effect(size, np.array([[lift], [-lift]])).exceeds(users) == exceeds
