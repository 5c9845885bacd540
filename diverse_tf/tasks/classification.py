"""Define the task with one class per row."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from diverse_tf.errors import DiverseError, check_number
from diverse_tf.tasks import numpy_ops
from diverse_tf.tasks.labels import class_indices
from diverse_tf.tasks.task import Boundaries, Task

_MIN_PROBABILITY = 1e-15
_MIN_FLOAT32 = 1e-37
_LOG_SHARPNESS = (-6.0, 3.0)  # temperatures from 400 down to 0.05


@dataclass(frozen=True)
class Classification(Task):
    """Each row belongs to one class. Predictions are probabilities, (rows, classes)."""

    classes: int

    kind = "classification"
    loss_name = "log_loss"

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.classes,)

    def targets(self, y: Any, name: str) -> np.ndarray:
        return class_indices(y, self.classes, name)

    def blank_targets(self, rows: int) -> np.ndarray:
        return np.zeros(rows, np.int32)

    def predict(self, logits: Any, ops: Any) -> Any:
        return ops.exp(self._log_probabilities(logits, ops))

    def _log_probabilities(self, logits: Any, ops: Any) -> Any:
        if self.is_binary:
            return ops.stack(_binary_log_softmax(logits, ops), axis=-1)
        return ops.log_softmax(logits)

    def tracked(self, predictions: np.ndarray, y: np.ndarray) -> np.ndarray:
        return predictions[np.arange(len(y)), y, None]

    def distances(self, predictions: Any, reference: Any, ops: Any) -> Any:
        return 0.5 * ops.sum(ops.abs(predictions - reference), axis=1)  # Eq. 6

    def row_losses(self, y: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        return -np.log(np.maximum(predictions[np.arange(len(y)), y], _MIN_PROBABILITY))

    def kernel_losses(self, logits: Any, y: Any, ops: Any) -> Any:
        if self.is_binary:
            return -ops.where(ops.equal(y, 0), *_binary_log_softmax(logits, ops))
        is_label = ops.equal(ops.arange(self.classes), y[:, None])
        return -ops.sum(ops.where(is_label, ops.log_softmax(logits), 0.0), axis=1)

    def tempered_losses(self, y: np.ndarray, predictions: np.ndarray, weights: Any) -> np.ndarray:
        """Return each row's log loss after temperature scaling, which discounts mere confidence.

        The log-probabilities are multiplied by the sharpness, 1 / temperature, that gives the least
        loss on these rows under their `weights`.
        """
        # Classes first, since NumPy sums a short last axis slowly.
        logs = np.log(np.maximum(predictions.T, _MIN_FLOAT32, order="C", dtype=np.float32))
        logs -= logs.max(axis=0)
        label_logs = logs[y, np.arange(len(y))]
        # Of two classes, the likelier adds exactly 1 to the sum.
        top_term = 1 if self.is_binary else 0
        other_logs = logs.min(axis=0, keepdims=True) if self.is_binary else logs

        def losses(log_sharpness: float) -> np.ndarray:
            sharpness = math.exp(log_sharpness)
            scaled = np.maximum(sharpness * other_logs, -80)  # subnormal results are slow
            log_normaliser = np.log(top_term + np.exp(scaled).sum(axis=0))
            return (log_normaliser - sharpness * label_logs).astype(float)

        best = scipy.optimize.minimize_scalar(
            lambda log_sharpness: np.sum(losses(log_sharpness) * weights),
            bounds=_LOG_SHARPNESS,
            options={"xatol": 0.01},
        )
        return losses(best.x)

    @property
    def is_binary(self) -> bool:
        return self.classes == 2

    @property
    def _class_weights(self) -> np.ndarray:
        """Class weights such that the decided class has the largest weighted probability."""
        if self.threshold is None:
            return np.ones(self.classes, np.float32)
        return np.array([2 * self.threshold, 2 - 2 * self.threshold], np.float32)

    def checked_threshold(self, threshold: Any) -> float:
        if self.classes != 2:
            raise DiverseError(f"A threshold is for two classes, but the model has {self.classes}.")
        return check_number("threshold", threshold, 1e-6, 1 - 1e-6)

    def decide_each(self, predictions: Any, xp: Any) -> Any:
        """Return the most probable class or, with a threshold, 1 where class 1 is above it."""
        if not self.is_binary:
            return xp.argmax(predictions, axis=-1)
        threshold = predictions[..., 0] if self.threshold is None else self.threshold
        return xp.where(predictions[..., 1] > threshold, 1, 0)

    def ranking_scores(self, predictions: np.ndarray) -> np.ndarray:
        """Return the log-odds, which still differ where a probability has rounded to 1."""
        logs = np.log(np.maximum(predictions, _MIN_FLOAT32, dtype=float))
        return logs[..., 1] - logs[..., 0]

    def doubt(self, predictions: np.ndarray) -> np.ndarray:
        if self.top_share is not None:
            return super().doubt(predictions)
        if self.threshold is None:
            return 1 - predictions.max(axis=1).astype(float)
        return -np.abs(predictions[:, 1] - self.threshold)

    def margins(self, predictions: np.ndarray, decisions: np.ndarray) -> np.ndarray:
        """Return the log-odds of each row's class in `decisions` against its strongest rival.

        The shape is (rows, 1). Below 0, these predictions decide otherwise. Under `top_share` the
        margin is to the score at which rows are selected.
        """
        if self.top_share is not None:
            return super().margins(predictions, decisions)
        weighted = np.maximum(predictions * self._class_weights, _MIN_FLOAT32, dtype=float)
        rows = np.arange(len(weighted))
        decided = weighted[rows, decisions]
        weighted[rows, decisions] = 0
        return np.log(decided / weighted.max(axis=1))[:, None]

    def firmness(self, predictions: np.ndarray, rows: np.ndarray, before: np.ndarray) -> np.ndarray:
        """Return, for the `rows`, how far the class decided now leads the one decided `before`.

        `before` holds another model's decisions for all rows.
        """
        if self.top_share is not None:
            return super().firmness(predictions, rows, before)
        weighted = predictions[rows] * self._class_weights
        return weighted.max(axis=1) - weighted[np.arange(len(rows)), before[rows]]

    def options(self, logits: Any, ops: Any) -> Any:
        return logits

    def boundaries(self, predictions: np.ndarray, unit: float, ways: int) -> Boundaries:
        """Return the boundaries between each row's decided class and its `ways` nearest rivals.

        A search aims at these to change a decision. They are in log-odds, so `unit`, the scale of a
        regression's output, is not needed. Under `top_share` a row has one boundary: the score at
        which rows are selected.
        """
        if self.top_share is not None:
            return super().boundaries(predictions, unit, ways)
        weighted = predictions * self._class_weights  # the weights stand for a threshold
        offsets = np.log(self._class_weights)
        order = np.argsort(-weighted, axis=1, kind="stable")[:, : 1 + ways]
        logs = np.log(np.maximum(np.take_along_axis(weighted, order, axis=1), 1e-30)).T
        # The first class in the order is the decided one. Both arrays are (ways, rows).
        decided, rivals = np.broadcast_arrays(order.T[:1], order.T[1:])
        return Boundaries(
            source=decided,
            target=rivals,
            offset=offsets[decided] - offsets[rivals],
            margin=logs[0] - logs[1:],
        )

    def divergences(self, reference: Any, logits: Any, ops: Any) -> Any:
        log_ratio = ops.log(ops.maximum(reference, 1e-30)) - self._log_probabilities(logits, ops)
        return ops.sum(reference * log_ratio, axis=-1)

    def divergence_gradients(self, reference: Any, logits: Any, ops: Any) -> Any:
        return self.predict(logits, ops) - reference

    def toward(self, predictions: np.ndarray, y: np.ndarray, share: float) -> tuple[Any, Any]:
        """Blend the predictions with the one-hot labels `y`, which get the weight `share`.

        Return the blend, which a search stays close to, and each row's KL divergence between it and
        the predictions.
        """
        moved = (1 - share) * predictions
        moved[np.arange(len(y)), y] += share
        return moved, self.divergences(moved, np.log(np.maximum(predictions, 1e-30)), numpy_ops)

    def curvatures(self, predictions: np.ndarray) -> np.ndarray:
        probs = predictions.astype(float)
        return probs * np.maximum(1 - probs, 0)

    def softness(self, predictions: np.ndarray) -> np.ndarray:
        return 1 - predictions.max(axis=1).astype(float)

    def fisher_mix(self, predictions: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """Return weights on the logits for estimating the Fisher matrix from sampled classes.

        For a row's class c in `outputs`, they are √p(c) times the gradient of log p(c).
        """
        rows = np.arange(len(outputs))
        mix = -predictions.astype(float)
        mix[rows, outputs] += 1
        return mix * np.sqrt(predictions[rows, outputs, None].astype(float))


def _binary_log_softmax(logits: Any, ops: Any) -> list[Any]:
    """Return the two columns of `log_softmax` for two classes.

    Over an axis of two, `log_softmax` itself costs as much as a small network.
    """
    margin = logits[..., 1] - logits[..., 0]
    correction = ops.log(1 + ops.exp(-ops.abs(margin)))
    return [ops.minimum(log_odds, 0) - correction for log_odds in (-margin, margin)]


def both_classes(of_class_1: np.ndarray) -> np.ndarray:
    """Return the probabilities of classes 0 and 1 on a new last axis, from those of class 1."""
    return np.stack([1 - of_class_1, of_class_1], axis=-1)
