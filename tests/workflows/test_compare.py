import re

import keras
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from xgboost import XGBClassifier

import diverse_tf as dv
from tests.loans import (
    NUMBERS,
    ROLES,
    TABLES,
    WITH_JOB,
    arrays,
    codes,
    dict_model,
    fitted_models,
    versions,
)

pytestmark = pytest.mark.filterwarnings("ignore:There are no validation rows")
only_decisions = pytest.mark.filterwarnings("ignore:.*only decisions")

TEST, (X, Y) = TABLES["test"], arrays("test")
WORDS = np.array(["no", "yes"])


def scores(split):
    x = TABLES[split][NUMBERS]
    return {name: model.predict_proba(x)[:, 1] for name, model in fitted_models().items()}


P = scores("test")
DECIDED = {name: (p > 0.5).astype(int) for name, p in P.items()}


@only_decisions
@pytest.mark.parametrize("labels", [Y, WORDS[Y], Y == 1, np.eye(2)[Y], None])
@pytest.mark.parametrize(
    "predictions",
    [
        P,
        list(P.values()),
        np.array(list(P.values())),
        np.array([np.column_stack([1 - p, p]) for p in P.values()]),
        pd.DataFrame(P),
        {name: p[:, None].astype("float32") for name, p in P.items()},
        {name: p.tolist() for name, p in DECIDED.items()},
        {name: p > 0.5 for name, p in P.items()},
        {**P, "forest": DECIDED["forest"].astype(float)},
    ],
)
def test_each_form_of_predictions_gives_the_same_rows(predictions, labels):
    result = dv.compare(predictions, test=(None, labels))
    against = np.mean([d != DECIDED["linear"] for d in DECIDED.values()], axis=0)
    np.testing.assert_array_equal(result.samples["disagreement"], against)
    accuracy = {} if labels is None else {"test": np.mean(DECIDED["linear"] == Y)}
    assert result.summary["reference_accuracy"] == accuracy
    assert "no_validation" in codes(result) and "near_chance" not in codes(result)


@only_decisions
@pytest.mark.parametrize("names", [WORDS, np.array([-1, 1]), np.array([1, 2])])
def test_labels_keep_their_own_names(names):
    predictions = {name: names[decided] for name, decided in DECIDED.items()}
    for test in ((None, names[Y]), None):
        result = dv.compare(predictions, test)
        assert result.samples["decision"].tolist() == names[DECIDED["linear"]].astype(str).tolist()
    assert "only_decisions" in codes(result)


@only_decisions
def test_two_versions_tell_what_changed_and_for_whom(tmp_path):
    table = pd.DataFrame(
        {
            "truth": list("aaabbbcc"),
            "old": list("aabbbacb"),
            "new": list("abaccacc"),
            "site": list("xxxxyyyy"),
        }
    )
    with pytest.warns(dv.DiverseWarning, match="fewer than 30"):
        result = dv.compare(table, target="truth", groups="site", out=tmp_path)
    facts = result.summary["changes"]
    assert (facts["changed"], facts["right_to_wrong"], facts["wrong_to_right"]) == (5, 3, 2)
    ways = {(way["from_class"], way["to_class"]): way["rows"] for way in facts["transitions"]}
    assert ways == {(1, 2): 3, (0, 1): 1, (1, 0): 1}
    counts = result.changes.set_index("group")[["changed", "right_to_wrong", "wrong_to_right"]]
    assert counts.T.to_dict("list") == {"all rows": [5, 3, 2], "x": [3, 2, 1], "y": [2, 1, 1]}
    printed = " ".join(repr(result).split())
    assert "5 of 8 decisions (62.5%)" in printed and "3 from 'b' to 'c'" in printed
    page = (tmp_path / "report.html").read_text("utf-8")
    assert re.search("<td>b</td><td>c</td><td><a [^>]*>3</a>", page)
    back = dv.compare(table.drop(columns="site"), target="truth", reference="new")
    assert back.summary["changes"]["right_to_wrong"] == 2


