import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from scipy.special import logit
from sklearn import metrics
from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.dummy import DummyClassifier
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.naive_bayes import GaussianNB
from xgboost import XGBClassifier, XGBRegressor

import diverse_tf as dv
from tests import digits

X, Y = load_breast_cancer(return_X_y=True, as_frame=True)
X = (X - X.mean()) / X.std()
TRAIN, VAL = (X[::2], Y[::2]), (X[1::2], Y[1::2])
SMALL = {"n_estimators": 15, "n_jobs": 1}


def test_classifiers_of_every_library():
    linear = LogisticRegression().fit(*TRAIN)
    fitted = {
        "linear": linear,
        "xgboost": XGBClassifier(**SMALL).fit(*TRAIN),
        "lightgbm": LGBMClassifier(verbose=-1, **SMALL).fit(*TRAIN),
        "dummy": DummyClassifier().fit(*TRAIN),
    }
    functions = {
        "sigmoid": lambda x: linear.predict_proba(x)[:, 1],
        "logit": linear.decision_function,
        "logits": lambda x: linear.predict_log_proba(x) + 3,
    }
    found = dv.from_models(fitted | functions, VAL, alpha=0.8, reference="xgboost")
    table = found.candidates.set_index("model")
    for name, model in fitted.items():
        assert table.loc[name, "val_score"] == model.score(*VAL)
        expected = metrics.log_loss(VAL[1], model.predict_proba(VAL[0]))
        assert table.loc[name, "val_loss"] == pytest.approx(expected, abs=1e-6)
    assert list(found.models) == ["linear", "xgboost", "lightgbm", *functions]
    np.testing.assert_allclose(found.probabilities[3:], found.probabilities[[0, 0, 0]], atol=1e-9)
    decisions = np.array([fitted[name].predict(VAL[0]) for name in list(fitted)[:3]])
    assert found.metrics()["ambiguity"] == (decisions != decisions[1]).any(axis=0).mean() > 0


def test_a_keras_model_with_one_hot_labels(mlp, result):
    found = dv.from_models([mlp], (digits.VAL[0], np.eye(10)[digits.VAL[1]]), epsilon=0)
    assert found.rule.reference_loss == pytest.approx(result.summary["reference_loss"]["val"], 1e-5)


def test_text_labels_and_a_model_without_probabilities():
    names = np.array(["malignant", "benign"])
    models = [m.fit(TRAIN[0], names[TRAIN[1]]) for m in (GaussianNB(), RidgeClassifier())]
    with pytest.warns(dv.DiverseWarning, match="only decisions"):
        found = dv.from_models(models, (VAL[0], names[VAL[1]]), epsilon=0.1, score="accuracy")
    assert found.candidates["val_score"].tolist() == [
        m.score(VAL[0], names[VAL[1]]) for m in models
    ]
    with pytest.raises(dv.DiverseError, match="holds 'Benign'"):
        dv.from_models(models[:1], (VAL[0], np.array(["malignant", "Benign"])[VAL[1]]), alpha=0)


def test_regressors_by_alpha_and_by_epsilon():
    x, y = load_diabetes(return_X_y=True, as_frame=True)
    kinds = LinearRegression(), XGBRegressor(**SMALL), LGBMRegressor(verbose=-1, **SMALL)
    models, val = [model.fit(x[::2], y[::2]) for model in kinds], (x[1::2], y[1::2])
    errors = np.array([metrics.mean_squared_error(val[1], m.predict(val[0])) for m in models])
    found = dv.from_models(models, val, epsilon=(share := np.median(errors) / errors.min() - 0.999))
    compared = dv.compare(
        models, val, val, epsilon=share, reference=errors.argmin(), rank_features=False
    )
    assert compared.rashomon_set.members.tolist() == found.members.tolist()
    assert found.members.tolist() == sorted(np.argsort(errors)[:2])
    np.testing.assert_allclose(found.candidates["val_score"], [m.score(*val) for m in models], 1e-5)
    first, second = (model.predict(val[0]) for model in found.models.values())
    assert found.metrics()["prediction_range"] == pytest.approx(np.abs(first - second).mean())
    assert list(found.within(0).models) == [errors.argmin()]
    with pytest.warns(dv.DiverseWarning, match="empty"):
        assert dv.from_models(models, val, alpha=0.99).metrics()["prediction_range"] is None

    ours = dv.ranking.permutation_importance(models[0], *val, repeats="all").iloc[0]
    options = {"scoring": "neg_mean_squared_error", "n_repeats": 60, "random_state": 0}
    theirs = permutation_importance(models[0], *val, **options)
    assert (np.abs(ours - theirs.importances_mean) < 4 * theirs.importances_std / 60**0.5).all()


@pytest.mark.parametrize(
    ("models", "options", "cause"),
    [
        ([GaussianNB()], {"alpha": 0}, "Model 0 cannot predict"),
        ([], {"alpha": 0}, "no models"),
        ([lambda x: logit(np.zeros(len(x)))], {"alpha": 0}, "finite"),
        ([lambda x: np.full((len(x), 2), 0.9)], {"alpha": 0}, "sum to 1"),
        ([lambda x: np.ones(3)], {"alpha": 0}, "3 predictions for 284 rows"),
        ([GaussianNB().fit(*TRAIN), LinearRegression().fit(*TRAIN)], {"alpha": 0}, "1 regresses"),
        ([GaussianNB().fit(*TRAIN)], {"alpha": 0, "score": "r2"}, "accuracy"),
        ([GaussianNB().fit(*TRAIN)], {"alpha": 0, "epsilon": 0}, "one of"),
    ],
)
def test_refusals(models, options, cause):
    with pytest.raises(dv.DiverseError, match=cause):
        dv.from_models(models, VAL, **options)


def test_whole_number_outputs_need_a_task():
    val = pd.DataFrame({"a": [0, 1, 2]}), [0, 1, 2]
    with pytest.raises(dv.DiverseError, match="task="):
        dv.from_models([lambda x: x["a"]], val, alpha=1)
    assert len(dv.from_models([lambda x: x["a"]], val, alpha=1, task="regression")) == 1
