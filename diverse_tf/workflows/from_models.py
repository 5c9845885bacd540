"""A `RashomonSet` from models that are already fitted."""

import math
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.errors import DiverseError, check_choice, check_number, listing, warn
from diverse_tf.sets.fitted import LOSSES, Measure, Pool, loss_function
from diverse_tf.sets.rashomon_set import RashomonSet, Rule, Threshold
from diverse_tf.tasks.classification import checked_threshold, decide
from diverse_tf.tasks.labels import unpack


def from_models(
    models: Any,
    val: tuple[Any, Any],
    test: tuple[Any, Any] | None = None,
    *,
    alpha: float | None = None,
    epsilon: float | None = None,
    score: Any = None,
    reference: Any = None,
    task: str = "auto",
    threshold: float | None = None,
) -> RashomonSet:
    """The models that do well enough on `val`, with their predictions on `test`.

    Args:
        models: a dict or list of fitted classifiers or regressors: scikit-learn, XGBoost,
            LightGBM, Keras, or functions of x.
        val: (x, y) that decides membership.
        test: (x, y) or (x, None) on which multiplicity is measured. Default: `val`.
        alpha: admit models whose score is at least this.
        epsilon: or those within this of the best: in `score` if that is given, else in log loss
            or mean squared error.
        score: "accuracy", "r2", or a function of (y, predictions) for which higher is better.
            A classifier's y is class indices, and its predictions are probabilities.
        reference: the key of the model whose decisions the others are compared with.
            Default: the best.
        task: "classification" or "regression", where the models do not tell.
        threshold: for two classes, the probability above which a model decides 1.
    """
    if (alpha is None) == (epsilon is None):
        raise DiverseError("Pass one of alpha (the least score) and epsilon (from the best).")
    epsilon = None if epsilon is None else check_number("epsilon", epsilon, 0)
    alpha = None if alpha is None else check_number("alpha", alpha, -math.inf)
    x, y = unpack(val, "val")
    test_x, test_y = (x, y) if test is None else unpack(test, "test")
    pool = Pool.of(models, x, y, task)
    if reference is not None and reference not in pool.models:
        raise DiverseError(f"reference {reference!r} is not among {listing(pool.models)}.")
    table = _scored(pool, x, pool.targets(y), score, threshold)

    rule: Rule | Threshold
    if epsilon is not None and score is None:
        best = table["val_loss"].idxmin()
        rule = Rule(table["val_loss"][best], epsilon)
    else:
        best = table["val_score"].idxmax()
        rule = Threshold(table["val_score"][best] - (epsilon or 0) if alpha is None else alpha)
    names = list(pool.models)
    members = [names[row] for row in np.flatnonzero(rule.admits(table[rule.column]))]
    if not members:
        warn(f"The set is empty: the best score is {table['val_score'][best]:.4g}. Lower alpha.")
    of_reference = pool.predictors[names[best] if reference is None else reference](test_x)
    labels = None if test_y is None else pool.targets(test_y)
    if labels is not None and len(labels) != len(of_reference):
        raise DiverseError(f"test has {len(of_reference):,} rows but {len(labels):,} labels.")
    predictions = np.array([pool.predictors[name](test_x) for name in members])
    predictions = predictions.reshape(-1, *of_reference.shape)
    kept = {name: pool.models[name] for name in members}
    return RashomonSet(table, rule, of_reference, predictions, labels, kept, threshold)


def _scored(pool: Pool, x: Any, y: np.ndarray, score: Any, threshold: Any) -> pd.DataFrame:
    def accuracy(y: np.ndarray, probs: np.ndarray) -> float:
        return float(np.mean(decide(probs, threshold) == y))

    def r2(y: np.ndarray, values: np.ndarray) -> float:
        return 1 - LOSSES["regression"]["mse"](y, values) / y.var()

    known: dict[str, Measure] = {"r2": r2} if pool.task == "regression" else {"accuracy": accuracy}
    loss = loss_function(None, pool.task)
    if not callable(score):
        score = known[check_choice(f"{pool.task} score", score or next(iter(known)), known)]
    lines = []
    for name, predict in pool.predictors.items():
        predictions = predict(x)
        checked_threshold(threshold, predictions[0].size if predictions.ndim == 2 else 0)
        lines.append((name, loss(y, predictions), float(score(y, predictions))))
        if not math.isfinite(lines[-1][-1]):
            raise DiverseError(f"The score of model {name!r} is not finite. Is y constant?")
    return pd.DataFrame(lines, columns=["model", "val_loss", "val_score"])
