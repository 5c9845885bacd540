"""Define the task with one quantity per row."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.errors import DiverseError, check_number
from diverse_tf.tasks.regression_losses import RegressionLoss
from diverse_tf.tasks.task import OF_DECISIONS, Boundaries, Measure, Task

ERRORS = ("mse", "mae")

_OUT_OF_REACH = 1e3


@dataclass(frozen=True)
class Regression(Task):
    """Each row has one quantity. Predictions are (rows,).

    A threshold or top k turns them into decisions. `error` names the task's `RegressionLoss`.
    """

    error: str = "mse"

    kind = "regression"
    spread = "prediction_range"
    has_relative_epsilon = True
    shape = ()

    @classmethod
    def judged_by(cls, loss: Any) -> "Regression":
        """Return the task with the loss of this name, or with the squared error for None."""
        return cls(str(RegressionLoss.named(loss or "mse")))

    @property
    def metrics(self) -> tuple[str, ...]:
        if self.decides:
            return (*OF_DECISIONS, self.spread)
        return (self.spread,)

    def targets(self, y: Any, name: str) -> np.ndarray:
        """Return `y` as one float per row. Refuse values for which the loss is not defined."""
        if np.shape(y)[1:] not in ((), (1,)):
            raise DiverseError(f"{name} must be one finite number per row, not {np.shape(y)}.")
        values = pd.to_numeric(np.ravel(y), errors="coerce").astype(float)
        is_finite = np.isfinite(values)
        if not is_finite.all():
            raise DiverseError(
                f"{name} must be one finite number per row, unlike row {is_finite.argmin()}."
            )
        loss = self.own_loss
        # A deviance needs y ≥ 0, and y > 0 from the Gamma's power of 2 up. Other losses have power
        # 0.
        is_outside = (values <= 0) if loss.power >= 2 else (values < 0) & (loss.power > 0)
        if is_outside.any():
            raise DiverseError(
                f"Row {is_outside.argmax()} of {name} is {values[is_outside][0]:g}, for which "
                f"the {loss.words} is not defined. Mend it, or name another --loss (loss=)."
            )
        return values

    def blank_targets(self, rows: int) -> np.ndarray:
        return np.zeros(rows, np.float32)

    def predict(self, logits: Any, ops: Any) -> Any:
        return logits[:, 0]

    def distances(self, predictions: Any, reference: Any, ops: Any) -> Any:
        return ops.abs(predictions - reference)

    @property
    def own_loss(self) -> RegressionLoss:
        """The loss that `error` names."""
        return RegressionLoss.named(self.error)

    @property
    def loss_name(self) -> str:
        return self.error

    def row_losses(self, y: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        return self.kernel_losses(predictions[:, None], y, np)

    def kernel_losses(self, logits: Any, y: Any, ops: Any) -> Any:
        return self.own_loss.of_rows(logits[:, 0], y, ops)

    @property
    def losses(self) -> Mapping[str, Measure]:
        return {self.error: self.mean_loss} | {name: Regression(name).mean_loss for name in ERRORS}

    @property
    def scores(self) -> Mapping[str, Measure]:
        return {"r2": lambda y, predictions: 1 - Regression().mean_loss(y, predictions) / y.var()}

    @property
    def decides(self) -> bool:
        return self.threshold is not None or self.top_share is not None

    @property
    def is_binary(self) -> bool:
        return self.decides

    @property
    def decision_names(self) -> list[str] | None:
        if self.threshold is None:
            return super().decision_names
        return [f"at most {self.threshold:.10g}", f"above {self.threshold:.10g}"]

    def checked_threshold(self, threshold: Any) -> float:
        return check_number("threshold", threshold, -1e37, 1e37)

    def decide_each(self, predictions: Any, xp: Any) -> Any:
        threshold = math.inf if self.threshold is None else self.threshold
        return xp.where(predictions > threshold, 1, 0)

    def truth(self, y: np.ndarray) -> np.ndarray:
        return self.decide(y)

    def unit(self, loss: float, predictions: np.ndarray) -> float:
        """Return half the shift that would double the loss.

        The odds that the target is past a threshold then rise by a factor of about e per unit.
        """
        mean_size = float(np.abs(predictions).mean())
        return max(self.own_loss.doubling_shift(loss, mean_size) / 2, 1e-12)

    def boundaries(self, predictions: np.ndarray, unit: float, ways: int) -> Boundaries:
        """Return each row's decision boundary, which a search pushes the prediction toward.

        `unit` is the scale that predictions are divided by. With no decision to change, each row
        gets a cut out of reach, above or below it at random, so that a search still has a direction
        to push in. The random part of its distance shuffles which rows count as nearest.
        """
        if self.decides:
            return super().boundaries(predictions, unit, ways)
        draws = np.random.default_rng(0).random((2, len(predictions)))
        scores = predictions / unit
        cuts = scores + np.where(draws[0] < 0.5, -1, 1) * (_OUT_OF_REACH + draws[1])
        return Boundaries.at_cut(scores, cuts, scores > cuts)

    def divergences(self, reference: Any, logits: Any, ops: Any) -> Any:
        return ops.square(logits[..., 0] - reference) / 4

    def divergence_gradients(self, reference: Any, logits: Any, ops: Any) -> Any:
        return (logits - reference[..., None]) / 2

    def curvatures(self, predictions: np.ndarray) -> np.ndarray:
        return np.ones((len(predictions), 1))
