"""A model that was fitted to all of train, and comes with test rows but no validation rows."""

import json
from dataclasses import replace

import keras
import numpy as np
import pandas as pd
import pytest
import skops.io
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import log_loss
from sklearn.naive_bayes import GaussianNB

import diverse_tf as dv
from diverse_tf.data.options import filled
from diverse_tf.improving.goal_rows import Goal
from diverse_tf.models.retrainer import Fold, Recipe, Training
from diverse_tf.models.row_draws import RowDraw
from diverse_tf.retraining.cross_fitting import CrossFitting
from diverse_tf.retraining.store import RefitStore
from diverse_tf.runs.named_figures import RunFigures
from diverse_tf.runs.stated_limits import judge_limits
from diverse_tf.workflows import one_table
from diverse_tf.workflows.options import ForecastOptions
from tests.cli.test_commands import diverse
from tests.retraining.test_new_rows import table

pytestmark = [
    pytest.mark.usefixtures("undrawn"),
    pytest.mark.filterwarnings("ignore::diverse_tf.DiverseWarning"),
]

FEATURES = [*"abcd"]
TRAIN = table(400, 0).assign(sex=["F", "M"] * 200)
LATER = table(1000, 1).assign(sex=["M", "F"] * 500)
X, Y = TRAIN[FEATURES], TRAIN["y"].to_numpy()
OPTIONS = {"test": LATER, "target": "y", "retrainings": 4, "progress": False}
DRAW = RowDraw(len(Y), None, Y)


def held_out(model, rows):
    """Return each training row's score by a fit on the `rows` that are outside its fold."""
    scores = np.zeros(len(Y))
    for fold in DRAW.folds(5, 0):
        others = rows[~np.isin(rows, fold.rows)]
        refit = clone(model).fit(X.iloc[others], Y[others])
        scores[fold.rows] = refit.predict_proba(X.iloc[fold.rows])[:, 1]
    return scores


def caveats(result):
    return {caveat["code"]: caveat["message"] for caveat in result.summary["caveats"]}


def network(**fit_options):
    keras.utils.set_random_seed(0)
    layers = keras.layers.Dense(8, "relu"), keras.layers.Dense(1, "sigmoid")
    model = keras.Sequential([keras.Input((4,)), *layers])
    model.compile(keras.optimizers.Adam(0.03), "binary_crossentropy")
    model.fit(X.to_numpy("float32"), Y, batch_size=50, epochs=8, verbose=0, **fit_options)
    return model


@given(st.integers(0, 99), st.booleans(), st.booleans())
def test_a_folds_fit_has_the_rows_of_its_refit_less_the_fold(seed, by_cluster, resample):
    rng = np.random.default_rng(seed)
    clusters = rng.integers(60, size=200) if by_cluster else None
    draw = RowDraw(200, clusters, rng.integers(2, size=200))
    training = Training(seed, resample, 0 if resample else 0.1)
    whole = draw.rows(training, 3)
    for fold in draw.folds(5, seed):
        rows = draw.rows(training._replace(fold=Fold(fold.rows, follows_the_draw=True)), 3)
        assert [*rows] == [row for row in whole if row not in fold.rows]


def test_the_figures_are_those_of_plain_loops():
    model = GaussianNB().fit(X, Y)
    result = dv.review(
        model, TRAIN, **OPTIONS, epsilon=0.002, guards={}, goals=[], rank_features=False
    )
    drawn = [DRAW.rows(Training(0, new_rows=0.1), run) for run in range(4)]
    refits = [clone(model).fit(X.iloc[rows], Y[rows]) for rows in drawn]
    before = model.predict(LATER[FEATURES])
    changed = np.array([refit.predict(LATER[FEATURES]) != before for refit in refits])
    stand_in = held_out(model, np.arange(len(Y)))
    losses = np.array([log_loss(Y, held_out(model, rows)) for rows in drawn])
    is_member = losses <= log_loss(Y, stand_in) + 0.002
    summary = result.summary
    assert 0 < is_member.sum() < 4
    assert summary["expected_churn"] == pytest.approx(changed.mean())
    assert summary["ambiguity"] == pytest.approx(changed[is_member].any(axis=0).mean())
    assert summary["reference_accuracy"]["val"] == pytest.approx(np.mean((stand_in > 0.5) == Y))
    assert summary["reference_accuracy"]["test"] == pytest.approx(np.mean(before == LATER["y"]))
    np.testing.assert_allclose(result.candidates["val_loss"], losses, rtol=1e-4)
    first = drawn[is_member.argmax()]
    on_val = result.on_validation().predictions
    np.testing.assert_allclose(on_val[0, :, 1], held_out(model, first), atol=1e-6)
    assert result.export(0).class_count_.sum() == len(first)
    assert not summary["caveats"]


