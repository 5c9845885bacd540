"""Map the raw scores of a model's cores to its task's logits, and gradients back again."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import expit, softmax
from sklearn.base import BaseEstimator, ClassifierMixin

from diverse_tf.models.estimators.wrappers import Inner
from diverse_tf.tasks import Task

_WIDE_STEP = 0.25  # so that the steps of an isotonic calibration have a gradient
_LEAST_PROBABILITY = 1e-30
_LEAST_PROBABILITY_IN_GRADIENTS = 1e-3

Curve = Callable[[np.ndarray], np.ndarray]  # from (rows, outputs) to predictions, (rows, width)


@dataclass(frozen=True)
class Link:
    """Takes a single core's raw scores as the logits. Each array is (members, rows, ...)."""

    width: int

    def logits(self, raws: Sequence[np.ndarray]) -> np.ndarray:
        """Return the task's logits, given each core's raw scores."""
        return _as_logits(raws[0], self.width)

    def back(self, raws: Sequence[np.ndarray], logits: np.ndarray, weights: Any) -> list[Any]:
        """Backpropagate `weights` on the logits to weights on each core's raw scores."""
        return [weights[..., -raws[0].shape[-1] :]]


@dataclass(frozen=True)
class Curved(Link):
    """Passes each core's raw scores through its curve, and averages the predictions."""

    curves: Sequence[Curve]
    step: float = 0.01

    def logits(self, raws: Sequence[np.ndarray]) -> np.ndarray:
        mean = np.mean([*map(_apply_curve, self.curves, raws)], axis=0)
        return mean if self.width == 1 else np.log(np.maximum(mean, _LEAST_PROBABILITY))

    def back(self, raws: Sequence[np.ndarray], logits: np.ndarray, weights: Any) -> list[Any]:
        """Backpropagate `weights` on the logits to weights on each core's raw scores.

        A curve can only be called, so its gradient is taken by central differences, with one output
        nudged at a time.
        """
        # A classifier's logits are log p, whose derivative in p is 1 / p.
        if self.width > 1:
            weights = weights / np.maximum(np.exp(logits), _LEAST_PROBABILITY_IN_GRADIENTS)

        def central_difference(curve: Curve, raw: np.ndarray, nudge: np.ndarray) -> np.ndarray:
            rise = _apply_curve(curve, raw + nudge) - _apply_curve(curve, raw - nudge)
            return (weights * rise).sum(axis=-1) / (2 * self.step * len(raws))

        return [
            np.stack(
                [
                    central_difference(curve, raw, nudge)
                    for nudge in self.step * np.eye(raw.shape[-1])
                ],
                -1,
            )
            for curve, raw in zip(self.curves, raws, strict=True)
        ]


def likely_links(inner: Sequence[Inner], task: Task) -> Iterator[Link]:
    """Yield candidate links. The caller picks the one that reproduces the model's predictions.

    `inner` are the models inside the user's wrappers. A regressor's raw score is the quantity or
    its logarithm. A classifier's are logits, or one score for each class against the rest, or the
    input of its calibrator.
    """
    if not task.shape:
        yield from (Link(1), Curved(1, [np.exp]))
    elif inner[0].calibrator is None:
        yield from (Link(task.width), Curved(task.width, [_one_against_the_rest]))
    else:
        link = Curved(task.width, [*map(_calibration, inner)])
        yield replace(link, step=_WIDE_STEP) if inner[0].calibrator.method == "isotonic" else link


def _as_logits(raw: np.ndarray, width: int) -> np.ndarray:
    """Return the raw scores as logits. A single binary score gets a 0 for the first class."""
    return raw if raw.shape[-1] == width else np.concatenate([np.zeros_like(raw), raw], axis=-1)


def _apply_curve(curve: Curve, raw: np.ndarray) -> np.ndarray:
    return curve(raw.reshape(-1, raw.shape[-1]).astype(float)).reshape(*raw.shape[:-1], -1)


def _one_against_the_rest(raw: np.ndarray) -> np.ndarray:
    probabilities = expit(raw)
    return probabilities / probabilities.sum(axis=1, keepdims=True)


def _calibration(inner: Inner) -> Curve:
    """Return the user's calibrator as a curve.

    Its estimator is replaced by one that passes raw scores on as the core would.
    """
    fold = copy(inner.calibrator)
    passthrough = (
        _WithMargins() if hasattr(fold.estimator, "decision_function") else _RawScoreClassifier()
    )
    passthrough.classes_ = fold.estimator.classes_
    fold.estimator = passthrough
    return fold.predict_proba


class _RawScoreClassifier(ClassifierMixin, BaseEstimator):
    """Takes raw scores as its input, and turns them into probabilities."""

    def predict_proba(self, raw: np.ndarray) -> np.ndarray:
        return softmax(_as_logits(raw, len(self.classes_)), axis=1)


class _WithMargins(_RawScoreClassifier):
    """Also gives the raw scores as margins, for a core that has a `decision_function`."""

    def decision_function(self, raw: np.ndarray) -> np.ndarray:
        return raw[:, 0] if raw.shape[1] == 1 else raw
