"""Estimate the 2-Wasserstein sensitivity index (Borgonovo et al., 2024) from equal-count bins."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.errors import MAX_SEED, DiverseError, check_integer
from diverse_tf.ranking.ranks import numeric_table
from diverse_tf.sets.rashomon_set import RashomonSet

_NOISE_DRAWS = 20


@dataclass(frozen=True, eq=False)
class WassersteinIndex:
    """Hold each feature's sensitivity index, and the level that noise alone reaches.

    Attributes:
        index: (models, features), from 0 for no influence to 1 for a feature that decides alone.
        noise_floor: for each model, the mean index of a feature of pure noise.
    """

    index: pd.DataFrame
    noise_floor: pd.Series


def wasserstein_index(x: Any, outputs: Any, *, bins: int = 20, seed: int = 0) -> WassersteinIndex:
    """Measure how far knowing a feature moves the distribution of each model's output.

    `outputs` is (models, rows), (rows,), or a `RashomonSet` that was measured on the rows of `x`.
    A set of binary classifiers gives its decisions.
    """
    features = numeric_table(x, "x")
    outputs = _outputs(outputs)
    rows = len(features)
    if outputs.shape[1] != rows:
        raise DiverseError(f"x has {rows:,} rows, but each model has {outputs.shape[1]:,} outputs.")
    edges = np.arange(check_integer("bins", bins, 2, max(rows // 2, 2)) + 1) * rows // bins
    rng = np.random.default_rng(check_integer("seed", seed, 0, MAX_SEED))
    # Equal values fall into bins at random, or rows sorted by the outcome would fake an effect.
    shuffle = rng.permutation(rows)
    orders = [
        shuffle[np.argsort(column[shuffle], kind="stable")] for column in features.to_numpy().T
    ]
    # Random orders act as features of pure noise, and give the noise floor.
    orders += [rng.permutation(rows) for _ in range(_NOISE_DRAWS)]
    indices = np.array([_indices(y, orders, edges) for y in outputs.to_numpy()])
    models = outputs.index.rename("model")
    return WassersteinIndex(
        pd.DataFrame(indices[:, :-_NOISE_DRAWS], models, features.columns),
        pd.Series(indices[:, -_NOISE_DRAWS:].mean(axis=1), models, name="noise_floor"),
    )


def _indices(y: np.ndarray, orders: list[np.ndarray], edges: np.ndarray) -> np.ndarray:
    """Return the sensitivity index of one model's outputs `y`, for each feature.

    Each of the `orders` sorts the rows by one feature, and `edges` cut that order into bins. For
    standardised y, the index is 1 minus the mean product of two quantile functions: that of y
    within a bin, and that of all y.
    """
    if not np.ptp(y):
        return np.zeros(len(orders))
    y = (y - y.mean()) / y.std()
    integral = np.concatenate([[0], np.cumsum(np.sort(y))])
    sizes = np.diff(edges)
    # The mean of the whole quantile function over each row's part of its bin.
    cuts = [np.linspace(0, len(y), size + 1) for size in sizes]
    means = np.concatenate(
        [np.diff(np.interp(cut, np.arange(len(integral)), integral)) / cut[1] for cut in cuts]
    )
    bin_quantiles = (
        np.concatenate([np.sort(in_bin) for in_bin in np.split(y[order], edges[1:-1])])
        for order in orders
    )
    return np.array([1 - quantiles @ means / len(y) for quantiles in bin_quantiles])


def _outputs(outputs: Any) -> pd.DataFrame:
    """Return the outputs as a checked table, (models, rows). A classifier's are its decisions."""
    if not isinstance(outputs, RashomonSet):
        return numeric_table([outputs] if np.ndim(outputs) == 1 else outputs, "outputs")
    values = outputs.predictions
    if outputs.classifies:
        if values.shape[2] > 2:
            raise DiverseError(
                "The index needs one number per row, and classes have no order. Pass one class's "
                "probabilities: set.probabilities[:, :, k]."
            )
        values = np.array([*outputs.member_decisions()])
    return numeric_table(
        pd.DataFrame(values, list(outputs.models or range(len(values)))), "outputs"
    )
