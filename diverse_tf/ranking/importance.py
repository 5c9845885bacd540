"""Measure the permutation importance of any fitted models, with the same permutations for all."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from diverse_tf.data.alignment import aligned, index_of
from diverse_tf.data.readers.datasets import rows_of
from diverse_tf.data.row_views import dense
from diverse_tf.data.tables import as_pandas
from diverse_tf.errors import MAX_SEED, DiverseError, check_integer
from diverse_tf.models.fitted import labels
from diverse_tf.models.fitted.model import FittedModel
from diverse_tf.ranking.features import Groups, column_names, grouped, permuted
from diverse_tf.sets.held_models import adapted_to_rows

_ALL_PAIRS_ROWS = 5_000


def permutation_importance(
    models: Any,
    x: Any,
    y: Any,
    *,
    groups: Groups | None = None,
    loss: Any = None,
    repeats: int | str = 5,
    task: str = "auto",
    seed: int = 0,
) -> pd.DataFrame:
    """Return how much each model's loss rises when a feature is shuffled, (models, features).

    Args:
        models: a set from `dv.from_models`, or what that function takes.
        x: an array, a DataFrame, or a dict of arrays.
        groups: columns to shuffle together, by name or position: {"city": ["is_a", "is_b"]}.
        loss: "mse", "log_loss", "error", or a function of (y, predictions). Default: "mse" for
            regressors and "log_loss" for classifiers.
        repeats: how many permutations, or "all" for the exact mean over all pairs of rows.
    """
    x, y = as_pandas(x), as_pandas(y)
    x = np.asarray(dense(x)) if sparse.issparse(x) else rows_of(x, "x")
    y = aligned(y, index_of(x), "y")
    adapted = adapted_to_rows(models, x, y, task)
    first_input = next(iter(x.values())) if isinstance(x, dict) else x
    row_count = len(first_input)
    if row_count != len(y):
        raise DiverseError(f"x has {row_count:,} rows, but there are {len(y):,} labels.")
    targets: Any = labels.targets(adapted[0], y)
    loss_function = adapted[0].task.loss(loss)
    if isinstance(x, pd.DataFrame):
        columns = list(x.columns)
    elif isinstance(x, dict):
        x = {name: np.asarray(array) for name, array in x.items()}
        columns = column_names(x)
    else:
        x = np.asarray(x)
        columns = column_names({"x": x})
    features = grouped(columns, groups)

    def losses(rows: Any) -> np.ndarray:
        return np.array([model_loss(model, rows) for model in adapted])

    def model_loss(model: FittedModel, rows: Any) -> float:
        predictions = model.predictions_on(rows)
        if loss == "error" and model.classes is not None:
            return float(np.mean(model.decide_on(rows, predictions) != targets))
        return loss_function(targets, predictions)

    orders = permutations(len(targets), repeats, seed)
    baseline = losses(x)
    rises = [
        [losses(_shuffled(x, positions, donors)) - baseline for positions in features.values()]
        for donors in orders
    ]
    means = np.mean(rises, axis=0).T
    names = [model.name for model in adapted]
    return pd.DataFrame(means, names, list(features)).rename_axis("model")


def permutations(rows: int, repeats: int | str, seed: int) -> Iterator[np.ndarray]:
    """Return `repeats` random permutations of the rows, or every cyclic shift for "all"."""
    if repeats == "all":
        if rows > _ALL_PAIRS_ROWS:
            raise DiverseError(
                f"repeats='all' takes at most {_ALL_PAIRS_ROWS:,} rows, not {rows:,}."
            )
        return (np.roll(np.arange(rows), shift) for shift in range(rows))
    rng = np.random.default_rng(check_integer("seed", seed, 0, MAX_SEED))
    return (rng.permutation(rows) for _ in range(check_integer("repeats", repeats, 1, 10_000)))


def _shuffled(x: Any, columns: list[int], donors: np.ndarray) -> Any:
    """Return a copy of `x`, of the same type, with row i's `columns` taken from row donors[i]."""
    if isinstance(x, dict):
        return dict(zip(x, permuted(list(x.values()), columns, donors), strict=True))
    if not isinstance(x, pd.DataFrame):
        return permuted([x], columns, donors)[0]
    table = x.copy(deep=False)
    for column in columns:
        table.isetitem(column, x.iloc[donors, column].array)
    return table
