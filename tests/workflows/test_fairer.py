"""Fairer estimators: retraining, the model that meets the limit, and a group that is an input."""

import hashlib
from functools import cache

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import diverse_tf as dv
from diverse_tf.data.options import filled
from diverse_tf.improving.fair_recipes import TowardBlindRule
from diverse_tf.improving.group_inputs import GroupInputs
from diverse_tf.steps.alternatives import AlternativesStep
from diverse_tf.steps.one_table import CrossValidatedStep, OwnRowsStep
from diverse_tf.workflows.options import ForecastOptions
from diverse_tf.workflows.runner import Plan

pytestmark = pytest.mark.filterwarnings("ignore::diverse_tf.DiverseWarning")

NUMBERS = ["a", "b", "proxy"]
ROLES = {"target": "y", "groups": "sex", "favourable": "yes", "progress": False}
SMALL_REVIEW = {"retrainings": 4, "candidates": 2, "rank_features": False}


@pytest.fixture(scope="module", autouse=True)
def fewer_steps():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("diverse_tf.improving.search._EFFORTS", {np.inf: (30, 256)})
        yield


@cache
def tables():
    """The label depends on sex, which a proxy tells. Region and the tiny tribes mean nothing."""
    rng = np.random.default_rng(0)
    x, is_f = rng.normal(size=(4500, 3)), rng.random(4500) < 0.5
    x[:, 2] -= 2 * is_f - 1
    y = x @ [1.5, -1, 0] - 2.2 * is_f + 0.5 + rng.logistic(size=4500) > 0
    table = pd.DataFrame(x, columns=NUMBERS).assign(
        sex=np.where(is_f, "F", "M"),
        region=rng.choice([*"ABCDEFGH"], 4500, p=[0.65] + [0.05] * 7),
        coin=rng.choice(["heads", "tails"], 4500),
        y=np.where(y, "yes", "no"),
        by_proxy=np.where(x @ [1.5, -1, 1] + rng.logistic(size=4500) > 0, "yes", "no"),
    )
    return {"train": table[:1500], "val": table[1500:3000], "test": table[3000:]}


def fitted(estimator, columns=NUMBERS):
    return estimator.fit(tables()["train"][columns], tables()["train"]["y"])


def forest():
    return RandomForestClassifier(15, min_samples_leaf=3, random_state=0)


def encoding():
    return make_column_transformer((OneHotEncoder(), ["sex"]), remainder="passthrough")


def improved(model, **options):
    return dv.improve(model, **{**tables(), **ROLES, "goal": "selection_gap", **options})


def rates(model, split="test", columns=NUMBERS):
    rows = tables()[split]
    return pd.Series(model.predict(rows[columns]) == "yes").groupby(rows["sex"].to_numpy()).mean()


@pytest.fixture(scope="module")
def of_a_forest(tmp_path_factory):
    model = fitted(forest())
    folder = tmp_path_factory.mktemp("fairer")
    return model, improved(model, groups=["sex", "region"], out=folder), folder


def test_a_forest_gets_fairer_though_small_intersections_are_noisy(of_a_forest):
    model, better, _ = of_a_forest
    assert better.found and better.summary["grouping"] == "sex"
    assert type(better.model) is RandomForestClassifier
    line = better.table.query("split == 'test' and figure == 'selection_gap'").iloc[0]
    assert line["after"] == pytest.approx(np.ptp(rates(better.model)))
    assert line["after"] < 0.7 * np.ptp(rates(model))
    assert better.trade_off["differs"].str.startswith("retrained toward").all()


def test_it_reports_how_well_the_scores_tell_the_group(of_a_forest):
    model, better, _ = of_a_forest
    rows = tables()["test"]
    before, after = (
        np.log(each.predict_proba(rows[NUMBERS]).clip(np.finfo("float32").tiny)) @ [-1, 1]
        for each in (model, better.model)
    )
    line = better.summary["reveals"][0]
    for name, scores in {"before": before, "after": after, "change": after - before}.items():
        auc = roc_auc_score(rows["sex"], scores)
        assert line[name] == pytest.approx(max(auc, 1 - auc), abs=2e-3)
    assert line["change"] > 0.65 and "proxies for a group" in " ".join(str(better).split())