def test_a_model_that_has_memorised_its_rows_is_judged_as_on_unseen_ones():
    model = RandomForestClassifier(15, random_state=0).fit(X, Y)
    result = dv.review(model, TRAIN, **OPTIONS, goals=[], epsilon=10)
    accuracy = result.summary["reference_accuracy"]
    assert accuracy["train"] > 0.97
    assert accuracy["val"] == pytest.approx(accuracy["test"], abs=0.06)
    # On their own rows, forests lean on the noise in c and d too.
    importance = result.features.set_index("feature")["importance"]
    assert importance[["a", "b"]].min() > importance[["c", "d"]].max()


def test_a_review_searches_a_refit_and_opens_again(tmp_path):
    model = LogisticRegression().fit(X, Y)
    options = OPTIONS | {
        "groups": "sex",
        "candidates": 8,
        "goals": ["stability"],
        "out": tmp_path / "run",
    }
    result = dv.review(model, TRAIN, **options)
    scores = model.predict_proba(LATER[FEATURES])[:, 1]
    assert not result.summary["caveats"]
    assert [*result.summary["review"]["skipped"]] == ["learning_curve"]  # for so few retrainings
    searched = result.summary["search_on_a_refit"]
    # The limits on the set hold for whichever finds more: the search, or the refits.
    further = searched | {"ambiguity": 0.6, "discrepancy": 0.5, "discrepancy_interval": [0.4, 0.6]}
    run = replace(result._run, summary=result.summary | {"search_on_a_refit": further})
    judged = {line.limit.figure: line for line in judge_limits(run).lines}
    assert (judged["discrepancy"].value, judged["discrepancy"].status) == (0.5, "failed")
    assert RunFigures(run).value("ambiguity", "max")[0] == 0.6
    assert searched["rows"] == {"train": 320, "val": 80, "test": 1000}
    fold = DRAW.folds(5, 0)[0].rows
    others = TRAIN.drop(index=fold)
    refit = clone(model).fit(others[FEATURES], others["y"])
    splits = others, TRAIN.iloc[fold], LATER
    audit = dv.audit(refit, *splits, target="y", method="aimed", candidates=8, guards="strict")
    assert searched["ambiguity"] == pytest.approx(audit.summary["ambiguity"])
    page = (tmp_path / "run" / "report.html").read_text()
    for words in ("5-fold cross-validation of train", "ran on a refit without 80 rows"):
        assert words in page
        assert words in " ".join(repr(result).split())
    assert result.steps["stability"].summary["val_source"] == "cross-validation"
    result.save(tmp_path / "copy")
    for each in (result, dv.load(tmp_path / "copy"), dv.review(model, TRAIN, **options)):
        assert each.summary["verdict"] == result.summary["verdict"]
        np.testing.assert_allclose(each.samples["score"], scores, atol=1e-6)
        np.testing.assert_allclose(each.score(LATER[:3])["score"], scores[:3], atol=1e-6)
        assert f"{scores[7]:.3f}" in str(each.explain(row=7))
        assert isinstance(each.export(0), LogisticRegression)
        assert [*each.features["feature"][:2]] in (["a", "b"], ["b", "a"])
        for step in (each, each.steps["forecast"]):
            stand_in = step.on_validation().reference[:, 1]
            np.testing.assert_allclose(stand_in, held_out(model, np.arange(400)), atol=1e-5)


