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
    """Return the task's column of `samples` on how far each score moves, if the bounds give it.

    They do not if one is missing or infinite. Of several classes they are on the decided class,
    and the VPR is on the true one.
    """
    if not len(rows) or (task.shape and not task.is_binary):
        return {}
    spans = (rows["highest_score"] - rows["lowest_score"]).to_numpy()
    return {task.spread: spans} if np.isfinite(spans).all() else {}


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
    for name, spans in exact_spread(rows, task).items():
        mean = float(spans.mean())
        margin = float(Z * spans.std() * np.sqrt(design_effect(spans, clusters) / len(rows)))
        highest = min(mean + margin, 1.0) if task.shape else mean + margin
        figures[name] = mean, [max(mean - margin, 0.0), highest]
    return figures
