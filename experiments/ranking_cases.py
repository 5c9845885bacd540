"""The three experiments of Sessa et al.: each gives a Rashomon set and its importances."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn import (
    discriminant_analysis,
    ensemble,
    linear_model,
    naive_bayes,
    neighbors,
    neural_network,
    tree,
)
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, SplineTransformer, StandardScaler
from xgboost import XGBClassifier, XGBRegressor

import diverse_tf as dv
from diverse_tf.data.readers.reading import Reading
from diverse_tf.data.readers.table_files import read_table
from experiments.data import data_folder

HOOKER_COEFFICIENTS = (1, 1, 1, 1, 1, 0, 0.5, 0.8, 1.2, 1.5)

_TRAIN_ROWS, _TEST_ROWS = 10_000, 5_000
_LINEAR_MODELS = 200
_MSE_RISE = "permutation importance (rise of the mean squared error)"


@dataclass(frozen=True)
class Case:
    """`extras` are further tables to save, by name."""

    title: str
    measure: str
    found: dv.RashomonSet
    importances: pd.DataFrame
    noise_floor: float | None = None
    extras: dict[str, pd.DataFrame] = field(default_factory=dict)


def hooker(alpha: float) -> Case:
    """Linear models, drawn uniformly from those that reach `alpha` on the training rows."""
    rng = np.random.default_rng(0)
    x = _uniform(rng, len(HOOKER_COEFFICIENTS))
    train, test = _split(x, x @ np.array(HOOKER_COEFFICIENTS) + rng.normal(0, 0.1, len(x)))
    ellipsoid = dv.ranking.linear_set(*train, alpha=alpha)
    drawn = ellipsoid.sample(_LINEAR_MODELS)
    pairs = zip(drawn.to_numpy(), ellipsoid.intercepts(drawn), strict=True)
    found = dv.from_models([partial(_linear, *pair) for pair in pairs], test, alpha=alpha)
    importances = dv.ranking.permutation_importance(found, *test)
    ranges = ellipsoid.ranges().rename_axis("feature").reset_index()
    return Case(f"Hooker, R² ≥ {alpha}", _MSE_RISE, found, importances, extras={"ranges": ranges})


def friedman() -> Case:
    rng = np.random.default_rng(0)
    x = _uniform(rng, 6)
    signal = 10 * np.sin(np.pi * x.X1 * x.X2) + 20 * (x.X3 - 0.5) ** 2 + 10 * x.X4 + 5 * x.X5
    train, test = _split(x, (signal + rng.normal(size=len(x)) >= 15).astype(int))
    models = {name: model.fit(*train) for name, model in _classifiers().items()}
    found = dv.from_models(models, test, alpha=0.8)
    index = dv.ranking.wasserstein_index(test[0], found)
    title, floor = "Friedman, accuracy ≥ 0.8", index.noise_floor.mean()
    return Case(title, "2-Wasserstein index of the decisions", found, index.index, floor)


def boston() -> Case:
    path = data_folder() / "tables" / "boston_housing.csv"
    if not path.is_file():
        raise dv.DiverseError(
            f"There is no {path}; docs/reference/experiments.md says how to get it."
        )
    table = read_table(path, Reading())
    x = table.numbers(table.cells)
    y = x.pop(table.find("MEDV"))
    x_train, x_test, y_train, y_test = train_test_split(x, y, test_size=0.2, random_state=42)
    models = {
        "gradient boosting": ensemble.GradientBoostingRegressor(random_state=0),
        "XGBoost": XGBRegressor(random_state=0),
        "bagging": ensemble.BaggingRegressor(random_state=0),
        "LightGBM": LGBMRegressor(random_state=0, verbose=-1),
        "extra trees": ensemble.ExtraTreesRegressor(random_state=0),
        "random forest": ensemble.RandomForestRegressor(random_state=0),
    }
    fitted = {name: model.fit(x_train, y_train) for name, model in models.items()}
    found = dv.from_models(fitted, (x_test, y_test), alpha=0.8)
    importances = dv.ranking.permutation_importance(found, x_test, y_test, repeats=30)
    return Case("Boston Housing, R² ≥ 0.8", _MSE_RISE, found, importances)


def _classifiers() -> dict[str, Any]:
    """The slides do not name their 24, so these span the usual families."""
    seeded: dict[str, Any] = {"random_state": 0}
    logistic = linear_model.LogisticRegression
    return {
        "logistic": logistic(),
        "logistic, quadratic": make_pipeline(
            PolynomialFeatures(2), StandardScaler(), logistic(max_iter=500)
        ),
        "logistic, splines": make_pipeline(SplineTransformer(), logistic()),
        "LDA": discriminant_analysis.LinearDiscriminantAnalysis(),
        "QDA": discriminant_analysis.QuadraticDiscriminantAnalysis(),
        "naive Bayes": naive_bayes.GaussianNB(),
        **{f"{k} neighbours": neighbors.KNeighborsClassifier(k) for k in (5, 15, 50)},
        **{
            f"tree, depth {d}": tree.DecisionTreeClassifier(max_depth=d, **seeded)
            for d in (6, 9, None)
        },
        "bagging": ensemble.BaggingClassifier(**seeded),
        "random forest": ensemble.RandomForestClassifier(**seeded),
        "random forest, depth 6": ensemble.RandomForestClassifier(max_depth=6, **seeded),
        "extra trees": ensemble.ExtraTreesClassifier(**seeded),
        "AdaBoost": ensemble.AdaBoostClassifier(**seeded),
        "gradient boosting": ensemble.GradientBoostingClassifier(**seeded),
        "histogram boosting": ensemble.HistGradientBoostingClassifier(**seeded),
        "XGBoost": XGBClassifier(**seeded),
        "LightGBM": LGBMClassifier(verbose=-1, **seeded),
        **{
            f"MLP {sizes}": neural_network.MLPClassifier(
                sizes, learning_rate_init=0.01, early_stopping=True, **seeded
            )
            for sizes in ((16,), (64,), (32, 32))
        },
    }


def _uniform(rng: np.random.Generator, features: int) -> pd.DataFrame:
    names = [f"X{number}" for number in range(1, features + 1)]
    return pd.DataFrame(rng.random((_TRAIN_ROWS + _TEST_ROWS, features)), columns=names)


def _split(x: pd.DataFrame, y: pd.Series) -> tuple[tuple[Any, Any], tuple[Any, Any]]:
    return (x[:_TRAIN_ROWS], y[:_TRAIN_ROWS]), (x[_TRAIN_ROWS:], y[_TRAIN_ROWS:])


def _linear(coefficients: np.ndarray, intercept: float, x: pd.DataFrame) -> np.ndarray:
    return x.to_numpy() @ coefficients + intercept