def test_the_rule_is_that_of_from_models_and_the_reference_always_counts():
    models, (val_x, val_y) = fitted_models(), (TABLES["val"][NUMBERS], TABLES["val"]["approved"])
    losses = {name: log_loss(val_y, model.predict_proba(val_x)) for name, model in models.items()}
    worst, val, test = max(losses, key=losses.get), (val_x, val_y), (TEST[NUMBERS], WORDS[Y])
    for rule in ({"epsilon": 0.005}, {"epsilon": 0.002, "score": "accuracy"}, {"alpha": 0.7}):
        expected = list(dv.from_models(models, val, **rule).models)
        result = dv.compare(models, test, val, reference=expected[0], rank_features=False, **rule)
        assert list(result.rashomon_set.models) == expected
    with pytest.warns(dv.DiverseWarning, match="does not meet the rule"):
        result = dv.compare(
            P, (None, Y), (scores("val"), val_y == "yes"), epsilon=0, reference=worst
        )
    table = result.candidates.set_index("model")
    assert table["val_loss"].to_dict() == pytest.approx(losses)
    assert set(table.query("member").index) == {worst, min(losses, key=losses.get)}
    assert codes(result) == ["weak_reference"]


def test_a_second_version_that_is_worse_still_shows_its_changes(tmp_path):
    def both(p):
        return {"old": p, "new": p**4}

    val = both(scores("val")["linear"]), arrays("val")[1]
    dv.compare(both(P["linear"]), (None, Y), val, out=tmp_path)
    result = dv.load(tmp_path)
    changed = (P["linear"] > 0.5) & (P["linear"] ** 4 <= 0.5)
    assert result.summary["members"] == 1
    assert result.changes.loc[0, ["changed", "1_to_0"]].tolist() == [changed.sum()] * 2
    assert (
        result.samples["other_class"] != result.samples["reference_class"]
    ).sum() == changed.sum()
    page = (tmp_path / "report.html").read_text("utf-8")
    assert f"{changed.sum()} of 400 decisions" in page and "Ambiguity" not in page


def test_a_threshold_rules_the_decisions():
    flips = np.array([(p > 0.8) != (P["linear"] > 0.8) for p in P.values()])
    assert dv.compare(P, threshold=0.8).summary["ambiguity"] == flips.any(axis=0).mean()


def test_models_of_several_libraries_each_read_their_own_columns(tmp_path):
    train, test = (WITH_JOB[n].astype({"job": "category"}) for n in ("train", "test"))
    encoder = make_column_transformer((OneHotEncoder(), ["job", "sex"]), remainder="passthrough")
    columns, y = ["sex", "job", "debt", "income"], train["approved"] == "yes"
    pipeline = make_pipeline(encoder, LogisticRegression()).fit(train[columns], y.astype(int))
    boosted = XGBClassifier(n_estimators=5, n_jobs=1, enable_categorical=True)
    boosted.fit(train[["years", "job", "income"]], y)
    network = dict_model()
    listed = keras.Model(network.inputs[::-1], network.output)
    models = {"pipeline": pipeline, "boosted": boosted, "network": network, "listed": listed}
    result = dv.compare(models, test, **ROLES, out=tmp_path)
    inputs = {name: keras.ops.convert_to_tensor(test[[name]].to_numpy()) for name in network.input}
    expected = [
        pipeline.predict_proba(test[columns])[:, 1],
        boosted.predict_proba(test[["years", "job", "income"]])[:, 1],
        *[np.asarray(network(inputs))[:, 0]] * 2,
    ]
    np.testing.assert_allclose(result.rashomon_set.probabilities[..., 1], expected, atol=1e-6)
    unread = result.importances == 0
    assert unread.loc[0, "years"] and unread.loc[1, "debt"] and unread.loc[2, "sex"]
    assert dv.load(tmp_path).features["feature"][0] == "income"


def test_the_ranking_is_permutation_importance_on_the_validation_rows():
    val = TABLES["val"][NUMBERS], TABLES["val"]["approved"]
    result = dv.compare(fitted_models(), (TEST[NUMBERS], None), val, epsilon=9, seed=3)
    expected = dv.ranking.permutation_importance(fitted_models(), *val, seed=3)
    np.testing.assert_allclose(result.importances, expected, atol=1e-9)