@pytest.mark.parametrize("stop", [7, 22])
def test_an_interrupted_review_resumes_to_the_same_figures(tmp_path, monkeypatch, stop):
    model = LogisticRegression().fit(X, Y)
    options = OPTIONS | {"test": LATER[:60], "retrainings": 6, "candidates": 2}
    whole = dv.review(model, TRAIN, **options)
    add_fold, calls = CrossFitting._add_fold, []

    def interrupted(self, refits, *arguments):
        calls.append([*refits])
        if len(calls) == stop:
            raise KeyboardInterrupt
        add_fold(self, refits, *arguments)

    monkeypatch.setattr(CrossFitting, "_add_fold", interrupted)
    with pytest.raises(KeyboardInterrupt):
        dv.review(model, TRAIN, out=tmp_path, **options)
    resumed = dv.review(model, TRAIN, out=tmp_path, **options)
    assert ([0, 1, 2, 3, 4] in calls[stop:]) == (stop == 7)
    assert resumed.summary["verdict"] == whole.summary["verdict"]
    assert resumed.steps["stability"].table.equals(whole.steps["stability"].table)


def test_the_steadier_model_draws_on_all_of_train():
    model = RandomForestClassifier(3, random_state=0).fit(X, Y)
    options = OPTIONS | {"retrainings": None}
    steadier = dv.improve(model, TRAIN, **options, goal="stability", size=4, new_rows=0)
    assert "by cross-validation" in " ".join(repr(steadier).split())
    assert {forest._n_samples for forest in steadier.model.estimators_} == {len(TRAIN)}
    accuracy = steadier.table.set_index(["split", "figure"])["after"]["test", "accuracy"]
    assert accuracy == pytest.approx(steadier.model.score(LATER[FEATURES], LATER["y"]))


def with_a_strong_penalty(train, val, seed):
    return LogisticRegression(C=0.01).fit(train.whole.x, train.whole.y)


@pytest.mark.parametrize("test", [None, LATER], ids=["one table", "later rows"])
def test_another_recipe_is_judged_on_unseen_rows_and_fitted_to_all(tmp_path, test):
    study = dv.Study(LogisticRegression().fit(X, Y), TRAIN, test=test, target="y", groups="sex")
    options = filled(ForecastOptions, {"retrainings": 4})
    forecast = one_table.forecast_plan(study._context.for_a_verb(), options).main
    forecast.rows()
    retrainer = forecast.retrainer
    training = Training(0, recipe=Recipe("penalty", with_a_strong_penalty))
    RefitStore(retrainer, tmp_path).refits([0], training)
    read_back = RefitStore(retrainer, tmp_path).refits([0], training)
    penalised = LogisticRegression(C=0.01).fit(X, Y)
    on_val = held_out(penalised, np.arange(400))
    on_test = on_val if test is None else penalised.predict_proba(test[FEATURES])[:, 1]
    for split, expected in {"val": on_val, "test": on_test}.items():
        [scored] = retrainer.evaluate(split, read_back)
        np.testing.assert_allclose(scored.predictions[:, 1], expected, atol=1e-5)
    np.testing.assert_allclose(retrainer.deliverable(training).coef_, penalised.coef_)
    context = forecast.context
    assert [*context.groups()["val"]["sex"]] == [*TRAIN["sex"]]
    goal = Goal.of("selection_gap", None, context.parts, forecast.data, context.groups(), 0)
    assert [*goal.cases["val"].groups] == [0, 1] * 200


def test_arrays_a_regression_and_the_users_own_training():
    def arrays(rows):
        return rows[["b", "c"]].to_numpy(), (rows["a"] + rows["b"]).to_numpy()

    sizes = set()

    def refit(train, val, seed):
        assert val is None
        sizes.add(len(train[1]))
        return LinearRegression().fit(*train)

    model = LinearRegression().fit(*arrays(TRAIN))
    groups = {"groups": LATER["sex"], "train_groups": TRAIN["sex"]}
    result = dv.review(
        model, arrays(TRAIN), test=arrays(LATER), refit=refit, new_rows=0.1, candidates=4, **groups
    )
    assert {400, 333, 320} <= sizes
    assert 0 < result.summary["expected_change"] < 0.1
    assert result.summary["search_on_a_refit"]["prediction_range"] > 0


