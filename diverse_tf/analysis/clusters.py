"""Widen intervals and weaken tests for rows that belong together, and so say less."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri


def design_effect(
    values: np.ndarray, clusters: np.ndarray | None, codes: np.ndarray | None = None
) -> float:
    """Return by what factor the clusters multiply the variance of a mean of `values`.

    `clusters` and `codes` number each row's cluster and group. Dividing a count of rows by the
    factor gives the number of independent rows that would say as much.

    It is the cluster-robust variance over the plain one, and at least 1. With `codes`, it is pooled
    over the groups' means. Where no value varies, a cluster counts as one row.
    """
    if clusters is None or not len(clusters):
        return 1.0
    rows = pd.DataFrame({"cluster": clusters, "group": 0 if codes is None else codes})
    rows["value"] = np.reshape(values, (len(clusters), -1)).mean(axis=1, dtype=float)
    rows["residual"] = rows["value"] - rows.groupby("group")["value"].transform("mean")
    by_cluster = rows.groupby(["group", "cluster"])["residual"]
    if (plain := np.square(rows["residual"]).sum()) == 0:
        return float(np.square(by_cluster.size()).sum() / len(rows))
    return max(float(np.square(by_cluster.sum()).sum() / plain), 1.0)


def weakened(p_values: Any, effect: float) -> Any:
    """Return two-sided p-values as they are under this design effect."""
    return p_values if effect == 1 else 2 * ndtr(ndtri(np.divide(p_values, 2)) / np.sqrt(effect))
