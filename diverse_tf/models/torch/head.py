"""Read a module's scores as logits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from scipy.special import expit, softmax

from diverse_tf.errors import DiverseError, caveat, check_choice
from diverse_tf.models.torch.outputs import Ending, scores_in
from diverse_tf.models.torch.trace import Trace
from diverse_tf.tasks import KINDS, Classification, MultiLabel, Regression, Task
from diverse_tf.tasks.labels import are_probabilities

_LEAST_PROBABILITY = 1e-30


class Activation(NamedTuple):
    """Holds the input and the output of one call of a softmax or a sigmoid."""

    logits: torch.Tensor
    probabilities: torch.Tensor


@dataclass(frozen=True)
class Head:
    """Says how to read a module's scores. Its first four fields are the user's options, resolved.

    Attributes:
        width: the number of scores in a row.
        squashed_by: if they are probabilities, the operation that made them. The logits are
            taken from its input, since they do not underflow as probabilities do.
    """

    output: str | int | None
    output_kind: str
    task: str
    loss: str | None
    width: int
    squashed_by: str | None

    @classmethod
    def of(cls, trace: Trace, scores: np.ndarray, options: Mapping[str, Any]) -> Self:
        """Infer how to read the module's scores, and refuse options that contradict them.

        `scores` (rows, width) are the module's on a few rows, and `trace` shows which operations
        made them. A task of "auto" is a regression if a `loss` is named, has several labels if the
        module ends in several sigmoids, and is otherwise classification. Sigmoids that are read as
        one class per row raise a caveat.
        """
        task = check_choice("task", options.get("task", "auto"), ("auto", *KINDS))
        kinds = "auto", "logits", "probabilities", "sigmoids"
        kind = check_choice("output_kind", options.get("output_kind", "auto"), kinds)
        output = options.get("output")
        width = scores.shape[1]
        loss = options.get("loss")
        if task == Regression.kind or (task == "auto" and loss):
            return cls(output, "auto", Regression.kind, _regression_loss(width, loss), width, None)
        if loss:
            raise DiverseError("loss is for a regression. If this is one, pass task='regression'.")
        ending = Ending.of(trace, output)
        squashed_by = _squashing(ending, scores, kind)
        has_sigmoids = squashed_by == "sigmoid" and width > 1
        if task == "auto":
            task = MultiLabel.kind if has_sigmoids and kind != "sigmoids" else Classification.kind
        _check_ending(ending, task, width, kind)
        if task == Classification.kind and has_sigmoids:
            caveat(
                "sigmoids",
                "The module ends in several sigmoids. They are read as one class per row, by a "
                "softmax of their logits, so the loss may differ from that of training.",
            )
        look_like_probabilities = are_probabilities(
            scores.reshape(-1, 1) if task == MultiLabel.kind else scores
        )
        if kind == "probabilities" and not (look_like_probabilities or squashed_by):
            raise DiverseError("The module gives no probabilities. Use output_kind='logits'.")
        if squashed_by or kind != "logits":
            # A linear layer's outputs are logits, even if these few look like probabilities.
            is_linear = kind == "auto" and ending.is_linear
            kind = (
                "probabilities"
                if squashed_by or (look_like_probabilities and not is_linear)
                else "logits"
            )
        return cls(output, kind, task, None, width, squashed_by)

    def as_a_task(self) -> Task:
        """Return the `Task` that this head predicts."""
        if self.task == Regression.kind:
            return Regression.judged_by(self.loss)
        is_multilabel = self.task == MultiLabel.kind
        return MultiLabel(self.width) if is_multilabel else Classification(max(self.width, 2))

    def logits(self, outputs: Any, activations: Sequence[Activation]) -> torch.Tensor:
        """Return (rows, the task's width) in float32, given the `activations` of the same pass."""
        logits = scores_in(outputs, self.output).reshape(-1, self.width)
        if self.output_kind == "probabilities":
            logits = self._unsquashed(logits, activations)
        logits = logits.float()
        if self.width == 1 and self.task == Classification.kind:
            # A single score is the log-odds of class 1, so class 0 gets the logit 0.
            return torch.cat([torch.zeros_like(logits), logits], dim=1)
        return logits

    def scores(self, logits: np.ndarray) -> np.ndarray:
        """Return what the module gives if these are its `logits`, (rows, width)."""
        # Drop the column of zeros that `logits` puts before a single score.
        logits = logits[:, -self.width :]
        if self.output_kind != "probabilities":
            return logits
        return expit(logits) if self._has_sigmoids else softmax(logits, axis=1)

    def served(self, scores: np.ndarray) -> np.ndarray:
        """Return the module's `scores`, with the probabilities of classes scaled to a sum of one.

        Refuse scores that were taken for probabilities but are not.
        """
        if self.output_kind != "probabilities" or not np.isfinite(scores).all():
            return scores
        if are_probabilities(scores.reshape(-1, 1) if self._has_sigmoids else scores):
            return scores if self._has_sigmoids else scores / scores.sum(axis=1, keepdims=True)
        problem = f"they range from {scores.min():.3g} to {scores.max():.3g}"
        if not self._has_sigmoids and scores.min() >= 0:
            sums = scores.sum(axis=1)
            problem = f"those of one row sum to {sums[np.abs(sums - 1).argmax()]:.3g}"
        evidence = (
            f"come from a {self.squashed_by}" if self.squashed_by else "began as probabilities"
        )
        raise DiverseError(
            f"The module's scores {evidence}, but {problem}. Have it return probabilities, or pass "
            "output_kind='logits' if they are logits."
        )

    @property
    def _has_sigmoids(self) -> bool:
        """Whether each probability stands alone, and is not one share of a softmax."""
        return self.width == 1 or self.task == MultiLabel.kind or self.squashed_by == "sigmoid"

    def _unsquashed(self, scores: torch.Tensor, activations: Sequence[Activation]) -> torch.Tensor:
        """Return the logits behind `scores` that are probabilities.

        They are the input of the activation that gave exactly these scores, if there is one.
        Otherwise they are computed from the scores, by the inverse of a sigmoid or a softmax.
        """
        for logits, probabilities in reversed(activations):
            if torch.equal(probabilities.to(scores).flatten(), scores.flatten()):
                return logits.reshape(scores.shape)
        scores = scores.to(torch.promote_types(scores.dtype, torch.float32))
        logs = scores.clamp(_LEAST_PROBABILITY).log()
        if self._has_sigmoids:
            return logs - (1 - scores).clamp(_LEAST_PROBABILITY).log()
        return logs


def _regression_loss(width: int, loss: str | None) -> str:
    """Return the name of a regression's loss, with a caveat if the user named none.

    Refuse a module that gives more than one score in a row.
    """
    if width > 1:
        raise DiverseError(f"The module gives {width} quantities. Audit one at a time.")
    if not loss:
        caveat(
            "assumed_loss",
            "The module is audited as a regression, and judged by its mean squared error. "
            "For the absolute error, pass --loss mae (loss='mae').",
        )
    return Regression.judged_by(loss).error


def _squashing(ending: Ending, scores: np.ndarray, kind: str) -> str | None:
    """Return "softmax" or "sigmoid" if the scores are read as its probabilities, or else None.

    `ending.steps` are the operations between that activation and the scores. Where there are any,
    the user's output `kind` of "logits" overrules the activation.
    """
    if not ending.steps:
        return ending.activation
    # As where a module puts 1 - p beside p.
    sum_to_one = scores.shape[1] > 1 and are_probabilities(scores)
    if kind == "logits" or (ending.activation == "sigmoid" and sum_to_one):
        return None
    return ending.activation


def _check_ending(ending: Ending, task: str, width: int, kind: str) -> None:
    """Refuse a last operation that does not suit the task."""
    ends_in_softmax = ending.last in ("softmax", "log_softmax")
    if width == 1 and ends_in_softmax:
        raise DiverseError("The module ends in a softmax of one unit. Use a sigmoid.")
    if task == MultiLabel.kind and (width == 1 or ends_in_softmax):
        raise DiverseError("The module gives one class per row, not several labels.")
    if ending.is_logarithm and kind == "auto" and (width == 1 or task == MultiLabel.kind):
        raise DiverseError(
            "The module ends in the logarithm of a label's probability, which is not its logit. "
            "Have it return the logit or the probability."
        )