def test_the_model_that_meets_the_limit_is_a_file_even_beyond_epsilon(tmp_path):
    model = fitted(LogisticRegression())
    better = improved(model, epsilon=0.0, out=tmp_path)
    facts = better.summary["others"]["meets_limit"]
    assert "loss" in facts["fails"] and facts["file"] == "meets_limit.skops"
    digest = hashlib.sha256((tmp_path / facts["file"]).read_bytes()).hexdigest()
    assert better.provenance["file_sha256"][facts["file"]] == digest
    other = dv.load(tmp_path).others["meets_limit"]
    before, on_val, on_test = rates(model, "val"), rates(other, "val"), rates(other)
    assert before.min() / before.max() < 0.8 <= on_val.min() / on_val.max()
    assert facts["groupings"][0]["after"] == pytest.approx(on_test.min() / on_test.max())
    rows = tables()["test"]
    assert facts["accuracy"]["after"] == pytest.approx(other.score(rows[NUMBERS], rows["y"]))
    assert "(meets_limit.skops) is the least costly" in " ".join(str(better).split())
    assert not [*tmp_path.glob("retrained_*")]


@pytest.mark.parametrize(
    "make",
    [
        lambda: make_pipeline(encoding(), LogisticRegression()),
        lambda: make_pipeline(encoding(), forest()),
        lambda: LGBMClassifier(n_estimators=20, num_leaves=4, verbose=-1, n_jobs=1),
    ],
)
def test_a_model_that_reads_the_group_is_offered_without_it_and_never_reads_it_more(make):
    columns = [*NUMBERS, "sex"]
    splits = {name: table.astype({"sex": "category"}) for name, table in tables().items()}
    model = make().fit(splits["train"][columns], splits["train"]["y"])
    better = improved(model, **splits, strengths=4)
    rows = splits["test"][columns]
    swapped = rows.assign(sex=rows["sex"].map({"F": "M", "M": "F"}).astype(rows["sex"].dtype))

    def effect(each):
        return np.abs(each.predict_proba(rows) - each.predict_proba(swapped)).mean()

    assert str(better).startswith("Your model reads 'sex'")
    # A shuffle gives half the rows the other sex.
    assert better.summary["reads"]["sex"] == pytest.approx(effect(model) / 2, rel=0.15)
    assert effect(better.others["without_group"]) == 0
    assert all(effect(each) < effect(model) for each in better.others.values())
    assert not better.found or effect(better.model) < effect(model)


def test_a_candidate_that_leans_on_the_group_is_never_handed_over():
    """Steering on the real rows closes the gap by turning the group's own coefficients round."""
    splits = {name: table.assign(y=table["by_proxy"]) for name, table in tables().items()}
    model = make_pipeline(encoding(), LogisticRegression())
    model.fit(splits["train"][[*NUMBERS, "sex"]], splits["train"]["y"])
    better = improved(model, **splits, epsilon=1.0, guards=None)
    table = better.trade_off
    is_barred = table["outcome"] == "leans more on the group"
    assert (table["group_effect"] > 1).any() and is_barred[table["group_effect"] > 1].all()
    assert not is_barred[[other["candidate"] for other in better.summary["others"].values()]].any()


def test_unnamed_dummies_of_the_group_are_found_with_their_siblings(monkeypatch):
    def stop(inputs, _):
        raise LookupError(inputs.places)

    monkeypatch.setattr(GroupInputs, "effects", stop)
    splits, groups = {}, {}
    for name, table in tables().items():
        dummies = pd.get_dummies(table[["a", "coin", "region", "sex"]]).to_numpy(float)
        splits[name] = dummies, table["y"]
        groups["groups" if name == "test" else f"{name}_groups"] = table["region"] == "B"
    with pytest.raises(LookupError) as stopped:
        model = LogisticRegression().fit(*splits["train"])
        dv.improve(model, **splits, **groups, goal="selection_gap")
    assert [*stopped.value.args[0].values()] == [[(0, column) for column in range(3, 11)]]


