import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

import diverse_tf as dv
from diverse_tf.sets.guarded_figures import FIGURES, Outcome
from diverse_tf.tasks import Classification
from diverse_tf.tasks.classification import both_classes
from experiments.data import data_folder
from experiments.networks.tables import load_table
from tests import made
from tests.digits import small_audit
from tests.loans import NUMBERS, ROLES, TABLES, codes, fitted_models, loan_audit

pytestmark = pytest.mark.filterwarnings("ignore::diverse_tf.DiverseWarning")

QUICK = {"candidates": 16, "rank_features": False}


def plain_figures(scores, y):
    decisions = scores > 0.5
    return {
        "accuracy": metrics.accuracy_score(y, decisions),
        "balanced_accuracy": metrics.balanced_accuracy_score(y, decisions),
        "auc": metrics.roc_auc_score(y, scores),
        "recall": metrics.recall_score(y, decisions),
        "precision": metrics.precision_score(y, decisions),
        "selection_rate": decisions.mean(),
    }


def assert_passes_the_usual_guards(member, model, val):
    own, theirs = (plain_figures(made.outputs(m, val[0]), val[1]) for m in (model, member))
    error = np.sqrt(own["accuracy"] * (1 - own["accuracy"]) / len(val[1]))
    assert theirs["accuracy"] >= own["accuracy"] - max(0.01, error) - 1e-9
    assert abs(theirs["selection_rate"] / own["selection_rate"] - 1) <= 0.2 + 1e-9
    return theirs


def test_each_figure_and_its_error_match_outside_values():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=400)
    scores = expit(y + rng.normal(size=400) - 0.5).round(2)  # with ties

    def ours(rows):
        outcome = Outcome((scores[rows] > 0.5).astype(int), y[rows], scores[rows])
        return {name: figure(outcome) for name, figure in FIGURES.items() if "expected" not in name}

    resampled = [ours(rng.integers(400, size=400)) for _ in range(500)]
    for name, (value, error) in ours(np.arange(400)).items():
        assert value == pytest.approx(plain_figures(scores, y)[name])
        assert error == pytest.approx(np.std([own[name][0] for own in resampled]), rel=0.12)


def test_the_tempered_loss_is_that_of_a_regression_on_the_logit():
    rng = np.random.default_rng(0)
    logits, weights = 6 * rng.normal(size=500), rng.integers(1, 4, 500)
    y = (logits / 5 + rng.logistic(size=500) > 0).astype(int)
    best = LogisticRegression(C=1e9, fit_intercept=False).fit(logits[:, None], y, weights)
    expected = metrics.log_loss(y, best.predict_proba(logits[:, None]), sample_weight=weights)
    for softer in (1, 10):
        losses = Classification(2).tempered_losses(y, both_classes(expit(logits / softer)), weights)
        assert np.average(losses, weights=weights) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("data", ["made up", "german"])
def test_an_overconfident_network_cannot_spend_its_slack(data):
    if data == "made up":
        parts = made.splits(*made.noisy_table(900, 20, -0.8), 300, 700)
    elif (data_folder() / "tables/german_credit.csv").exists():
        parts = list(vars(load_table("german")).values())
    else:
        pytest.skip("German credit is not in the data folder")
    model, val = made.overconfident(parts[0]), parts[1]
    options = {"method": "aimed", "candidates": 32, "rank_features": False}
    plain, guarded = (dv.audit(model, *parts, guards=g, **options) for g in (None, "auto"))
    own = plain.summary["reference_accuracy"]["val"]
    assert plain.summary["val_accuracy_range"][0] < own - 0.05
    assert "unguarded" in codes(plain) and "unguarded" not in codes(guarded)
    assert guarded.summary["members"] >= 24 and guarded.summary["ambiguity"] > 0
    table, rule = guarded.candidates.query("member"), guarded.rashomon_set.rule
    assert rule.tempered_loss < rule.reference_loss / 2
    assert table["val_tempered_loss"].max() <= rule.tempered_loss + 0.01
    for member in range(0, len(table), 6):
        figures = assert_passes_the_usual_guards(guarded.export(member), model, val)
        assert figures["accuracy"] == table["val_accuracy"].iloc[member]


@pytest.mark.parametrize("method", ["diverse", "rays", "aimed"])
def test_each_search_stretches_to_the_guards_and_keeps_them(method):
    model, *parts = made.imbalanced()
    result = dv.audit(model, *parts, method=method, epsilon=0.05, guards="auto", **QUICK)
    table, guards = result.candidates.query("member"), result.rashomon_set.rule.guards
    assert [guard.figure for guard in guards] == ["accuracy", "auc", "selection_rate"]
    assert len(table) >= (4 if method == "diverse" else 16)
    assert max(guard.used(table[guard.column]).max() for guard in guards) > 0.8
    for member in range(0, len(table), 4):
        figures = assert_passes_the_usual_guards(result.export(member), model, parts[1])
        assert figures["auc"] == pytest.approx(table["val_auc"].iloc[member], abs=1e-4)