def test_a_network_is_cross_validated_and_searched_on_a_refit(tmp_path):
    options = OPTIONS | {"candidates": 4, "goals": [], "features": FEATURES, "out": tmp_path}
    result = dv.review(network(), TRAIN, **options)
    accuracy = result.summary["reference_accuracy"]
    assert accuracy["val"] == pytest.approx(accuracy["test"], abs=0.06)
    assert result.summary["search_on_a_refit"]["members"]
    exported = dv.load(tmp_path).export(0)(LATER[FEATURES].to_numpy("float32"))
    first = result.rashomon_set.predictions[0, :, 1]
    np.testing.assert_allclose(np.ravel(exported), first, atol=1e-4)


def test_the_rows_that_a_validation_split_kept_out_are_the_validation_rows():
    model = network(validation_split=0.2)
    summary = dv.forecast(model, TRAIN, **OPTIONS, features=FEATURES).summary
    assert summary["rows"]["val"] == 80
    assert summary["forecast"]["validation_split"] == 0.2
    last_loss = model.history.history["val_loss"][-1]
    assert summary["reference_loss"]["val"] == pytest.approx(last_loss, rel=1e-3)
    assert not summary["caveats"]


def test_a_review_that_cannot_retrain_the_model_says_why_it_draws_from_train(tmp_path):
    model = LogisticRegression().fit(X, np.where(X["c"] > 1, 1, Y))
    for _ in range(2):
        result = dv.review(model, TRAIN, **OPTIONS, candidates=4, out=tmp_path)
        assert "did not reproduce your model" in caveats(result)["held_out_val"]
        assert "which your model may have been fitted to" in result.summary["verdict"]
        assert result.summary["source"] == "search"


def test_a_function_that_ignores_its_rows_is_not_taken_for_cross_validated(tmp_path):
    def refit(train, val, seed):
        return RandomForestClassifier(3, random_state=seed).fit(X, Y)

    result = dv.forecast(refit(None, None, 0), TRAIN, **OPTIONS, refit=refit, out=tmp_path)
    assert "does not seem to use the training rows" in caveats(result)["no_held_out_val"]
    assert "cross-validation" not in result.summary["verdict"]


def test_a_model_that_is_not_made_by_retraining_is_judged_on_rows_from_train_and_says_so():
    model = LogisticRegression().fit(X, Y)
    previous = LogisticRegression().fit(X[:100], Y[:100])
    options = OPTIONS | {"goal": "churn", "previous": previous, "strengths": 3, "distil": False}
    result = dv.improve(model, TRAIN, **options)
    assert "Cross-validation could not take their place" in caveats(result)["held_out_val"]
    assert "which your model may have been fitted to" in " ".join(repr(result).split())


def test_a_review_says_that_its_steered_models_were_judged_on_rows_from_train():
    train = table(1000, 2).assign(sex=["F", "M"] * 500)
    model = LogisticRegression().fit(train[FEATURES], train["y"])
    options = OPTIONS | {"groups": "sex", "goals": ["worst_group_error", "selection_gap"]}
    result = dv.review(model, train, **options, candidates=2, rank_features=False)
    assert result.steps["worst_group_error"].summary["rows"]["val"] == 100
    assert result.steps["selection_gap"].summary["rows"]["val"] == 1000  # it is retrained
    assert "fairer models were judged on a tenth of train" in result.summary["verdict"]
    assert result.summary["rows"]["val"] == 1000


def test_the_command_takes_test_rows_without_validation_rows(tmp_path):
    skops.io.dump(LogisticRegression().fit(X, Y), tmp_path / "model.skops")
    pd.concat([TRAIN.assign(part="train"), LATER.assign(part="test")]).to_csv(
        tmp_path / "rows.csv", index=False
    )
    flags = "--target", "y", "--split", "part", "--retrainings", 4, "--out", tmp_path / "run"
    result = diverse("forecast", tmp_path / "model.skops", tmp_path / "rows.csv", *flags)
    assert "cross-validation of train" in " ".join(result.output.split())
    summary = json.loads((tmp_path / "run" / "summary.json").read_text())
    assert summary["rows"] == {"train": 400, "val": 400, "test": 1000}
