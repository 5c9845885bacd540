"""A zoo of estimators as people fit them, on a table with each kind of column."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import catboost
import lightgbm
import numpy as np
import pandas as pd
import xgboost
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.ensemble import (
    GradientBoostingRegressor,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
)
from sklearn.impute import SimpleImputer
from sklearn.linear_model import (
    GammaRegressor,
    HuberRegressor,
    LogisticRegression,
    TweedieRegressor,
)
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    OneHotEncoder,
    OrdinalEncoder,
    StandardScaler,
)

from tests.estimators import cat, extreme, light

NUMBERS = ["income", "debt"]
CODED = [*NUMBERS, "region", "code", "owner"]
EVERY = [*CODED, "job", "month", "joined", "is_new"]
REGIONS, CODES = ["NA", "EU", "None", "APAC"], ["007", "010", "1E3", "A1"]
JOBS, MONTHS = [" clerk", " nurse", " café owner"], ["2020-01-05", "2020-02-05", "2020-03-05"]


def customers(rows, seed):
    """Each column moves the labels, so that a misread one shows in the scores."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(rows, 2)), columns=NUMBERS)
    signal = table["income"] - table["debt"] + rng.normal(0, 0.5, rows)
    for name, values in {"region": REGIONS, "code": CODES, "job": JOBS, "month": MONTHS}.items():
        places = rng.integers(len(values), size=rows)
        table[name], signal = np.array(values)[places], signal + (-1.0) ** places
    days = rng.integers(700, size=rows)
    table["joined"] = pd.Timestamp("2019-01-01") + pd.to_timedelta(days, "D")
    table["is_new"] = rng.random(rows) < 0.4
    table["owner"] = pd.array(rng.random(rows) < 0.5, "boolean")
    signal += days / 350 - 1.7 + table["is_new"] - table["owner"].astype(float)
    table["owner"] = table["owner"].mask(rng.random(rows) < 0.1)
    table["region"] = table["region"].mask(rng.random(rows) < 0.1)
    return table.astype({"code": "category"}).assign(
        yes=(signal > 0) * 1,
        truth=signal > 0,
        grade=np.digitize(signal, [-1, 1]),
        amount=np.exp(signal / 3),
        claims=rng.poisson(np.exp(signal / 3)),
    )


TABLES = {"train": customers(600, 0), "val": customers(300, 1), "test": customers(120, 2)}
AS_CATEGORIES = {
    name: table.astype({"region": pd.CategoricalDtype(REGIONS)}) for name, table in TABLES.items()
}


def days(table):
    return (table["joined"] - pd.Timestamp("2019-01-01")).dt.days.to_frame() / 700


def as_floats(table):
    return table.astype(float).fillna(0.5)


def of_every_column(last):
    """The codes are encoded behind an imputer, and so by a step that knows no names."""
    columns = make_column_transformer(
        (StandardScaler(), NUMBERS),
        (OneHotEncoder(handle_unknown="ignore"), ["region", "job", "month"]),
        (
            make_pipeline(
                SimpleImputer(strategy="most_frequent"), OneHotEncoder(handle_unknown="ignore")
            ),
            ["code"],
        ),
        (FunctionTransformer(days), ["joined"]),
        (FunctionTransformer(as_floats), ["owner", "is_new"]),
        sparse_threshold=0,
    )
    return make_pipeline(columns, last)


@dataclass(frozen=True)
class Ordinary:
    """`loss` is the one that a regressor must be judged by."""

    make: Callable
    target: str = "yes"
    columns: tuple = tuple(NUMBERS)
    loss: str | None = None
    fit: Callable = lambda model, x, y: model.fit(x, y)

    @property
    def tables(self):
        tables = TABLES if len(self.columns) == len(EVERY) else AS_CATEGORIES
        return {name: table[[*self.columns, self.target]] for name, table in tables.items()}


def _watching(**arguments):
    def fit(model, x, y):
        val = AS_CATEGORIES["val"]
        return model.fit(x, y, eval_set=[(val[x.columns], val[y.name])], **arguments)

    return fit


def _with_threshold(model, x, y):
    model.fit(x, y).set_probability_threshold(0.7)
    return model


def _logistic_objective(y, raw):
    chance = 1 / (1 + np.exp(-raw))
    return chance - y, chance * (1 - chance)


def _light_booster(**params):
    def fit(_, x, y):
        return lightgbm.train(params | {"verbose": -1, "num_leaves": 5}, lightgbm.Dataset(x, y), 12)

    return fit


def _light_regressor(objective, loss, target="amount", **options):
    def make():
        return light(lightgbm.LGBMRegressor, objective=objective, **options)

    return Ordinary(make, target, loss=loss)


def _extreme_regressor(objective, loss, target="amount", **options):
    def make():
        return extreme(xgboost.XGBRegressor, objective=objective, **options)

    return Ordinary(make, target, loss=loss)


