"""Read the table of each row's exact bounds and flip cost, which the method "exact" makes."""

from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.analysis.clusters import design_effect
from diverse_tf.analysis.differences import Z, wilson
from diverse_tf.tasks import Task


def can_change(rows: pd.DataFrame, epsilon: float) -> np.ndarray:
    """Return whether each decision can change within ε. One that was not solved counts."""
    return ~(rows["flip_cost"].to_numpy() > epsilon)


def exact_spread(rows: pd.DataFrame, task: Task) -> dict[str, np.ndarray]:
    """Return the columns of `samples` on how far each score moves, if the bounds give them.

    They do not if one is missing or infinite. Of several classes they are on the decided class,
    and the VPR is on the true one.
    """
    if not len(rows) or (task.shape and not task.is_binary):
        return {}
    lowest, highest = rows[["lowest_score", "highest_score"]].to_numpy().T
    if not np.isfinite(highest - lowest).all():
        return {}
    ends = {} if task.shape else {"lowest": lowest, "highest": highest}
    return {task.spread: highest - lowest, **ends}


def exact_figures(
    rows: pd.DataFrame, task: Task, epsilon: float, clusters: np.ndarray | None
) -> dict[str, Any]:
    """Return the figures that the table gives, each with its 95% interval over the test rows."""
    figures: dict[str, Any] = {}
    if task.decides:
        is_contested = can_change(rows, epsilon)
        share = float(is_contested.mean())
        low, high = wilson(share, len(rows) / design_effect(is_contested, clusters))
        figures["ambiguity"] = share, [float(low), float(high)]
    if (spans := exact_spread(rows, task).get(task.spread)) is not None:
        mean = float(spans.mean())
        margin = float(Z * spans.std() * np.sqrt(design_effect(spans, clusters) / len(rows)))
        highest = min(mean + margin, 1.0) if task.shape else mean + margin
        figures[task.spread] = mean, [max(mean - margin, 0.0), highest]
    return figures
