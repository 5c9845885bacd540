"""This module holds the rows that models are run on, and what is measured on them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from diverse_tf.data.splits import Split
from diverse_tf.data.weights import error_of_mean, normalised
from diverse_tf.errors import DiverseError
from diverse_tf.tasks.task import Task, differing

# Arrays with one entry for each candidate. Those of one dimension join the candidate table.
Columns = dict[str, np.ndarray]
# A progress callback, which is told how many more items of the work are done.
Advance = Callable[[int], Any]
# Maps labelled rows and some members' numbers to their unweighted losses, (members, rows).
RowLosses = Callable[[Split, np.ndarray], np.ndarray]


class Predicted(NamedTuple):
    """Holds one model's predictions, and its decisions if it has a rule of its own."""

    predictions: np.ndarray
    decisions: np.ndarray | None = None


class Scored(NamedTuple):
    """Holds one model's results on a split. `scores` has a number for each field of `Scores`."""

    scores: np.ndarray
    predictions: np.ndarray
    decisions: np.ndarray | None = None


class Scores(NamedTuple):
    """Holds means over rows, each of shape (candidates,). Only the loss is weighted.

    `loss_error` is the standard error of the loss minus the reference's, row by row. For a
    quantity, `tvd` is the mean absolute change.
    """

    loss: np.ndarray
    accuracy: np.ndarray
    tvd: np.ndarray
    disagreement: np.ndarray
    loss_error: np.ndarray

    def columns(self, split: str) -> dict[str, np.ndarray]:
        """Return the scores as columns of the candidate table, prefixed with the split's name."""
        return {f"{split}_{name}": column for name, column in self._asdict().items()}


@dataclass(frozen=True)
class Rows:
    """Holds a split that is ready to be evaluated, with the reference's results on it."""

    inputs: Sequence[np.ndarray]
    labels: np.ndarray
    weights: np.ndarray  # with a mean of 1
    mean_weight: float  # of the weights as they were given
    reference: np.ndarray
    loss: float
    accuracy: float
    loss_error: float  # the standard error of `loss`
    precision: str
    chunks: Sequence[Any] = ()  # what an adapter keeps of them, such as tensors on a device
    decisions: np.ndarray | None = None  # the reference's, if it has a rule of its own

    def __len__(self) -> int:
        return len(self.reference)


def scored_rows(task: Task, split: Split, name: str, reference: Predicted) -> Rows:
    """Return the split as `Rows`, given what the reference predicts on it.

    Its `chunks` are the reference's row losses and decisions, which `scores_of` reads.
    """
    predictions = reference.predictions.astype(np.float32, copy=False)
    if not np.isfinite(predictions).all():
        raise DiverseError(f"The model predicts NaN or infinity on {name}.")
    count = len(predictions)
    labels = task.blank_targets(count) if split.labels is None else split.labels
    weights = normalised(split.weights, count)
    losses = task.row_losses(labels, predictions)
    decisions = task.decide(predictions) if reference.decisions is None else reference.decisions
    weighted_losses = weights * losses
    return Rows(
        inputs=split.inputs,
        labels=labels,
        weights=weights,
        mean_weight=1.0 if split.weights is None else split.weights.mean(),
        reference=predictions,
        loss=weighted_losses.mean(),
        accuracy=float(np.mean(decisions == task.truth(labels))),
        loss_error=_standard_error(weighted_losses, weights),
        precision="float32",
        chunks=(losses, decisions),
        decisions=reference.decisions,
    )


def scores_of(task: Task, rows: Rows, predicted: Predicted) -> np.ndarray:
    """Return one model's value for each field of `Scores`, on rows from `scored_rows`.

    They are its loss and accuracy, how far its predictions (TVD) and decisions are from the
    reference's, and the standard error of its rise in loss.
    """
    predictions = predicted.predictions
    reference_losses, reference_decisions = rows.chunks
    rise = rows.weights * (task.row_losses(rows.labels, predictions) - reference_losses)
    decisions = decided(task, predicted)
    tvd = task.distances(predictions, rows.reference, np).mean()
    disagreement = differing(decisions, reference_decisions).mean()
    loss = rows.loss + rise.mean()
    accuracy = np.mean(decisions == task.truth(rows.labels))
    return np.array([loss, accuracy, tvd, disagreement, _standard_error(rise, rows.weights)], float)


def decided(task: Task, predicted: Predicted | Scored) -> np.ndarray:
    """Return a model's decisions: by a rule of its own if it has one, and else by the task's."""
    if predicted.decisions is not None:
        return predicted.decisions
    return task.decide(predicted.predictions)


def _standard_error(weighted: np.ndarray, weights: np.ndarray) -> float:
    """Return the standard error of a weighted mean, from values already times their weights."""
    means = weighted.mean(), np.mean(weights * weighted), np.mean(weighted**2)
    return float(error_of_mean(*means, weights))
