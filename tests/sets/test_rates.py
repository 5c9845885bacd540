"""Check each rate, and each of its users, against a loop over the rows."""

import numpy as np
import pytest

from diverse_tf.analysis.groups import MEASURES, Decided
from diverse_tf.improving.goals import GOALS, Cases
from diverse_tf.sets import rates
from diverse_tf.sets.guarded_figures import FIGURES, Outcome

NAMES = ("accuracy", *MEASURES)
SEEDS = range(20)


def naive(name, decisions, truth, positive, codes):
    """Return each group's rate and the number of its rows that count."""
    hits = [[] for _ in range(max(codes) + 1)]
    for decision, label, code in zip(decisions, truth, codes, strict=True):
        counts, is_hit = {
            "accuracy": (True, decision == label),
            "error_rate": (True, decision != label),
            "selection_rate": (True, decision == positive),
            "true_positive_rate": (label == positive, decision == positive),
            "false_positive_rate": (label != positive, decision == positive),
            "false_negative_rate": (label == positive, decision != positive),
        }[name]
        if counts:
            hits[code].append(is_hit)
    shares = [np.mean(group) if group else np.nan for group in hits]
    return shares, [len(group) for group in hits]


@pytest.mark.parametrize("name", NAMES)
def test_a_rate_by_group_is_that_of_a_loop_even_in_empty_groups(name):
    rate = getattr(rates, name.upper())
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        rows = rng.integers(1, 40)
        classes = rng.integers(2, 4)
        truth, *models = rng.integers(classes, size=(4, rows))
        positive = int(rng.integers(classes))
        codes = rng.integers(6, size=rows)
        by_model, sizes = rate.by_group(models, truth, positive, codes)
        for decisions, shares in zip(models, by_model, strict=True):
            np.testing.assert_equal((shares, sizes), naive(name, decisions, truth, positive, codes))


def test_a_row_with_several_labels_adds_its_share_of_errors():
    rng = np.random.default_rng(0)
    truth, decisions = rng.integers(2, size=(2, 50, 3))
    codes = rng.integers(4, size=50)
    by_model, sizes = rates.ERROR_RATE.by_group([decisions], truth, None, codes)
    expected = [np.mean(decisions[codes == code] != truth[codes == code]) for code in range(4)]
    assert by_model[0] == pytest.approx(expected)
    assert sizes.sum() == 50


def test_a_rate_is_undefined_without_what_it_needs():
    def defined(truth, positive):
        return {name for name in NAMES if getattr(rates, name.upper()).is_defined(truth, positive)}

    labels = np.array([0, 1])
    assert defined(labels, 0) == set(NAMES)
    assert defined(labels, None) == {"accuracy", "error_rate"}
    assert defined(None, 0) == {"selection_rate"}
    assert not defined(None, None)


@pytest.mark.parametrize("positive", [0, 1])
@pytest.mark.parametrize(
    ("name", "goal"),
    [
        ("selection_rate", "selection_gap"),
        ("true_positive_rate", "tpr_gap"),
        ("false_positive_rate", "fpr_gap"),
        ("error_rate", "worst_group_error"),
    ],
)
def test_the_tables_and_the_goals_have_the_same_rates(name, goal, positive):
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        truth, decisions, codes = rng.integers(2, size=(3, 300))
        expected, _ = naive(name, decisions, truth, positive, codes)
        in_table, _ = Decided(decisions[None], truth, positive).rates(name, codes)
        in_goal = GOALS[goal].on(Cases(300, positive, truth, groups=codes)).rates(decisions)
        assert in_table[0].tolist() == in_goal.tolist() == expected


@pytest.mark.parametrize(
    ("name", "guard"),
    [
        ("accuracy", "accuracy"),
        ("selection_rate", "selection_rate"),
        ("true_positive_rate", "recall"),
    ],
)
def test_a_guard_has_the_rate_of_class_1_over_all_rows(name, guard):
    for seed in SEEDS:
        truth, decisions = np.random.default_rng(seed).integers(2, size=(2, 1 + seed))
        expected, _ = naive(name, decisions, truth, 1, [0] * len(truth))
        np.testing.assert_equal(FIGURES[guard](Outcome(decisions, truth, None))[0], expected[0])
