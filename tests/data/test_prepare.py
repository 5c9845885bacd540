"""Data in Python, and the user's decision rule."""

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import diverse_tf as dv
from tests.loans import NUMBERS, SETTINGS, TABLES, arrays, loan_audit

PAIRS = {name: arrays(name) for name in TABLES}


@pytest.mark.parametrize("form", ["arrays", "batches", "single rows", "text labels"])
def test_each_form_of_the_data_gives_the_same_set(lender, loans, form):
    convert = {
        "arrays": lambda pair: pair,
        "batches": lambda pair: tf.data.Dataset.from_tensor_slices(pair).batch(64),
        "single rows": tf.data.Dataset.from_tensor_slices,
        "text labels": lambda pair: (pair[0], np.array(["no", "yes"])[pair[1]]),
    }[form]
    splits = {name: convert(pair) for name, pair in PAIRS.items()}
    result = dv.audit(lender, **splits, **SETTINGS, rank_features=False)
    assert result.rashomon_set.metrics() == loans.rashomon_set.metrics()


def test_an_endless_data_set_is_refused(lender):
    endless = tf.data.Dataset.from_tensor_slices(PAIRS["train"]).repeat()
    with pytest.raises(dv.DiverseError, match="repeat"):
        dv.audit(lender, **PAIRS | {"train": endless})


def test_a_group_is_a_feature_only_if_the_width_needs_it(lender):
    binned = {name: t.assign(years=(t["years"] > 0) * 1) for name, t in TABLES.items()}
    result = loan_audit(lender, **binned, groups=["years", "sex", "region"], candidates=2)
    assert result.summary["columns"] == NUMBERS
    assert "'income', 'debt', 'years'" in " ".join(str(result).split())
    with pytest.raises(dv.DiverseError, match=r"takes 3 columns.*'region'"):
        loan_audit(lender, groups="sex")


def test_classes_override_the_alphabet_and_test_labels_are_optional(lender, loans):
    words = {"no": "Refused", "yes": "Granted"}
    renamed = {name: t.assign(approved=t["approved"].map(words)) for name, t in TABLES.items()}
    renamed["test"] = renamed["test"].drop(columns="approved")
    result = loan_audit(lender, **renamed, classes=["refused", "granted"])
    assert result.summary["ambiguity"] == loans.summary["ambiguity"]
    assert result.summary["holding_on_test"] is None
    with pytest.raises(dv.DiverseError, match="--classes"):
        loan_audit(lender, **renamed, candidates=2)


@pytest.mark.parametrize("method", ["diverse", "aimed"])
def test_a_threshold_rules_every_decision(lender, method):
    result = loan_audit(lender, threshold=0.8, method=method, candidates=8, rank_features=False)
    found = result.rashomon_set
    decisions = found.reference[:, 1] > 0.8
    flips = (found.probabilities[..., 1] > 0.8) != decisions
    assert result.samples["reference_class"].tolist() == decisions.tolist()
    assert result.summary["ambiguity"] == flips.any(axis=0).mean() > 0
    assert result.summary["discrepancy"] == flips.mean(axis=1).max()
    assert result.summary["reference_accuracy"]["test"] == (decisions == found.labels).mean()
    on_val = result.on_validation()
    seen = (on_val.probabilities[..., 1] > 0.8) != (on_val.reference[:, 1] > 0.8)
    assert result.candidates.query("member")["val_disagreement"].tolist() == pytest.approx(
        seen.mean(axis=1)
    )


def test_a_flip_crosses_the_threshold(lender):
    x = PAIRS["test"][0]
    row = x[[np.abs(np.asarray(lender(x)) - 0.83).argmin()]]
    flips = dv.flip(lender, row, PAIRS["train"], PAIRS["val"], threshold=0.8, epsilon=0.03)
    assert flips.table["flipped"].all()
    assert 0.5 < np.asarray(flips.export(0)(row)).item() <= 0.8


def test_auto_epsilon_is_the_standard_error_of_the_validation_loss(lender):
    x, y = PAIRS["val"]
    p = np.asarray(lender(x))[:, 0]
    expected = pd.Series(-np.log(np.where(y, p, 1 - p))).sem()
    summary = loan_audit(lender, epsilon="auto", candidates=2).summary
    assert summary["epsilon"] == pytest.approx(expected, rel=1e-4)


def test_a_stored_run_keeps_its_tables_and_scores_new_rows(loans, loan_folder):
    loaded = dv.load(loan_folder)
    for name in ("samples", "groups", "gaps", "abstention", "by_epsilon", "features"):
        pd.testing.assert_frame_equal(getattr(loaded, name), getattr(loans, name))
    scores = loaded.score(TABLES["test"].iloc[:, ::-1])
    assert scores["disagreement"].equals(loans.samples["disagreement"])
