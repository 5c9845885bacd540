"""The rule for the paper's claims, and the results that it reads."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import diverse_tf as dv
from diverse_tf.sets.rules import Rule
from experiments import results, trials
from experiments.claims_page import claims_page, remedy
from experiments.evidence import Evidence, preferred
from experiments.verdicts import EQUAL, FAILS, FOLDS, HOLDS, OPEN, Above, Found, Side, verdict_of

ROOT = Path(__file__).parents[2]


def side(values, **more):
    return Side("a", pd.Series(values, dtype=float), **more)


def folded(figures):
    return side(figures[:, 0], folds=pd.DataFrame(figures[:, 1:]))


@pytest.mark.parametrize(
    ("high", "low", "verdict"),
    [
        ([2, 12, 22.1], [0, 10, 20], HOLDS),  # only the pairs show it
        ([10.2, 10.3, 10.2], [10, 10, 10], EQUAL),
        ([1, 2, 3], [5, 6, 8], FAILS),
        ([8, 9, 10], [10, 10, 10], FAILS),  # maybe not lower, but not materially higher
        ([8, 10, 14], [10, 10, 10], OPEN),
        ([90, 90], [1, 1], OPEN),
        ([], [], OPEN),
    ],
)
def test_each_verdict(high, low, verdict):
    assert Above("", side(high), side(low)).verdict == verdict


def test_a_lower_bound_can_confirm_but_not_refute():
    least = side([5, 5, 5], is_lower_bound=True)
    assert [Above("", least, low).verdict for low in (4.0, 6.0)] == [HOLDS, OPEN]


def test_a_claim_needs_all_its_parts():
    holds, fails = Above("", side([1, 1, 1]), 0.99), Above("", 1.0, side([1, 1, 1]))
    undecided = Above("", side([1]), 0.0)
    claims = [holds], [holds, undecided], [holds, undecided, fails], []
    assert list(map(verdict_of, claims)) == [HOLDS, OPEN, FAILS, OPEN]


@pytest.mark.parametrize(
    ("wanted", "members", "verdict"),
    [
        ("no", [2], FAILS),
        ("no", [0, 0], OPEN),
        ("no", [0, 0, 0], HOLDS),
        ("every", [5, 0], FAILS),
        ("every", [5, 1, 1], HOLDS),
        ("some", [0, 1], HOLDS),
        ("some", [0] * 9, OPEN),
        ("some", [0] * 10, FAILS),
    ],
)
def test_one_example_settles_whether_a_set_exists(wanted, members, verdict):
    assert Found("", side(members), wanted).verdict == verdict


def test_without_rows_the_interval_is_the_paired_t_interval():
    high, low = np.random.default_rng(0).normal(size=(2, 5))
    expected = stats.ttest_rel(high, low).confidence_interval(0.9)
    assert Above("", side(high), side(low)).interval == pytest.approx(tuple(expected))


@pytest.mark.parametrize("of_seeds", [0.0, 0.03, 0.3])
def test_the_interval_covers_the_truth_when_both_seeds_and_rows_are_drawn(of_seeds):
    rng, covered = np.random.default_rng(0), []
    for _ in range(300):
        by_row = rng.normal(size=400) + rng.normal(size=(4, 400)) + rng.normal(0, of_seeds, (4, 1))
        lower, upper = Above("", folded(trials.left_out(by_row)), 0.0).interval
        covered.append(lower < 0 < upper)
    assert 0.85 < np.mean(covered) < 0.96


def test_the_seeds_that_an_open_comparison_asks_for_are_the_fewest_that_decide_it():
    costs = {"DIVERSE": 45.0, "Dropout": 15.0}
    part = Above("", side([-1, 1, 3], source="trials", costs=costs), 0.0)
    needed = next(n for n in range(3, 99) if stats.t.ppf(0.95, n - 1) * 2 / n**0.5 < 1)
    assert remedy(part) == [str(needed), "DIVERSE, Dropout", f"{needed - 3} min"]
    few_rows = Above("", side([-1, 1, 3], worst_variance=4), 0.0)
    assert remedy(few_rows) == [
        f"{needed}, but only if the test set is also enlarged",
        "",
        "Not timed",
    ]


def test_each_fold_has_the_metrics_of_the_set_without_those_rows():
    rng = np.random.default_rng(0)
    probabilities, labels = rng.dirichlet([3, 1, 1], (4, 50)), rng.integers(3, size=50)

    def on(rows):
        losses = pd.DataFrame({"val_loss": [1.0, 1.03, 1.04]})
        reference, members = probabilities[0, rows], probabilities[1:, rows]
        return dv.RashomonSet(losses, Rule(1.0, 0.05), reference, members, labels[rows])

    rows = np.arange(50)
    lines = trials.set_lines(on(rows))
    assert (lines["members"], lines["tight_members"]) == ([3], [1])
    for fold in (-1, 0, FOLDS - 1):  # the first leaves nothing out
        expected = on(rows % FOLDS != fold).metrics()
        for metric in ("ambiguity", "discrepancy", "vpr", "capacity_bits"):
            assert lines[metric][1 + fold] == pytest.approx(expected[metric], abs=1e-4)


def test_another_reference_adds_seeds_and_leaves_the_begun_ones(tmp_path):
    path = tmp_path / "trials.csv"
    trials.append(path, {"seed": 0, "run": "a", "reference": "first"}, {"members": [1]})
    same, other = (
        list(trials.pending(results.read_trials(path), reference, 2, "ab"))
        for reference in ("first", "second")
    )
    assert (same, other) == ([(0, "b"), (1, "a"), (1, "b")], [(1, "a"), (1, "b")])


def test_the_trials_replace_the_study_by_their_seeds_alone():
    study = Above("", side([9, 9, 9], source="study"), 0.0)
    few, enough = (Above("", side(v, source="trials"), 0.0) for v in ([1, 1], [-1, 0, 1]))
    assert [preferred(p, study).sides[0].source for p in (few, enough)] == ["study", "trials"]


def test_without_results_no_claim_is_decided(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert f"{OPEN}: 20." in claims_page("smoke")
    assert Evidence("smoke", "mnist").trial("", "DIVERSE", "vpr").values.empty


def test_the_committed_verdicts_follow_from_the_committed_results(monkeypatch):
    monkeypatch.chdir(ROOT)
    committed = Path("results/laptop/claims.md").read_text(encoding="utf-8")
    assert claims_page("laptop") == committed.rstrip()
