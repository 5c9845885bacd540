"""Define the interface that every kind of task implements.

*Predictions* are (rows, *shape): probabilities, or a quantity. *Logits* are the network's
(rows, width) before its last activation. A method that takes `ops` runs inside a compiled kernel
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
    """Hold the decision boundaries nearest to each row. Every field is (ways, rows).

    A way is one of the boundaries of a row. `source` and `target` index the task's `options`. A
    model crosses the boundary where option `source` - option `target` + `offset` is below 0. For
    the reference model, that quantity is `margin`.
    """

    source: np.ndarray
    target: np.ndarray
    offset: np.ndarray
    margin: np.ndarray

    @classmethod
    def at_cut(cls, scores: np.ndarray, cut: Any, is_above: np.ndarray) -> "Boundaries":
        """Return each row's boundary between options 0 and 1, where 1 leads by `scores`."""
        source = is_above.astype(int)
        offset = np.where(is_above, -cut, cut)
        return cls(*(part[None] for part in (source, 1 - source, offset, np.abs(scores - cut))))

    def at(self, *index: Any) -> "Boundaries":
        """Return the boundaries with `index` applied to every field."""
        return Boundaries(*(part[index] for part in self))


@dataclass(frozen=True, kw_only=True)
class Task(ABC):
    """A task says how a model's output is turned into predictions, losses and decisions.

    Attributes:
        threshold: the probability or quantity above which a model decides 1.
        top_share: in place of a threshold, the share of any set of rows that it selects by score.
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
        """The shape of one row's prediction."""

    @property
    def width(self) -> int:
        """The number of logits for each row."""
        return self.shape[0] if self.shape else 1

    @property
    def metrics(self) -> tuple[str, ...]:
        """The multiplicity metrics that apply."""
        return OF_DECISIONS + OF_PROBABILITIES

    @abstractmethod
    def targets(self, y: Any, name: str) -> np.ndarray:
        """Check a user's `y`, and return it in the form that losses and scores take."""

    @abstractmethod
    def blank_targets(self, rows: int) -> np.ndarray:
        """Return zeros in the form in which a kernel takes targets."""

    @abstractmethod
    def predict(self, logits: Any, ops: Any) -> Any:
        """Return the predictions for these logits."""

    def parts(self, predictions: np.ndarray, y: Any) -> Iterator[tuple["Task", np.ndarray, Any]]:
        """Yield, for each label, a task with one decision per row, its predictions and targets."""
        yield self, predictions, y

    def tracked(self, predictions: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return the (rows, values) whose range across models the metric `spread` measures."""
        return predictions.reshape(len(predictions), -1)

    @abstractmethod
    def distances(self, predictions: Any, reference: Any, ops: Any) -> Any:
        """Return how far each row's prediction is from the reference."""

    # How good it is.

    @property
    @abstractmethod
    def loss_name(self) -> str:
        """The name of the task's own loss."""

    @abstractmethod
    def row_losses(self, y: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        """Return each row's loss."""

    @abstractmethod
    def kernel_losses(self, logits: Any, y: Any, ops: Any) -> Any:
        """Return `row_losses` from the logits, which need no floor on probabilities."""

    def tempered_losses(self, y: np.ndarray, predictions: np.ndarray, weights: Any) -> Any:
        """Return `row_losses` at the model's best temperature; None if it has no probabilities."""
        return None

    def mean_loss(self, y: np.ndarray, predictions: np.ndarray, weights: Any = None) -> float:
        """Return the mean of `row_losses`, weighted if there are weights."""
        return float(np.average(self.row_losses(y, predictions), weights=weights))

    def fits_better(self, labels: np.ndarray, first: np.ndarray, second: np.ndarray) -> bool:
        """Return whether `first` has a lower loss than `second` by over two standard errors."""
        if len(labels) < 2:
            return False
        gains = self.row_losses(labels, second) - self.row_losses(labels, first)
        return bool(gains.mean() > 2 * gains.std(ddof=1) / math.sqrt(len(gains)))

    def accuracy(self, y: np.ndarray, predictions: np.ndarray) -> float:
        """Return the share of decisions that are right."""
        return float(np.mean(self.decide(predictions) == self.truth(y)))

    @property
    def losses(self) -> Mapping[str, Measure]:
        """The losses by name; lower is better. The first is the task's own."""
        return {self.loss_name: self.mean_loss, "error": lambda *arrays: 1 - self.accuracy(*arrays)}

    @property
    def scores(self) -> Mapping[str, Measure]:
        """The scores by name; higher is better. The first is the default."""
        return {"accuracy": self.accuracy}

    def loss(self, choice: Any = None) -> Measure:
        """Return the loss that `choice` names, the default for None, or a callable as it is."""
        return _choose_measure(f"{self.kind} loss", choice, self.losses)

    def score(self, choice: Any = None) -> Measure:
        """Return the score that `choice` names, or the default for None.

        A callable is given copies of the arrays, since it may write to them.
        """
        measure = _choose_measure(f"{self.kind} score", choice, self.scores)
        if not callable(choice):
            return measure
        return lambda y, predictions: measure(np.array(y), np.array(predictions))

    # What it decides.

    @property
    def decides(self) -> bool:
        """Whether the task makes decisions, which a regression without a rule does not."""
        return True

    @property
    @abstractmethod
    def is_binary(self) -> bool:
        """Whether each row gets one decision, of 0 or 1."""

    @property
    def decision_names(self) -> list[str] | None:
        """The names of the decisions 0 and 1, where the decisions are not classes."""
        return None if self.top_share is None else ["not selected", "selected"]

    @abstractmethod
    def checked_threshold(self, threshold: Any) -> float:
        """Return the threshold as a float, or refuse one that does not suit the task."""

    def deciding_at(self, threshold: Any, top_k: Any = None, test_rows: int | None = None) -> Self:
        """Return a copy with the user's threshold or top k, or with the default rule for None.

        `top_k` is a share of the rows, or a count that `test_rows` turns into a share. A rule that
        does not suit the task is refused.
        """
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
        """Return the decision for each row on its own, which ignores `top_share`."""

    def ranking_scores(self, predictions: np.ndarray) -> np.ndarray:
        """Return a binary task's scores, which are higher toward a decision of 1."""
        return predictions

    def decide(self, predictions: np.ndarray) -> np.ndarray:
        """Return the decisions for these rows. Under `top_share`, the rows compete."""
        if self.top_share is None:
            return self.decide_each(predictions, np)
        return top.selected(self.ranking_scores(predictions), self.top_share)

    def compact_decisions(self, predictions: np.ndarray) -> np.ndarray:
        """Return `decide` in a dtype small enough to hold for every member at once."""
        return self.decide(predictions).astype(np.min_scalar_type(self.width))

    def truth(self, y: np.ndarray) -> np.ndarray:
        """Return the right decisions for these targets."""
        return y

    def cut(self, scores: np.ndarray) -> Any:
        """Return the value among a binary task's `ranking_scores` where the decision changes."""
        return self.threshold if self.top_share is None else top.cut(scores, self.top_share)

    def doubt(self, predictions: np.ndarray) -> np.ndarray:
        """Return a number for each row that is higher the nearer its decision is to changing."""
        scores = self.ranking_scores(predictions)
        return -np.abs(scores - self.cut(scores))

    def margins(self, predictions: np.ndarray, decisions: np.ndarray) -> np.ndarray:
        """Return the margin by which these predictions keep another model's `decisions`.

        The shape is (rows, labels or 1). A margin below 0 means that the decision changes.
        """
        scores = self.ranking_scores(predictions)
        return (np.where(decisions, 1, -1) * (scores - self.cut(scores)))[:, None]

    def firmness(self, predictions: np.ndarray, rows: np.ndarray, before: np.ndarray) -> np.ndarray:
        """Return how clearly these predictions decide the `rows` differently from `before`."""
        return -self.doubt(predictions)[rows]

    # What the gradient-based searches need. They work on logits divided by `unit`.

    def unit(self, loss: float, predictions: np.ndarray) -> float:
        """Return the logit change that matters for a model with this loss and predictions."""
        return 1.0

    def options(self, logits: Any, ops: Any) -> Any:
        """Return the scores between which `Boundaries` lie: a 0, and then each logit."""
        return ops.concatenate([ops.zeros_like(logits[..., :1]), logits], axis=-1)

    def boundaries(self, predictions: np.ndarray, unit: float, ways: int) -> Boundaries:
        """Return up to `ways` nearest decision boundaries for each row, in units of `unit`."""
        scores, decisions = self.ranking_scores(predictions), self.decide(predictions)
        return Boundaries.at_cut(scores / unit, self.cut(scores) / unit, decisions > 0)

    def flips_named(self, crossed: Boundaries) -> dict[str, np.ndarray]:
        """Return the columns that describe the crossed boundaries in the table of flips."""
        columns = {"from_class": crossed.source, "to_class": crossed.target}
        if self.top_share is not None:
            columns["change"] = np.where(crossed.source, "drops out", "gets in")
        return columns

    @abstractmethod
    def divergences(self, reference: Any, logits: Any, ops: Any) -> Any:
        """Return each row's expected rise in loss, in the units of ε, if the reference is right."""

    @abstractmethod
    def divergence_gradients(self, reference: Any, logits: Any, ops: Any) -> Any:
        """Return the gradient of `divergences` with respect to each logit."""

    def toward(self, predictions: np.ndarray, y: np.ndarray, share: float) -> tuple[Any, Any]:
        """Blend the predictions with the labels, as the target that a search stays close to.

        The labels get the weight `share`. Only classification blends; the other tasks keep their
        predictions. Return the targets, and the `divergences` of the original ones from them.
        """
        return predictions, np.zeros(len(y))

    @abstractmethod
    def curvatures(self, predictions: np.ndarray) -> np.ndarray:
        """Return how much a small change of each logit adds to `divergences`, (rows, width)."""

    def softness(self, predictions: np.ndarray) -> np.ndarray:
        """Return the counterpart of `curvatures` for each row as a whole."""
        return self.curvatures(predictions).sum(axis=1)

    def fisher_mix(self, predictions: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """Return weights on the `options`, with which a search estimates the Fisher matrix.

        `outputs` has the index of one sampled output for each row. The squared gradient of the
        weighted sum of that row's options is that output's part of the matrix.
        """
        rows = np.arange(len(outputs))
        mix = np.zeros((len(rows), 1 + self.width))
        # Option 0 is the constant 0, so logit k is option 1 + k.
        mix[rows, 1 + outputs] = np.sqrt(self.curvatures(predictions)[rows, outputs])
        return mix


def differing(first: Any, second: Any, xp: Any = np) -> Any:
    """Return, for each row, whether two models differ in any decision."""
    differ = xp.not_equal(first, second)
    return xp.any(differ, axis=1) if len(differ.shape) > 1 else differ


def _choose_measure(name: str, choice: Any, measures: Mapping[str, Measure]) -> Measure:
    if callable(choice):
        return choice
    return measures[check_choice(name, choice or next(iter(measures)), measures)]