def test_an_x_that_only_the_models_understand_is_passed_as_it_is(tmp_path):
    x = sparse.csr_matrix(X)
    models = [LogisticRegression(C=c).fit(x, Y) for c in (1, 0.01)]
    result = dv.compare(models, (x, Y), out=tmp_path)
    assert result.summary["changes"]["changed"] == np.sum(
        models[0].predict(x) != models[1].predict(x)
    )
    assert result.features.empty and len(result.score(x[:7])) == 7


def test_keras_models_that_were_trained_further_are_not_stored(lender, tmp_path):
    models = versions(lender, 2)
    result = dv.compare(models, (X, Y), rank_features=False)
    models["v1"].set_weights(lender.get_weights())
    with pytest.warns(dv.DiverseWarning, match="trained further"):
        result.save(tmp_path)
    with pytest.raises(dv.DiverseError, match="compare the models again"):
        dv.load(tmp_path).score(X)


def test_other_predictions_do_not_pass_for_a_stored_run(tmp_path):
    dv.compare(P, out=tmp_path)
    with pytest.raises(dv.DiverseError, match="another run, which differs in 'model'"):
        dv.compare({**P, "forest": P["bayes"]}, out=tmp_path)


@only_decisions
def test_a_model_near_chance_is_named():
    with pytest.warns(dv.DiverseWarning, match="'forest' does little better than chance"):
        dv.compare({**P, "forest": np.random.default_rng(0).random(len(Y))}, (None, Y))


@pytest.mark.parametrize(
    ("models", "options", "cause"),
    [
        ({"a": P["bayes"]}, {}, "two models or more"),
        ({**P, "forest": P["forest"][1:]}, {}, "'linear' has 400 rows, but 'forest' 399"),
        (P, {"test": (None, Y[1:])}, "400 rows but 399 labels"),
        (P, {"groups": ["a", "b"]}, "2 values for 400 test rows"),
        ({**P, "forest": 100 * P["forest"]}, {}, "'forest' is .*neither a class nor a probability"),
        ({**P, "forest": np.where(Y, np.nan, 0.2)}, {}, "'forest' is empty"),
        ({**P, "forest": np.full((400, 2), 0.9)}, {}, "sum to 1"),
        ({**P, "forest": np.full((400, 3), 1 / 3)}, {}, "numbers of classes"),
        ({**P, "age": np.arange(400)}, {"test": (None, Y)}, "'age' is '2', which is not among"),
        ({**DECIDED, "id": np.arange(400)}, {}, "'id' has 400 different values"),
        (np.transpose(list(P.values())), {}, "pass a DataFrame"),
        (pd.DataFrame(P).assign(y=Y), {"target": "why"}, "no column 'why'"),
        (
            pd.DataFrame(P).assign(id=TEST["id"].to_numpy()[::-1]),
            {"test": TEST, **ROLES},
            "differ in their column 'id', or in its order",
        ),
        (P, {"reference": "tree"}, "'tree' is not among"),
        (P, {"epsilon": 0.1}, "no validation rows to judge on. Leave out 'epsilon'"),
        (P, {"val": ({"bayes": P["bayes"]}, Y)}, "no predictions of 'linear', 'forest'"),
        (P, {"test": (None, Y), "rank_features": True}, "needs fitted models"),
        ({**P, "forest": len}, {}, "only models or only predictions"),
        ([len, len], {"test": (None, Y)}, "need rows to predict"),
        ([LinearRegression().fit(X, Y)] * 2, {"test": (X, Y), "top_k": 0}, "top_k must be"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(models, options, cause, tmp_path):
    with pytest.raises(dv.DiverseError, match=cause):
        dv.compare(models, **options, out=tmp_path)
    assert not list(tmp_path.iterdir())


def test_what_needs_a_search_says_so():
    result = dv.compare(P)
    for use in (result.sensitivity, lambda: result.flip([0])):
        with pytest.raises(dv.DiverseError, match=r"dv\.audit and dv\.review search"):
            use()
    with pytest.raises(dv.DiverseError, match="no validation rows"):
        result.on_validation()