def test_a_member_that_selects_nobody_is_not_offered_as_the_fairest():
    model, train, val, test = made.imbalanced()
    groups = {"groups": test[0][:, 0] > 0, "val_groups": val[0][:, 0] > 0}
    options = {"epsilon": 0.1, "sigma0": 0.5, "candidates": 60, "rank_features": False}
    result = dv.audit(model, train, val, test, **groups, **options)
    assert result.rashomon_set.probabilities.argmax(axis=2).sum(axis=1).min() == 0
    line = result.gaps.set_index("measure").loc["selection_rate"]
    assert line["member_val_gap"] < line["val_gap"]
    assert_passes_the_usual_guards(result.export(int(line["member"])), model, val)


def test_the_table_says_why_each_candidate_is_out(lender, tmp_path, undrawn):
    guards = {"recall": 0.01, "precision": "auto", "selection_rate": 0.05}
    loan_audit(lender, guards=guards, sigma0=0.6, out=tmp_path)
    table, summary = (result := dv.load(tmp_path)).candidates, result.summary
    recall, _, rate = summary["guards"]
    assert recall["lowest"] == pytest.approx(recall["reference"] - 0.01)
    assert rate["highest"] == pytest.approx(1.05 * rate["reference"])
    why = table["rejected_by"].fillna("").str.split(", ")
    assert why.map(lambda names: "recall" in names).equals(table["val_recall"] < recall["lowest"])
    assert why.map(lambda names: "loss" in names).equals(table["val_loss_increase"] > 0.03)
    assert table["rejected_by"].isna().equals(table["member"]) and 0 < summary["members"] < 24
    assert recall["failed_by"] == (table["val_recall"] < recall["lowest"]).sum() > 0
    assert f"recall for 'yes' at {recall['lowest']:.1%} or more" in " ".join(repr(result).split())
    tighter = result.rashomon_set.within(0.001)
    losses = tighter.candidates["val_tempered_loss"].iloc[tighter.members]
    assert (losses <= tighter.rule.tempered_loss + 0.001).all()
    with pytest.raises(dv.DiverseError, match="differs in 'guards'"):
        loan_audit(lender, sigma0=0.6, out=tmp_path)


def test_a_flip_counts_only_within_the_guards():
    model, train, val, test = made.imbalanced()
    x = test[0][np.argsort(-np.abs(logit(made.outputs(model, test[0]))))[-200::25]]
    tight = {"selection_rate": 0.1}
    plain, flips = (dv.flip(model, x, train, val, epsilon=0.05, guards=g) for g in (None, tight))
    assert 0 < flips.table["flipped"].sum() < plain.table["flipped"].sum()
    assert "not found within the guards" in set(flips.table["status"])
    own = made.outputs(model, val[0]) > 0.5
    for row in flips.table.query("flipped")["row"]:
        assert (made.outputs(flips.export(row), val[0]) > 0.5).sum() == pytest.approx(
            own.sum(), rel=0.1
        )


def test_fitted_models_are_guarded_alike():
    models, options = fitted_models(), {"epsilon": 1, "guards": {"auc": 0.002}}
    val, y = TABLES["val"], TABLES["val"]["approved"] == "yes"
    auc = pd.Series(
        {
            k: metrics.roc_auc_score(y, m.predict_proba(val[NUMBERS])[:, 1])
            for k, m in models.items()
        }
    )
    expected = auc.index[auc >= auc["linear"] - 0.002].tolist()
    result = dv.compare(models, TABLES["test"], val, **ROLES, **options, rank_features=False)
    found = dv.from_models(models, val, target="approved", reference="linear", **options)
    assert result.candidates.query("member")["model"].tolist() == list(found.models) == expected
    assert len(expected) < len(models)


@pytest.mark.parametrize(
    ("guards", "cause"),
    [
        (True, "must be 'auto', 'strict', or a mapping"),
        ({"acuracy": 0.01}, "Did you mean 'accuracy'"),
        ({"accuracy": 0.9}, "not its least value"),
        ({"accuracy": -1}, "must be a number"),
        ({"auc": 0.01}, "for two classes"),
    ],
)
def test_bad_guards_are_refused_before_anything_is_written(mlp, guards, cause, tmp_path):
    with pytest.raises(dv.DiverseError, match=cause):
        small_audit(mlp, guards=guards, out=tmp_path)
    assert not list(tmp_path.iterdir())