@pytest.mark.parametrize(
    ("estimator", "options"),
    [
        (KNeighborsClassifier(40), {}),  # it takes no weights
        (
            RandomForestClassifier(
                15, min_samples_leaf=20, class_weight="balanced", random_state=0
            ),
            {},
        ),
        (forest(), {"favourable": "no"}),
        (forest(), {"threshold": 0.3}),
        (forest(), {"goal": "equalized_odds", "target": "by_proxy"}),
        (forest(), {"at_most": 0.06}),
    ],
)
def test_other_learners_rules_and_goals(estimator, options):
    train = tables()["train"]
    model = estimator.fit(train[NUMBERS], train[options.get("target", "y")])
    better = improved(model, epsilon=0.2, guards=None, strengths=4, **options)
    table = better.table.query("split == 'test'").set_index("figure")
    goal = table.loc[better.summary["goal"]]
    assert better.summary["way"] == "retrained"
    assert better.trade_off[f"test_{goal.name}"].min() < 0.7 * goal["before"]
    assert (
        better.trade_off["test_selection_rate"] - table["before"]["selection_rate"]
    ).abs().max() < 0.08


def test_an_interrupted_search_resumes_from_its_refits(of_a_forest, tmp_path, monkeypatch):
    model, uninterrupted, _ = of_a_forest
    fit, calls = TowardBlindRule.__call__, []

    def interrupted(recipe, *args):
        calls.append((recipe.cells, recipe.allowed_gap))
        if len(calls) == 3:
            raise KeyboardInterrupt
        return fit(recipe, *args)

    monkeypatch.setattr(TowardBlindRule, "__call__", interrupted)
    with pytest.raises(KeyboardInterrupt):
        improved(model, groups=["sex", "region"], out=tmp_path)
    resumed = improved(model, groups=["sex", "region"], out=tmp_path)
    assert calls[3] == calls[2]
    pd.testing.assert_frame_equal(resumed.trade_off, uninterrupted.trade_off)


def test_one_table_is_judged_by_cross_validation(monkeypatch):
    def plan(context, options):
        own_rows = OwnRowsStep(context, filled(ForecastOptions, options) | {"retrainings": 4}, None)
        forecast = CrossValidatedStep(own_rows, 4)
        return Plan(AlternativesStep(context, options, lambda: forecast), [own_rows, forecast])

    monkeypatch.setattr("diverse_tf.workflows.one_table.improve_plan", plan)
    columns = [*NUMBERS, "sex"]
    model = fitted(make_pipeline(encoding(), LogisticRegression()), columns)
    better = dv.improve(model, tables()["train"], **ROLES, goal="selection_gap", strengths=4)
    assert better.summary["is_cross_validated"]
    assert better.trade_off["differs"].str.startswith("retrained without 'sex'").all()
    on_new_rows = rates(better.others["meets_limit"], "test", columns)
    assert on_new_rows.min() / on_new_rows.max() > 0.75


def test_groups_that_mean_nothing_get_no_model(of_a_forest):
    better = improved(of_a_forest[0], groups=["coin", "region"])
    assert not better.found and not better.others and len(better.trade_off) <= 3


def test_a_review_aims_at_the_limits_that_fail_and_at_no_other(monkeypatch):
    monkeypatch.setattr("diverse_tf.steps.reasons.leading_reasons", lambda *_: {})
    model = fitted(LogisticRegression())
    limits = {"gap.selection_rate": 0.5, "gap.true_positive_rate": 0.002}
    result = dv.review(model, **tables(), **ROLES, **SMALL_REVIEW, max=limits)
    met = result.steps["selection_gap"].summary["limit"]
    assert met["bound"] == 0.5 and not met["is_failed"]
    assert result.steps["tpr_gap"].summary["limit"]["bound"] == 0.002
    assert result.steps["equalized_odds"].summary["limit"] is None
