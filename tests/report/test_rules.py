"""Each sentence of the first screen, on both sides of its rule."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from scipy.stats import binomtest

import diverse_tf as dv
from diverse_tf.analysis import reference_metrics
from diverse_tf.analysis.referral import Referrals
from diverse_tf.report.words.advice import advice
from diverse_tf.report.words.caveats import all_caveats
from diverse_tf.report.words.groups import describe_each_grouping, describe_gaps
from diverse_tf.report.words.headlines import headlines
from diverse_tf.report.words.verdict import verdict
from tests.report.made import changed, compared, noisy, world


def advised(run):
    return " ".join(f"{piece.step} {piece.reason}" for piece in advice(run))


@given(st.integers(0, 300), st.integers(1, 300))
def test_the_sign_test_is_scipys(first, second):
    expected = binomtest(first, first + second).pvalue
    assert reference_metrics.sign_test(first, second) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("noise", "side"), [(0.1, "less than"), (0.65, "comparable to"), (3, "more than")]
)
def test_the_verdict_keeps_some_and_one_apart_and_holds_them_to_the_errors(noise, side):
    result = noisy(noise=noise)
    found = result.rashomon_set
    flips = found.probabilities.argmax(axis=2) != found.reference.argmax(axis=1)
    errors, said = found.reference.argmax(axis=1) != found.labels, result.summary["verdict"]
    assert said.startswith(f"{flips.any(axis=0).sum():,} of the 2,000 test decisions")
    assert f"changes more than {flips.sum(axis=1).max():,} " in said
    assert f"{side} the {errors.mean():.1%} that 'm0' gets wrong" in said
    some, one, retraining, own = (line.estimate for line in headlines(result._run))
    expected = flips.any(axis=0).mean(), flips.mean(axis=1).max(), errors.mean()
    assert (some.value, one.value, own.value) == expected and retraining is None
    assert all(figure.low < figure.value < figure.high for figure in (some, one, own))


def test_no_disagreement_is_no_proof_and_no_labels_give_no_yardstick():
    _, logits, _ = world()
    result = compared([logits, 2 * logits, 3 * logits], None)
    assert "no proof of stability" in result.summary["verdict"] and not advice(result._run)
    assert headlines(result._run)[-1].meaning == "The test rows have no labels."


@pytest.mark.parametrize(
    ("blurs", "finding"),
    [
        ((0, 3), "'m1' is clearly less"),
        ((3, 0), "'m1' is clearly more"),
        ((1, 1), "Neither model"),
    ],
)
def test_two_versions_differ_in_accuracy_only_if_a_paired_test_says_so(blurs, finding):
    rng, logits, labels = world()
    result = compared([logits + rng.normal(0, blur, 2000) for blur in blurs], labels)
    assert finding in result.summary["verdict"]


def test_a_quantity_is_held_to_its_mean_error():
    rng = np.random.default_rng(0)
    y = rng.normal(0, 5, 400)
    own = y + rng.normal(size=400)
    with pytest.warns(dv.DiverseWarning):
        result = dv.compare(
            {"a": own, "b": own + 0.1, "c": own - 0.2}, (None, y), reference="a", task="regression"
        )
    figures = [line.estimate and line.estimate.value for line in headlines(result._run)]
    assert figures == pytest.approx([0.3, 0.2, None, np.abs(own - y).mean()], abs=1e-5)
    assert "less than" in result.summary["verdict"] and "a threshold" in advised(result._run)


def test_a_caveat_that_undoes_the_figures_leads_and_silences_other_advice():
    run = changed(noisy(), caveats=[{"code": "shared_rows", "message": "They share rows."}])
    assert verdict(run).startswith("Resolve the caveats") and len(advice(run)) == 1
    assert not verdict(noisy()._run).startswith("Resolve")


@pytest.mark.parametrize(
    ("test", "val_rows", "is_said"), [(0.84, 500, True), (0.95, 10**6, False), (0.9, 20, False)]
)
def test_accuracy_that_does_not_carry_over_is_a_doubt(test, val_rows, is_said):
    figures = {"reference_loss": {"val": 1, "test": 1}, "rows": {"val": val_rows, "test": 2000}}
    run = changed(noisy(), **figures, reference_accuracy={"val": 0.96, "test": test})
    assert any("96.0% on the validation rows" in doubt for doubt in all_caveats(run)) == is_said


@pytest.mark.parametrize(("share", "is_said"), [(0.53, True), (0.9, False)])
def test_so_are_members_that_do_not_hold(share, is_said):
    doubts = all_caveats(changed(noisy(), holding_on_test=share))
    assert any(doubt.startswith("Only 53%") for doubt in doubts) == is_said


def test_so_are_members_that_a_paired_test_tells_apart():
    rng, logits, labels = world()
    others = [logits + rng.normal(0, blur, 2000) for blur in (0.01, 0.01, 4)]
    assert (
        "1 of the 3 other models are clearly"
        in all_caveats(compared([logits, *others], labels)._run)[-1]
    )
    assert not any("less accurate" in doubt for doubt in all_caveats(noisy(noise=0.05)._run))


def test_referring_contested_rows_is_advised_only_where_it_beats_confidence():
    assert "Refer the cases that 'm0' is least sure of" in advised(noisy()._run)
    assert "too many to refer" in advised(noisy(noise=5)._run)
    rng, logits, labels = world()
    is_known = ((logits > 0) != labels) & (rng.random(2000) < 0.5)
    result = compared([logits, np.where(is_known, -logits, logits), logits], labels)
    ways, unsure = (
        reference_metrics.referral(result.rashomon_set, result._run.is_contested),
        np.argsort(abs(logits))[: is_known.sum()],
    )
    assert (ways.errors, ways.errors_by_confidence) == (
        is_known.sum(),
        ((logits > 0) != labels)[unsure].sum(),
    )
    assert "Refer the contested cases" in advised(result._run)


def test_a_vote_is_advised_only_where_it_gains_and_never_after_a_search():
    rng, logits, labels = world()
    result = compared([logits + rng.normal(0, 2, 2000) for _ in range(9)], labels)
    assert "majority vote" in advised(result._run)
    assert "majority" not in advised(changed(result, source="search")) + advised(noisy()._run)


def test_each_grouping_is_said_to_differ_or_not():
    rng, logits, labels = world()
    groups = {"a": rng.choice([*"xy"], 2000), "b": rng.choice([*"uv"], 2000)}
    blur = np.where(groups["a"] == "x", 1, 0.1)
    others = [logits + rng.normal(0, blur) for _ in range(3)]
    run = compared([logits, *others], labels, groups=groups)._run
    by_a, by_b, both = describe_each_grouping(run)
    contested = run.samples["disagreement"].gt(0).groupby(groups["a"]).mean()
    assert (
        by_a.startswith(
            "By a, the difference is beyond chance: the share of contested decisions is "
            f"{contested['x']:.1%} for 'x', against {contested['y']:.1%} for all other rows."
        )
        and "a difference remains" in by_a
    )
    assert by_b.startswith("By b, no difference") and both.startswith("By a × b, the difference")
    assert advice(run)[0].step == "Look into the group 'x' (a)."
    assert all("chance could explain" in sentence for sentence in describe_gaps(run))
    run = compared(
        [logits, *others], labels, groups={"rich": logits > 1, "code": np.arange(2000) % 99}
    )._run
    assert "which is beyond chance" in describe_gaps(run)[0]
    assert "too few groups or rows" in describe_each_grouping(run)[1]


def test_a_group_that_is_contested_only_for_its_scores_is_not_the_finding():
    rng, logits, labels = world(6000)
    is_near = rng.random(6000) < np.where(abs(logits) < 1, 0.8, 0.2)
    others = [logits + rng.normal(0, 0.4, 6000) for _ in range(4)]
    run = compared([logits, *others], labels, groups={"g": is_near})._run
    assert (
        "beyond chance:" in (said := describe_each_grouping(run)[0])
        and "no difference remains" in said
    )
    assert "Look into" not in advised(run)
    is_poor = rng.random(6000) < np.where(logits < 0, 0.8, 0.2)
    run = compared([logits, *others], labels, groups={"g": np.where(is_poor, "poor", "rich")})._run
    assert advice(run)[0].step.endswith("justified that 'poor' gets 'class 1' less often.")


def test_two_versions_lead_with_the_direction_and_sort_by_the_difference():
    rng, logits, labels = world()
    new, sex = logits - rng.random(2000), np.resize([*"FM"], 2000)
    result = compared([logits, new], labels, groups={"sex": sex})
    lost = (logits > 0) & (new <= 0)
    assert f"{lost.sum()} of the {(logits > 0).sum():,} cases that had" in result.summary["verdict"]
    assert result.changes["selection_rate_after"][1] == pytest.approx((new > 0)[sex == "F"].mean())
    first = result._run.by_interest[: lost.sum()]
    assert lost[first].all() and (np.diff(abs(expit(new) - expit(logits))[first]) <= 1e-6).all()


@given(st.lists(st.integers(0, 9), min_size=1, max_size=300))
def test_a_referral_takes_the_most_rows_that_a_limit_can(priorities):
    priorities = np.array(priorities, float)
    found = Referrals.of(priorities, priorities, {"all": np.ones(len(priorities))})
    for level in (0, 37, 100):
        allowed = (own for k in range(11) if (own := priorities >= k).mean() <= level / 200 + 1e-9)
        np.testing.assert_array_equal(found.levels <= level, next(allowed))
    assert (found.counts == found.caught["all"]).all()
