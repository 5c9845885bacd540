"""Hold the old and the new version of a model, and find the rows that they swap."""

from typing import Any, NamedTuple

import numpy as np

from diverse_tf.tasks import Task
from diverse_tf.tasks.task import differing


class Version(NamedTuple):
    """A version has its decisions and its predictions on the test rows. Either may be missing."""

    decisions: Any  # an array, unless the task makes no decisions
    predictions: np.ndarray | None


class Swaps(NamedTuple):
    """These masks say which rows gain a decision from the old version to the new, or lose it."""

    gained: np.ndarray
    lost: np.ndarray

    @classmethod
    def between(cls, had: np.ndarray, has: np.ndarray) -> "Swaps":
        """Return the swaps from the rows that `had` the decision to those that have it now."""
        return cls(has & ~had, had & ~has)


def row_changes(old: Version, new: Version) -> np.ndarray:
    """Return whether each decision changes or, without decisions, how far each prediction moves."""
    if old.decisions is not None and new.decisions is not None:
        return differing(old.decisions, new.decisions)
    return np.abs(row_shifts(old, new))


def row_shifts(old: Version, new: Version) -> np.ndarray:
    """Return by how much each prediction of a quantity rises from the old version to the new."""
    return np.asarray(new.predictions, float) - np.asarray(old.predictions, float)


def swaps(old: Version, new: Version, positive: int) -> Swaps:
    """Return the rows that gain and lose the `positive` decision."""
    return Swaps.between(old.decisions == positive, new.decisions == positive)


def swaps_at_equal_rate(task: Task, old: Version, new: Version, positive: int) -> Swaps | None:
    """Return the swaps if the new version gave the `positive` decision as often as the old one.

    It then goes to the rows that the new version scores highest. So these swaps come of another
    order of the rows, and not of a stricter or a laxer cut-off. It is None without scores, and
    under top k, where the rates are equal anyway.
    """
    if new.predictions is None or task.top_share is not None:
        return None
    had = old.decisions == positive
    # Among tied rows, those that had the decision keep it: a tie is no reason for a swap.
    order = np.lexsort([~had, -scores_toward(task, new.predictions, positive)])
    has = np.zeros(len(had), bool)
    has[order[: had.sum()]] = True
    return Swaps.between(had, has)


def scores_toward(task: Task, predictions: np.ndarray, decision: int) -> np.ndarray:
    """Return a score for each row that is higher the more the model leans to this decision."""
    if not task.is_binary:
        return predictions[:, decision].astype(float)
    scores = task.ranking_scores(predictions).astype(float)
    return scores if decision else -scores
