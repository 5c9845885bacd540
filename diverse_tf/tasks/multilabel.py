"""Define the task with several labels per row."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import logit

from diverse_tf.errors import check_number
from diverse_tf.tasks.classification import Classification, both_classes
from diverse_tf.tasks.labels import label_matrix
from diverse_tf.tasks.task import Boundaries, Task

_CLIP_MARGIN = 1e-7  # as close as a float32 comes to 1


@dataclass(frozen=True)
class MultiLabel(Task):
    """Each row has several labels, each with its own sigmoid. Predictions are (rows, labels).

    The loss and the accuracy are means over the labels, as in Keras.
    """

    labels: int

    kind = "multilabel"
    loss_name = "log_loss"
    is_binary = False

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.labels,)

    @property
    def of_one_label(self) -> Classification:
        """The binary task of a single label, with the same threshold."""
        return Classification(2, threshold=self.threshold)

    def targets(self, y: Any, name: str) -> np.ndarray:
        return label_matrix(y, self.labels, name)

    def blank_targets(self, rows: int) -> np.ndarray:
        return np.zeros((rows, self.labels), np.float32)

    def predict(self, logits: Any, ops: Any) -> Any:
        return ops.sigmoid(logits)

    def parts(self, predictions: np.ndarray, y: Any) -> Iterator[tuple[Task, np.ndarray, Any]]:
        for label in range(self.labels):
            targets = None if y is None else y[:, label].astype(np.int64)
            yield self.of_one_label, both_classes(predictions[..., label]), targets

    def distances(self, predictions: Any, reference: Any, ops: Any) -> Any:
        return ops.mean(ops.abs(predictions - reference), axis=1)

    def row_losses(self, y: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        probs = _clipped(predictions)
        return -np.log(np.where(y, probs, 1 - probs)).mean(axis=1)

    def kernel_losses(self, logits: Any, y: Any, ops: Any) -> Any:
        return ops.mean(ops.softplus((1 - 2 * y) * logits), axis=-1)

    def tempered_losses(self, y: np.ndarray, predictions: np.ndarray, weights: Any) -> np.ndarray:
        parts = self.parts(_clipped(predictions), y)
        losses = [task.tempered_losses(targets, probs, weights) for task, probs, targets in parts]
        return np.mean(losses, axis=0)

    @property
    def _cut(self) -> float:
        return self.threshold or 0.5

    def checked_threshold(self, threshold: Any) -> float:
        return check_number("threshold", threshold, 1e-6, 1 - 1e-6)

    def decide_each(self, predictions: Any, xp: Any) -> Any:
        return xp.where(predictions > self._cut, 1, 0)

    def doubt(self, predictions: np.ndarray) -> np.ndarray:
        return -np.abs(predictions - self._cut).min(axis=1)

    def margins(self, predictions: np.ndarray, decisions: np.ndarray) -> np.ndarray:
        return np.where(decisions, 1, -1) * (logit(_clipped(predictions)) - logit(self._cut))

    def firmness(self, predictions: np.ndarray, rows: np.ndarray, before: np.ndarray) -> np.ndarray:
        return ((predictions[rows] - self._cut) * np.where(before[rows], -1, 1)).max(axis=1)

    def boundaries(self, predictions: np.ndarray, unit: float, ways: int) -> Boundaries:
        """Return, for each row, the boundaries of the `ways` labels that are nearest the threshold.

        A search aims at these to change a decision. Each leads from a `source` option to a
        `target`, where option 0 means off and option 1 + k means that label k is on. They are in
        log-odds, so `unit` is not needed.
        """
        cut = logit(self._cut)
        margins = np.abs(logit(_clipped(predictions)) - cut)
        label = np.argsort(margins, kind="stable")[:, :ways].T
        rows = np.arange(len(margins))
        is_on = predictions[rows, label] > self._cut
        source = np.where(is_on, 1 + label, 0)
        target = np.where(is_on, 0, 1 + label)
        return Boundaries(source, target, np.where(is_on, -cut, cut), margins[rows, label])

    def flips_named(self, crossed: Boundaries) -> dict[str, np.ndarray]:
        """Return, as columns, the label that each crossed boundary changes, and in which way."""
        # One end of a boundary is option 0, for off, and the other is 1 + the label's index.
        was_on = np.minimum(crossed.source, 1)
        label = crossed.source + crossed.target - 1
        return {"label": label, "from_class": was_on, "to_class": 1 - was_on}

    def divergences(self, reference: Any, logits: Any, ops: Any) -> Any:
        entropy = sum(-p * ops.log(ops.maximum(p, 1e-30)) for p in (reference, 1 - reference))
        return ops.mean(ops.softplus(logits) - reference * logits - entropy, axis=-1)

    def divergence_gradients(self, reference: Any, logits: Any, ops: Any) -> Any:
        return (ops.sigmoid(logits) - reference) / self.labels

    def curvatures(self, predictions: np.ndarray) -> np.ndarray:
        probs = predictions.astype(float)
        return probs * (1 - probs)


def _clipped(predictions: np.ndarray) -> np.ndarray:
    return np.clip(predictions.astype(float), _CLIP_MARGIN, 1 - _CLIP_MARGIN)
