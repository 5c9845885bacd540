"""A check gives neither a false all-clear nor a false alarm."""

import keras
import numpy as np
import pytest
from scipy.special import expit

import diverse_tf as dv
from tests import loans, made
from tests.loans import codes, loan_audit
from tests.report.made import compared, noisy, world
from tests.runs.test_formats import HERE, TABLES

pytestmark = [
    pytest.mark.filterwarnings("ignore::diverse_tf.DiverseWarning"),
    pytest.mark.usefixtures("undrawn"),
]

ANY = {"max": {"ambiguity": 1}}
QUICK = {"method": "rays", "candidates": 4, "rank_features": False}


@pytest.mark.parametrize(
    ("options", "setting"),
    [
        ({"threshold": 0.9}, "threshold"),
        ({"top_k": 0.05}, "top_k"),
        ({"models": 2}, "candidates"),
        ({"rows": 1000}, "test_rows"),
        ({"class_weight": {0: 1, 1: 2}}, "weight_values"),
    ],
)
def test_a_baseline_that_was_measured_otherwise_fails_unless_that_is_allowed(options, setting):
    weighted = {"class_weight": {0: 1, 1: 3}}
    baseline, run = noisy(**weighted), noisy(**weighted | options)
    assert noisy(noise=0.5, seed=1, **weighted).check(**ANY, baseline=baseline)
    assert (
        f"--allow {setting} " in str(failed := run.check(**ANY, baseline=baseline)) and not failed
    )
    assert run.check(**ANY, baseline=baseline, allow=setting)


def test_another_model_and_seed_may_be_held_to_a_stored_baseline_but_a_weaker_search_not(lender):
    options = {**TABLES, "groups": "sex", "candidates": 5, "method": "rays", "seed": 3}
    other = loans.versions(lender, 2)["v1"]
    run = loan_audit(other, **options)
    assert all(run.check(**ANY, baseline=HERE / f"format_{k}/rays") for k in (1, 2))
    assert "search_rows is 50" in str(
        loan_audit(other, **options, search_rows=50).check(**ANY, baseline=run)
    )


@pytest.mark.parametrize("options", [{"epsilon": 1e-9, **QUICK}, {"sigma0": 1e-9, "candidates": 4}])
def test_a_set_of_copies_does_not_pass(lender, options):
    result = loan_audit(lender, **options)
    assert not result.check(**ANY) and "narrow_set" in str(result.check(**ANY))


def test_an_untrained_network_does_not_pass_however_well_it_ranks(lender):
    untrained = keras.models.clone_model(lender)
    untrained.set_weights([own * (own.ndim > 1) for own in lender.get_weights()])
    result = loan_audit(untrained, **QUICK)
    assert "untrained" in codes(result) and not result.check(**ANY)


@pytest.mark.parametrize(("spread", "shift"), [(1.9, -7), (0.85, -1.9)])
def test_a_calibrated_model_of_a_rare_class_is_not_near_chance(spread, shift):
    rng = np.random.default_rng(0)
    logits = spread * rng.normal(size=20_000) + shift
    y = (rng.random(20_000) < expit(logits)) * 1
    assert compared([logits, logits + 0.1], y).check(**ANY)
    assert "near_chance" in codes(compared([rng.permutation(logits), logits], y))


@pytest.fixture(scope="module")
def memorising():
    train, val, test = made.splits(*made.noisy_table(1000, 20, 0), 300, 600)
    return made.overconfident(train), train, val, test


def test_an_overfitted_model_is_not_near_chance(memorising):
    result = dv.audit(*memorising, **QUICK)
    assert result.summary["reference_loss"]["val"] > np.log(2) and result.check(**ANY)


def test_memorised_rows_admit_no_one(memorising):
    model, train, _, test = memorising
    for val, rows in (
        (None, test),
        (None, (test[0], None)),
        ((train[0][:99], train[1][:99]), test),
    ):
        with pytest.raises(dv.DiverseError, match="rows that it was not trained on"):
            dv.audit(model, train, val, rows, **QUICK)


def test_rows_that_are_not_memorised_may_stand_in_but_pass_a_gate_only_if_that_is_known(lender):
    train, test = loans.arrays("train"), loans.arrays("test")
    assert dv.audit(lender, train, None, test, **QUICK).check(**ANY)
    unknown = dv.audit(lender, train, None, (test[0], None), **QUICK)
    assert not unknown.check(**ANY) and unknown.check(**ANY, allow="unchecked_val")


def test_groups_count_only_where_a_limit_is_on_them():
    _, logits, y = world()
    first, second = (compared([logits, logits + 0.3], y, groups={k: logits > 0}) for k in "ab")
    assert first.check(**ANY, baseline=second)
    assert not first.check(max={"worst_group.ambiguity": 1}, baseline=second)
