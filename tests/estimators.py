"""Small fitted models of each library, and of each way to wrap one, on the table of loans."""

from functools import cache

import catboost
import lightgbm
import numpy as np
import xgboost
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge, SGDClassifier
from sklearn.model_selection import GridSearchCV, TunedThresholdClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC

from tests.loans import NUMBERS, WITH_JOB

COLUMNS = [*NUMBERS, "job"]
TARGETS = ["approved", "is_approved", "grade", "amount"]


def _with_targets(table):
    score = table["income"] - table["debt"] + (table["approved"] == "yes")
    return table.assign(
        job=table["job"].astype("category"),
        is_approved=(table["approved"] == "yes") * 1,
        grade=np.digitize(score, [-0.5, 1]),
        amount=1000 * np.exp(score / 3),
    )


FULL = {name: _with_targets(table) for name, table in WITH_JOB.items()}
# Trees take these as they are.
WITH_GAPS = {
    name: table.assign(
        years=table["years"].where(table["years"] < 1), job=table["job"].where(table["debt"] < 2)
    )
    for name, table in FULL.items()
}


def light(kind=lightgbm.LGBMClassifier, **options):
    return kind(**{"n_estimators": 12, "num_leaves": 5, "verbose": -1, "n_jobs": 1} | options)


def extreme(kind=xgboost.XGBClassifier, **options):
    usual = {"n_estimators": 8, "max_depth": 2, "enable_categorical": True, "n_jobs": 1}
    return kind(**usual | options)


def cat(kind=catboost.CatBoostClassifier, **options):
    quiet = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
    return kind(**{"iterations": 12, "depth": 3, "learning_rate": 0.3} | quiet | options)


def encoded(last, **options):
    steps = (StandardScaler(), NUMBERS), (OneHotEncoder(handle_unknown="ignore"), ["job"])
    return make_pipeline(make_column_transformer(*steps, **options), last)


def _light_booster(x, y):
    params = {"objective": "binary", "num_leaves": 5, "verbose": -1, "num_threads": 1}
    return lightgbm.train(params, lightgbm.Dataset(x, y), 12)


def _extreme_booster(x, y):
    params = {"objective": "multi:softmax", "num_class": 3, "max_depth": 2, "nthread": 1}
    return xgboost.train(params, xgboost.DMatrix(x, y, enable_categorical=True), 5)


# The tables, the target, and from x and y to the fitted model.
KINDS = {
    "lightgbm": (WITH_GAPS, "approved", lambda *rows: light().fit(*rows)),
    "lightgbm of three": (WITH_GAPS, "grade", lambda *rows: light().fit(*rows)),
    "lightgbm booster": (WITH_GAPS, "is_approved", _light_booster),
    "lightgbm tweedie": (
        FULL,
        "amount",
        lambda *rows: light(lightgbm.LGBMRegressor, objective="tweedie").fit(*rows),
    ),
    "xgboost": (WITH_GAPS, "is_approved", lambda *rows: extreme().fit(*rows)),
    "xgboost regressor": (FULL, "amount", lambda *rows: extreme(xgboost.XGBRegressor).fit(*rows)),
    "xgboost booster": (WITH_GAPS, "grade", _extreme_booster),
    "catboost": (FULL, "approved", lambda *rows: cat().fit(*rows, cat_features=["job"])),
    "catboost of three": (FULL, "grade", lambda *rows: cat().fit(*rows, cat_features=["job"])),
    "catboost regressor": (
        FULL,
        "amount",
        lambda *rows: encoded(cat(catboost.CatBoostRegressor)).fit(*rows),
    ),
    "logistic": (FULL, "approved", lambda *rows: encoded(LogisticRegression()).fit(*rows)),
    "sparse, one against the rest": (
        FULL,
        "grade",
        lambda *rows: encoded(
            SGDClassifier("log_loss", alpha=0.02, random_state=0), sparse_threshold=1
        ).fit(*rows),
    ),
    "ridge": (FULL, "amount", lambda *rows: encoded(Ridge()).fit(*rows)),
    "poisson": (FULL, "amount", lambda *rows: encoded(PoissonRegressor()).fit(*rows)),
    "calibrated": (
        FULL,
        "approved",
        lambda *rows: CalibratedClassifierCV(encoded(light()), cv=2).fit(*rows),
    ),
    "tuned": (
        FULL,
        "approved",
        lambda *rows: TunedThresholdClassifierCV(
            encoded(LogisticRegression()), scoring="f1_macro", cv=2, thresholds=12
        ).fit(*rows),
    ),
    "searched": (
        FULL,
        "is_approved",
        lambda *rows: GridSearchCV(extreme(), {"max_depth": [1, 2]}, cv=2).fit(*rows),
    ),
    "forest": (
        FULL,
        "approved",
        lambda *rows: encoded(RandomForestClassifier(10, min_samples_leaf=8, random_state=0)).fit(
            *rows
        ),
    ),
    "svm": (FULL, "approved", lambda *rows: encoded(SVC()).fit(*rows)),
}
WITHOUT_KNOBS = ["forest", "svm"]
WITH_KNOBS = [name for name in KINDS if name not in WITHOUT_KNOBS]


@cache
def fitted(kind):
    tables, target, fit = KINDS[kind]
    return fit(tables["train"][COLUMNS], tables["train"][target])


def data_of(kind):
    """The arguments of a verb."""
    tables, target, _ = KINDS[kind]
    return {**tables, "target": target, "ids": "id", "groups": "sex"}


def own_predictions(model, x):
    """By its library alone, in the form that a task has them."""
    if isinstance(model, xgboost.Booster):
        raw = model.predict(xgboost.DMatrix(x, enable_categorical=True), output_margin=True)
        return np.exp(raw) / np.exp(raw).sum(axis=1, keepdims=True)
    if isinstance(model, lightgbm.Booster):
        return np.column_stack([1 - model.predict(x), model.predict(x)])
    return getattr(model, "predict_proba", model.predict)(x)
