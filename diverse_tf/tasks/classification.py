"""One class per row. Predictions are probabilities, (rows, classes).

Methods that take `xp` run on arrays, or inside the compiled kernel with `xp=keras.ops`.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from diverse_tf.errors import DiverseError, check_number
from diverse_tf.tasks.labels import class_indices
from diverse_tf.tasks.task import Measure, Task

_LEAST_PROBABILITY = 1e-15


@dataclass(frozen=True)
class Classification(Task):
    classes: int
    threshold: float | None = None

    kind = "classification"
    metrics = ("ambiguity", "discrepancy", "vpr", "capacity_bits", "capacity")

    @property
    def losses(self) -> Mapping[str, Measure]:
        return {
            "log_loss": _log_loss,
            "error": lambda y, probs: float(np.mean(self.decide(probs) != y)),
        }

    @property
    def scores(self) -> Mapping[str, Measure]:
        return {"accuracy": lambda y, probs: float(np.mean(self.decide(probs) == y))}

    @property
    def class_weights(self) -> np.ndarray:
        """Times these, the class that is decided has the largest probability."""
        if self.threshold is None:
            return np.ones(self.classes, np.float32)
        return np.array([2 * self.threshold, 2 - 2 * self.threshold], np.float32)

    def targets(self, y: Any, name: str) -> np.ndarray:
        return class_indices(y, self.classes, name)

    def deciding_at(self, threshold: Any) -> Self:
        if threshold is not None:
            if self.classes != 2:
                raise DiverseError(
                    f"A threshold is for two classes, but the model has {self.classes}."
                )
            threshold = check_number("threshold", threshold, 1e-6, 1 - 1e-6)
        return replace(self, threshold=threshold)

    def decide(self, probs: Any, xp: Any = np) -> Any:
        """The most probable class; or, with a threshold, 1 where its probability is above that."""
        if self.threshold is None:
            return xp.argmax(probs, axis=-1)
        return xp.where(probs[..., 1] > self.threshold, 1, 0)

    def compact_decisions(self, probs: np.ndarray) -> np.ndarray:
        """`decide`, small enough to hold for every member at once."""
        return self.decide(probs).astype(np.min_scalar_type(self.classes))

    def row_losses(self, log_probs: Any, labels: Any, xp: Any) -> Any:
        """The cross-entropy of each row. Unlike `log_loss`, it needs no floor."""
        is_label = xp.equal(xp.arange(self.classes), labels[:, None])
        return -xp.sum(xp.where(is_label, log_probs, 0.0), axis=1)

    def doubt(self, probs: np.ndarray) -> np.ndarray:
        """Higher for a row whose decision is nearer to changing."""
        if self.threshold is None:
            return 1 - probs.max(axis=1).astype(float)
        return -np.abs(probs[:, 1] - self.threshold)

    def is_near_chance(self, labels: np.ndarray, probs: np.ndarray, loss: float | None) -> bool:
        """Recall is averaged over the classes, so that always guessing the commonest is chance."""
        chance = 1 / self.classes
        recall = pd.Series(probs.argmax(axis=1) == labels).groupby(labels).mean().mean()
        return bool(recall < chance + 0.1 * (1 - chance) or (loss or 0) > math.log(self.classes))


def _log_loss(y: np.ndarray, probs: np.ndarray) -> float:
    return float(-np.log(np.maximum(probs[np.arange(len(y)), y], _LEAST_PROBABILITY)).mean())
