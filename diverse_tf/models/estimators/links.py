"""From the raw scores of a model's cores to its task's logits, and back for their slopes."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import expit, softmax
from sklearn.base import BaseEstimator, ClassifierMixin

from diverse_tf.models.estimators.wrappers import Inner
from diverse_tf.tasks import Task

_WIDE_STEP = 0.25  # so that the steps of an isotonic calibration have a slope
_LEAST_PROBABILITY = 1e-30
_LEAST_IN_A_SLOPE = 1e-3

Curve = Callable[[np.ndarray], np.ndarray]  # from (rows, outputs) to predictions, (rows, width)


@dataclass(frozen=True)
class Link:
    """The one core's raw scores are the logits. Each array is (members, rows, ...)."""

    width: int

    def logits(self, raws: Sequence[np.ndarray]) -> np.ndarray:
        return _as_logits(raws[0], self.width)

    def back(self, raws: Sequence[np.ndarray], logits: np.ndarray, weights: Any) -> list[Any]:
        """The weights on the raw scores that have the slope of these on the logits."""
        return [weights[..., -raws[0].shape[-1] :]]


@dataclass(frozen=True)
class Curved(Link):
    """The predictions are the mean of a curve of each core."""

    curves: Sequence[Curve]
    step: float = 0.01

    def logits(self, raws: Sequence[np.ndarray]) -> np.ndarray:
        mean = np.mean([*map(_on, self.curves, raws)], axis=0)
        return mean if self.width == 1 else np.log(np.maximum(mean, _LEAST_PROBABILITY))

    def back(self, raws: Sequence[np.ndarray], logits: np.ndarray, weights: Any) -> list[Any]:
        if self.width > 1:
            weights = weights / np.maximum(np.exp(logits), _LEAST_IN_A_SLOPE)

        def along(curve: Curve, raw: np.ndarray, nudge: np.ndarray) -> np.ndarray:
            rise = _on(curve, raw + nudge) - _on(curve, raw - nudge)
            return (weights * rise).sum(axis=-1) / (2 * self.step * len(raws))

        return [
            np.stack([along(curve, raw, nudge) for nudge in self.step * np.eye(raw.shape[-1])], -1)
            for curve, raw in zip(self.curves, raws, strict=True)
        ]


def likely_links(inner: Sequence[Inner], task: Task) -> Iterator[Link]:
    """The caller finds the one that gives the model's own predictions."""
    if not task.shape:
        yield from (Link(1), Curved(1, [np.exp]))
    elif inner[0].calibrator is None:
        yield from (Link(task.width), Curved(task.width, [_one_against_the_rest]))
    else:
        link = Curved(task.width, [*map(_calibration, inner)])
        yield replace(link, step=_WIDE_STEP) if inner[0].calibrator.method == "isotonic" else link


def _as_logits(raw: np.ndarray, width: int) -> np.ndarray:
    return raw if raw.shape[-1] == width else np.concatenate([np.zeros_like(raw), raw], axis=-1)


def _on(curve: Curve, raw: np.ndarray) -> np.ndarray:
    return curve(raw.reshape(-1, raw.shape[-1]).astype(float)).reshape(*raw.shape[:-1], -1)


def _one_against_the_rest(raw: np.ndarray) -> np.ndarray:
    return (each := expit(raw)) / each.sum(axis=1, keepdims=True)


def _calibration(inner: Inner) -> Curve:
    """The user's own calibrator, behind a stand-in that passes raw scores on as its core would."""
    fold = copy(inner.calibrator)
    stand_in = _WithMargins() if hasattr(fold.estimator, "decision_function") else _StandIn()
    stand_in.classes_, fold.estimator = fold.estimator.classes_, stand_in
    return fold.predict_proba


class _StandIn(ClassifierMixin, BaseEstimator):
    def predict_proba(self, raw: np.ndarray) -> np.ndarray:
        return softmax(_as_logits(raw, len(self.classes_)), axis=1)


class _WithMargins(_StandIn):
    def decision_function(self, raw: np.ndarray) -> np.ndarray:
        return raw[:, 0] if raw.shape[1] == 1 else raw
