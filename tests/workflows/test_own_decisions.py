"""A fitted model decides, and reads its columns, as it does by itself."""

import keras
import lightgbm
import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import diverse_tf as dv
from tests import loans
from tests.loans import NUMBERS, TABLES, codes

pytestmark = [
    pytest.mark.filterwarnings("ignore::diverse_tf.DiverseWarning"),
    pytest.mark.usefixtures("undrawn"),
]

TRAIN, VAL, TEST = TABLES.values()
ROLES = {"target": "approved", "ids": "id", "groups": "sex", "rank_features": False}


def deciding_at(threshold):
    strict = FixedThresholdClassifier(LogisticRegression(), threshold=threshold)
    return make_pipeline(StandardScaler(), strict).fit(TRAIN[NUMBERS], TRAIN["approved"])


MODELS = {"strict": deciding_at(0.7), "even": deciding_at(0.5), "lax": deciding_at(0.4)}


def decisions(rows):
    return np.array([model.predict(rows[NUMBERS]) for model in MODELS.values()])


def test_every_figure_follows_each_models_predict(tmp_path):
    result = dv.compare(MODELS, TEST, VAL, **ROLES, out=tmp_path)
    flips, right = decisions(TEST) != decisions(TEST)[0], decisions(VAL) == [VAL["approved"]]
    for own in (result, dv.load(tmp_path)):
        assert own.samples["decision"].tolist() == decisions(TEST)[0].tolist()
        np.testing.assert_allclose(own.samples["disagreement"], flips.mean(axis=0))
        np.testing.assert_allclose(own.candidates["val_accuracy"], right.mean(axis=1))
        assert own.summary["reference_accuracy"]["val"] == right[0].mean()
        assert own.by_epsilon["ambiguity"].iloc[-1] == flips.any(axis=0).mean() > 0.1
        assert own.groups["contested"].sum() == flips.any(axis=0).sum()
        assert own.on_validation().votes()[:, 1].sum() == (decisions(VAL) == "yes").sum()
    assert result.score(TEST[:90])["disagreement"].equals(result.samples["disagreement"][:90])


def test_a_guard_sees_those_decisions_and_a_users_rule_overrides_them():
    guarded = dv.compare(MODELS, TEST, VAL, **ROLES, guards={"selection_rate": 0.1})
    assert guarded.candidates["member"].tolist() == [True, False, False]
    assert guarded.summary["ambiguity"] is None and guarded.samples["disagreement"].isna().all()
    with pytest.raises(dv.DiverseError, match="admitted no model but its reference"):
        guarded.score(TEST)
    told = dv.compare(MODELS, TEST, **ROLES, threshold=0.6)
    assert told.summary["ambiguity"] == 0 and "own_threshold" in codes(told)


def test_a_loaded_comparison_scores_by_the_users_threshold(tmp_path):
    result = dv.compare(MODELS, TEST, **ROLES, threshold=0.6, out=tmp_path)
    pd.testing.assert_frame_equal(dv.load(tmp_path).score(TEST), result.score(TEST))


def test_a_previous_model_keeps_its_threshold(lender, monkeypatch):
    monkeypatch.setattr("diverse_tf.improving.search._EFFORTS", {np.inf: (1, 64)})
    options = {"target": "approved", "features": NUMBERS, "strengths": 2, "compile": "graph"}
    table = dv.improve(lender, **TABLES, **options, goal="churn", previous=MODELS["strict"]).table
    own = np.ravel(lender(loans.arrays("test")[0]) > 0.5)
    before = table.query("split == 'test' and figure == 'churn'")["before"].item()
    assert before == np.mean(own != (decisions(TEST)[0] == "yes"))


@pytest.mark.parametrize("preprocess", [None, lambda table: table[NUMBERS]])
def test_a_booster_gets_its_columns_by_name(preprocess):
    orders, settings = (NUMBERS, NUMBERS[::-1]), {"objective": "binary", "verbose": -1}
    rows = (lightgbm.Dataset(TRAIN[own], TRAIN["approved"] == "yes") for own in orders)
    old, new = (lightgbm.train(settings | {"num_threads": 1}, own, 5) for own in rows)
    result = dv.compare([old, new], TEST, **ROLES, preprocess=preprocess)
    np.testing.assert_allclose(
        result.rashomon_set.predictions[1, :, 1], new.predict(TEST[orders[1]])
    )
    with pytest.raises(dv.DiverseError, match="fitted to 'debt'"):
        dv.compare([old, new], TEST.rename(columns={"debt": "loans"}), **ROLES)


def test_a_text_pipeline_gets_its_column_as_a_series():
    notes = pd.DataFrame({"note": ["good fine", "bad poor", "good poor", "fine bad bad"] * 10})
    y, kinds = np.array([1, 0, 1, 0] * 10), (LogisticRegression(), MultinomialNB())
    models = [make_pipeline(CountVectorizer(), kind).fit(notes["note"], y) for kind in kinds]
    result = dv.compare(models, notes)
    assert result.samples["reference_class"].tolist() == y.tolist()
    assert result.score(notes[1:2])["reference_class"].tolist() == [0]
    with pytest.raises(dv.DiverseError, match=r"1 predictions for 40 rows.*'note' as a Series"):
        dv.compare([lambda x, own=own: own.predict(x) for own in models], notes)


@pytest.mark.parametrize("names", [[*"ABCDEFGHJ", "i"], [*map(str, range(1, 11))]])
def test_an_order_of_the_classes_that_differs_in_few_is_not_passed_over(names):
    names = np.array([f"c{name}" for name in names])
    y = np.r_[np.arange(10), np.arange(600) % 8 + (names[0] == "c1")]
    probs = 0.9 * np.eye(10)[y] + 0.01
    with pytest.raises(dv.DiverseError, match=", ".join(map(repr, names.tolist()))):
        dv.compare([probs, probs], (None, names[y]))
    told = dv.compare([probs, probs], (None, names[y]), classes=names)
    assert told.summary["reference_accuracy"]["test"] == 1


def test_bare_decisions_are_judged_by_accuracy_and_cannot_be_ranked():
    y = np.arange(1000) % 2
    given = {k: np.where(np.arange(1000) < k, 1 - y, y) for k in (100, 105, 150)}
    assert dv.compare(given, (None, y), (given, y)).candidates["member"].tolist() == [1, 1, 0]
    with pytest.raises(dv.DiverseError, match="gives only decisions"):
        dv.compare(given, (None, y), top_k=10)


def test_scores_without_labels_need_their_task():
    models, x = [lambda x: 3 * x[:, 0], lambda x: 3 * x[:, 1]], loans.arrays("test")[0]
    with pytest.raises(dv.DiverseError, match="logits or a quantity"):
        dv.compare(models, (x, None))
    changed = dv.compare(models, (x, None), task="classification").summary["changes"]["changed"]
    assert changed == np.sum((x[:, 0] > 0) != (x[:, 1] > 0))


class Strict(keras.Sequential):
    def predict(self, x):
        return np.asarray(self(x)) > 0.7


def test_a_keras_model_with_a_predict_of_its_own_is_audited_at_that_threshold(lender):
    model, quick = Strict([keras.Input((3,)), lender]), {"candidates": 2, "rank_features": False}
    with pytest.raises(dv.DiverseError, match=r"own predict\(\) decides \d+ of 256 rows otherwise"):
        loans.loan_audit(model, **quick)
    decided = loans.loan_audit(model, **quick, threshold=0.7).samples["reference_class"]
    assert decided.tolist() == model.predict(loans.arrays("test")[0]).ravel().tolist()