def _cat_regressor(objective, loss, target="amount"):
    def make():
        return cat(catboost.CatBoostRegressor, loss_function=objective)

    return Ordinary(make, target, loss=loss)


ZOO = {
    "pipeline": Ordinary(lambda: of_every_column(LogisticRegression()), columns=tuple(EVERY)),
    "forest of truths": Ordinary(
        lambda: of_every_column(
            RandomForestClassifier(8, max_depth=4, class_weight={False: 2, True: 1}, random_state=0)
        ),
        "truth",
        tuple(EVERY),
    ),
    "in place": Ordinary(lambda: make_pipeline(StandardScaler(copy=False), LogisticRegression())),
    "ordinal codes": Ordinary(
        lambda: make_pipeline(
            make_column_transformer((OrdinalEncoder(), [2]), remainder="passthrough"),
            HistGradientBoostingClassifier(max_iter=8),
        ),
        columns=(*NUMBERS, "code"),
    ),
    "gamma": Ordinary(GammaRegressor, "amount", loss="gamma"),
    "tweedie": Ordinary(lambda: TweedieRegressor(power=1.5), "claims", loss="tweedie(1.5)"),
    "huber": Ordinary(HuberRegressor, "amount", loss="huber"),
    "boosted quantile": Ordinary(
        lambda: GradientBoostingRegressor(
            loss="quantile", alpha=0.8, n_estimators=30, random_state=0
        ),
        "amount",
        loss="pinball(0.8)",
    ),
    "quantile of logarithms": Ordinary(
        lambda: TransformedTargetRegressor(
            light(lightgbm.LGBMRegressor, objective="quantile"), func=np.log, inverse_func=np.exp
        ),
        "amount",
        loss="pinball(0.9)",
    ),
    "boosted counts": Ordinary(
        lambda: HistGradientBoostingRegressor(loss="poisson", max_iter=10), "claims", loss="poisson"
    ),
    "lightgbm of categories": Ordinary(light, columns=tuple(CODED)),
    "lightgbm unbalanced": Ordinary(lambda: light(is_unbalance=True)),
    "lightgbm one against the rest": Ordinary(lambda: light(objective="multiclassova"), "grade"),
    "lightgbm stopped early": Ordinary(
        lambda: light(n_estimators=200, learning_rate=0.3, early_stopping_round=3), fit=_watching()
    ),
    "lightgbm of its own objective": Ordinary(lambda: light(objective=_logistic_objective)),
    "lightgbm searched": Ordinary(
        lambda: GridSearchCV(light(), {"num_leaves": [3, 5]}, cv=2), columns=tuple(CODED)
    ),
    "lightgbm booster of squares": Ordinary(
        lambda: None, loss="mse", fit=_light_booster(objective="l2")
    ),
    "lightgbm quantile": _light_regressor("quantile", "pinball(0.9)", alpha=0.9),
    "lightgbm counts": _light_regressor("poisson", "poisson", "claims"),
    "lightgbm huber": _light_regressor("huber", "huber(0.9)"),
    "xgboost of categories": Ordinary(extreme, columns=tuple(CODED)),
    "xgboost with a callback": Ordinary(
        lambda: extreme(n_estimators=100, callbacks=[xgboost.callback.EarlyStopping(3)]),
        fit=_watching(verbose=False),
    ),
    "xgboost monotone": Ordinary(lambda: extreme(monotone_constraints=(1, -1))),
    "xgboost quantile": _extreme_regressor("reg:quantileerror", "pinball(0.2)", quantile_alpha=0.2),
    "xgboost gamma": _extreme_regressor("reg:gamma", "gamma"),
    "xgboost tweedie": _extreme_regressor("reg:tweedie", "tweedie(1.5)", "claims"),
    "catboost in a pipeline": Ordinary(
        lambda: make_pipeline(FunctionTransformer(), cat(cat_features=["code"])),
        columns=(*NUMBERS, "code"),
    ),
    "catboost searched": Ordinary(
        lambda: GridSearchCV(cat(), {"depth": [2, 3]}, cv=2),
        columns=(*NUMBERS, "code"),
        fit=lambda model, x, y: model.fit(x, y, cat_features=["code"]),
    ),
    "catboost with a threshold": Ordinary(cat, fit=_with_threshold),
    "catboost quantile": _cat_regressor("Quantile:alpha=0.7", "pinball(0.7)"),
    "catboost counts": _cat_regressor("Poisson", "poisson", "claims"),
}
CUSTOM_OBJECTS = {"days": days, "as_floats": as_floats, "objective": _logistic_objective}


@cache
def fitted(name):
    kind = ZOO[name]
    train = kind.tables["train"]
    return kind.fit(kind.make(), train[[*kind.columns]].copy(), train[kind.target])
