"""What every kind of task offers.

*Predictions* are (rows, *shape): probabilities, or a quantity. *Logits* are the network's
(rows, width) ahead of its last activation. A method that takes `ops` runs inside a compiled kernel
with `keras.ops`, or with `numpy_ops`. One that takes `xp` runs on plain NumPy too.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from diverse_tf.errors import DiverseError, check_choice
from diverse_tf.tasks import top_k as top

Measure = Callable[[np.ndarray, np.ndarray], float]  # of (targets, predictions)

OF_DECISIONS = ("ambiguity", "discrepancy")
OF_PROBABILITIES = ("vpr", "capacity_bits", "capacity")
METRICS = (*OF_DECISIONS, *OF_PROBABILITIES, "prediction_range")


class Boundaries(NamedTuple):
    """The nearest ways to change each row's decision, each (ways, rows).

    Of the task's `options`, a model crosses one where `source` - `target` + `offset` is below 0.
    For the reference that is `margin`.
    """

    source: np.ndarray
    target: np.ndarray
    offset: np.ndarray
    margin: np.ndarray

    @classmethod
    def at_cut(cls, scores: np.ndarray, cut: Any, is_above: np.ndarray) -> "Boundaries":
        """Between option 0, and option 1 which leads it by `scores`."""
        source = is_above.astype(int)
        offset = np.where(is_above, -cut, cut)
        return cls(*(part[None] for part in (source, 1 - source, offset, np.abs(scores - cut))))

    def at(self, *index: Any) -> "Boundaries":
        return Boundaries(*(part[index] for part in self))


@dataclass(frozen=True, kw_only=True)
class Task(ABC):
    """
    Attributes:
        threshold: the probability or quantity above which a model decides 1.
        top_share: or the share of any set of rows that it selects, by their scores.
    """

    threshold: float | None = None
    top_share: float | None = None

    kind: ClassVar[str]
    spread: ClassVar[str] = "vpr"  # the metric of how far `tracked` varies
    has_relative_epsilon: ClassVar[bool] = False

    # What the output is.

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """Of one row's prediction."""

    @property
    def width(self) -> int:
        return self.shape[0] if self.shape else 1

    @property
    def metrics(self) -> tuple[str, ...]:
        """The figures of multiplicity that apply."""
        return OF_DECISIONS + OF_PROBABILITIES

    @abstractmethod
    def targets(self, y: Any, name: str) -> np.ndarray:
        """A user's `y`, checked, as the measures take it."""

    @abstractmethod
    def blank_targets(self, rows: int) -> np.ndarray:
        """Zeros, in the form in which a kernel takes targets."""

    @abstractmethod
    def predict(self, logits: Any, ops: Any) -> Any: ...

    def parts(self, predictions: np.ndarray, y: Any) -> Iterator[tuple["Task", np.ndarray, Any]]:
        """A task with one decision per row, its predictions and its targets, for each label."""
        yield self, predictions, y

    def tracked(self, predictions: np.ndarray, y: np.ndarray) -> np.ndarray:
        """What the metric `spread` follows from model to model, (rows, values)."""
        return predictions.reshape(len(predictions), -1)

    @abstractmethod
    def distances(self, predictions: Any, reference: Any, ops: Any) -> Any:
        """How far each row's prediction has moved."""

    # How good it is.

    @property
    @abstractmethod
    def loss_name(self) -> str: ...

    @abstractmethod
    def row_losses(self, y: np.ndarray, predictions: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def kernel_losses(self, logits: Any, y: Any, ops: Any) -> Any:
        """`row_losses` from the logits, which need no floor."""

    def tempered_losses(self, y: np.ndarray, predictions: np.ndarray, weights: Any) -> Any:
        """`row_losses` at the model's own best temperature; None if it states no confidence."""
        return None

    def mean_loss(self, y: np.ndarray, predictions: np.ndarray, weights: Any = None) -> float:
        return float(np.average(self.row_losses(y, predictions), weights=weights))

    def fits_better(self, labels: np.ndarray, first: np.ndarray, second: np.ndarray) -> bool:
        """Whether the `first` predictions have the lower loss, by more than two standard errors."""
        if len(labels) < 2:
            return False
        gains = self.row_losses(labels, second) - self.row_losses(labels, first)
        return bool(gains.mean() > 2 * gains.std(ddof=1) / math.sqrt(len(gains)))

    def accuracy(self, y: np.ndarray, predictions: np.ndarray) -> float:
        return float(np.mean(self.decide(predictions) == self.truth(y)))

    @property
    def losses(self) -> Mapping[str, Measure]:
        """Lower is better. The first is the task's own."""
        return {self.loss_name: self.mean_loss, "error": lambda *a: 1 - self.accuracy(*a)}

    @property
    def scores(self) -> Mapping[str, Measure]:
        """Higher is better. The first is the default."""
        return {"accuracy": self.accuracy}

    def loss(self, choice: Any = None) -> Measure:
        return _chosen(f"{self.kind} loss", choice, self.losses)

    def score(self, choice: Any = None) -> Measure:
        measure = _chosen(f"{self.kind} score", choice, self.scores)
        if not callable(choice):
            return measure
        return lambda y, predictions: measure(np.array(y), np.array(predictions))  # it may write

    # What it decides.

    @property
    def decides(self) -> bool:
        return True

    @property
    @abstractmethod
    def is_binary(self) -> bool:
        """Whether each row gets one decision, of 0 or 1."""

    @property
    def decision_names(self) -> list[str] | None:
        """Of 0 and 1, where the decisions are not classes."""
        return None if self.top_share is None else ["not selected", "selected"]

    @abstractmethod
    def checked_threshold(self, threshold: Any) -> float: ...

    def deciding_at(self, threshold: Any, top_k: Any = None, test_rows: int | None = None) -> Self:
        """The same task under a user's rule, or under its own for None."""
        if top_k is None:
            checked = None if threshold is None else self.checked_threshold(threshold)
            return replace(self, threshold=checked, top_share=None)
        if threshold is not None:
            raise DiverseError("Pass a threshold or top_k, not both.")
        task = replace(self, threshold=None, top_share=top.share_of(top_k, test_rows))
        if not task.is_binary:
            raise DiverseError(
                f"top_k needs one score per row, of two classes or a quantity, but the model "
                f"gives {self.width}."
            )
        return task

    @abstractmethod
    def decide_each(self, predictions: Any, xp: Any) -> Any:
        """As far as a row alone tells, which under `top_share` it does not."""

    def ranking_scores(self, predictions: np.ndarray) -> np.ndarray:
        """For a binary task: higher toward a decision of 1."""
        return predictions

    def decide(self, predictions: np.ndarray) -> np.ndarray:
        if self.top_share is None:
            return self.decide_each(predictions, np)
        return top.selected(self.ranking_scores(predictions), self.top_share)

    def compact_decisions(self, predictions: np.ndarray) -> np.ndarray:
        """`decide`, small enough to hold for every member at once."""
        return self.decide(predictions).astype(np.min_scalar_type(self.width))

    def truth(self, y: np.ndarray) -> np.ndarray:
        """The right decisions."""
        return y

    def cut(self, scores: np.ndarray) -> Any:
        """For a binary task: where among these `ranking_scores` the decision changes."""
        return self.threshold if self.top_share is None else top.cut(scores, self.top_share)

    def doubt(self, predictions: np.ndarray) -> np.ndarray:
        """Higher for a row whose decision is nearer to changing."""
        scores = self.ranking_scores(predictions)
        return -np.abs(scores - self.cut(scores))

    def margins(self, predictions: np.ndarray, decisions: np.ndarray) -> np.ndarray:
        """By how much these predictions keep another model's `decisions`, (rows, labels or 1).
        Below 0 they change one."""
        scores = self.ranking_scores(predictions)
        return (np.where(decisions, 1, -1) * (scores - self.cut(scores)))[:, None]

    def firmness(self, predictions: np.ndarray, rows: np.ndarray, before: np.ndarray) -> np.ndarray:
        """How clearly these predictions decide some rows otherwise than `before`."""
        return -self.doubt(predictions)[rows]

    # What the searches that follow gradients need. They work on logits divided by `unit`.

    def unit(self, loss: float, predictions: np.ndarray) -> float:
        """The change of a logit that matters, for a model with this loss and these predictions."""
        return 1.0

    def options(self, logits: Any, ops: Any) -> Any:
        """The scores between which `Boundaries` lie: a 0, and then each logit."""
        return ops.concatenate([ops.zeros_like(logits[..., :1]), logits], axis=-1)

    def boundaries(self, predictions: np.ndarray, unit: float, ways: int) -> Boundaries:
        scores, decisions = self.ranking_scores(predictions), self.decide(predictions)
        return Boundaries.at_cut(scores / unit, self.cut(scores) / unit, decisions > 0)

    def flips_named(self, crossed: Boundaries) -> dict[str, np.ndarray]:
        """For the table of flips."""
        named = {"from_class": crossed.source, "to_class": crossed.target}
        if self.top_share is not None:
            named["change"] = np.where(crossed.source, "drops out", "gets in")
        return named

    @abstractmethod
    def divergences(self, reference: Any, logits: Any, ops: Any) -> Any:
        """Each row's expected rise of the loss, in the terms of ε, if the reference is right."""

    @abstractmethod
    def divergence_slopes(self, reference: Any, logits: Any, ops: Any) -> Any:
        """Those of `divergences` in each logit."""

    def toward(self, predictions: np.ndarray, y: np.ndarray, share: float) -> tuple[Any, Any]:
        """Predictions that are moved this share of the way to the labels, where that is of use,
        and the `divergences` of the given ones from them."""
        return predictions, np.zeros(len(y))

    @abstractmethod
    def curvatures(self, predictions: np.ndarray) -> np.ndarray:
        """(rows, width): how much a small change of each logit adds to `divergences`."""

    def softness(self, predictions: np.ndarray) -> np.ndarray:
        """The like for each row as a whole."""
        return self.curvatures(predictions).sum(axis=1)

    def fisher_mix(self, predictions: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """For one drawn output of each row, the weights of the `options` whose slope, squared,
        is that output's part of the Fisher matrix."""
        rows = np.arange(len(outputs))
        mix = np.zeros((len(rows), 1 + self.width))
        mix[rows, 1 + outputs] = np.sqrt(self.curvatures(predictions)[rows, outputs])
        return mix


def differing(first: Any, second: Any, xp: Any = np) -> Any:
    """For each row, whether two models decide anything otherwise."""
    differ = xp.not_equal(first, second)
    return xp.any(differ, axis=1) if len(differ.shape) > 1 else differ


def _chosen(name: str, choice: Any, known: Mapping[str, Measure]) -> Measure:
    if callable(choice):
        return choice
    return known[check_choice(name, choice or next(iter(known)), known)]
