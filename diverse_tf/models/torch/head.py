"""Which of a module's outputs are its scores, and how they are read as logits."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch

from diverse_tf.errors import DiverseError, caveat, check_choice, listing
from diverse_tf.models.torch.trace import Trace
from diverse_tf.tasks import KINDS, Classification, MultiLabel, Regression, Task
from diverse_tf.tasks.labels import are_probabilities
from diverse_tf.tasks.regression import ERRORS

SQUASHING = ("softmax", "sigmoid")

_LEAST_PROBABILITY = 1e-30
_PASSING = (
    *("view", "reshape", "squeeze", "unsqueeze", "flatten", "contiguous", "clone", "to", "float"),
    "dropout",
)
_AVERAGING = ("stack", "mean")


@dataclass(frozen=True)
class Head:
    """Its first four are the user's options, as they are settled.

    Attributes:
        width: that of the scores.
        squashed_by: if they are probabilities, the operation that made them. It is given the
            logits, which do not underflow as they do.
    """

    output: str | int | None
    output_kind: str
    task: str
    loss: str | None
    width: int
    squashed_by: str | None

    @classmethod
    def of(cls, trace: Trace, scores: np.ndarray, asked: Mapping[str, Any]) -> Self:
        """`scores` are those of some rows, (rows, width). A task of "auto" is classification,
        unless there are several sigmoids."""
        task = check_choice("task", asked.get("task", "auto"), ("auto", *KINDS))
        kinds = "auto", "logits", "probabilities", "sigmoids"
        kind = check_choice("output_kind", asked.get("output_kind", "auto"), kinds)
        output, width, loss = asked.get("output"), scores.shape[1], asked.get("loss")
        last, read = _last_step(trace, output)
        squashed_by = last if last in SQUASHING and read == width else None
        has_sigmoids = squashed_by == "sigmoid" and width > 1
        if task == Regression.kind or (task == "auto" and loss):
            if width > 1:
                raise DiverseError(f"The module gives {width} quantities. Audit one at a time.")
            if not loss:
                caveat(
                    "assumed_loss",
                    "The module is audited as a regression, and judged by its mean squared error. "
                    "For the absolute error, pass --loss mae (loss='mae').",
                )
            error = check_choice("loss", loss or ERRORS[0], ERRORS)
            return cls(output, "auto", Regression.kind, error, width, None)
        if loss:
            raise DiverseError("loss is for a regression. If this is one, pass task='regression'.")
        if task == "auto":
            task = MultiLabel.kind if has_sigmoids and kind != "sigmoids" else Classification.kind
        if width == 1 and last in ("softmax", "log_softmax"):
            raise DiverseError("The module ends in a softmax of one unit. Use a sigmoid.")
        if task == MultiLabel.kind and (width == 1 or "softmax" in last):
            raise DiverseError("The module gives one class per row, not several labels.")
        if task == Classification.kind and has_sigmoids:
            caveat(
                "sigmoids",
                "The module ends in several sigmoids. They are read as one class per row, by a "
                "softmax of their logits, so the loss may differ from that of training.",
            )
        fits = are_probabilities(scores.reshape(-1, 1) if task == MultiLabel.kind else scores)
        if kind == "probabilities" and not (fits or squashed_by):
            raise DiverseError("The module gives no probabilities. Use output_kind='logits'.")
        if squashed_by or kind != "logits":
            is_linear = kind == "auto" and last.startswith(("linear", "conv", "batch_norm"))
            kind = "probabilities" if squashed_by or (fits and not is_linear) else "logits"
        return cls(output, kind, task, None, width, squashed_by)

    def as_a_task(self) -> Task:
        if self.task == Regression.kind:
            return Regression(self.loss or ERRORS[0])
        is_several = self.task == MultiLabel.kind
        return MultiLabel(self.width) if is_several else Classification(max(self.width, 2))

    def logits(self, outputs: Any, unsquashed: torch.Tensor | None) -> torch.Tensor:
        """(rows, the task's width), in float32."""
        scores = scores_in(outputs, self.output) if unsquashed is None else unsquashed
        scores = scores.reshape(-1, self.width).float()
        if self.output_kind == "probabilities" and unsquashed is None:
            logs = scores.clamp(_LEAST_PROBABILITY).log()
            is_each = self.width == 1 or self.task == MultiLabel.kind
            scores = logs - (1 - scores).clamp(_LEAST_PROBABILITY).log() if is_each else logs
        if self.width == 1 and self.task == Classification.kind:
            return torch.cat([torch.zeros_like(scores), scores], dim=1)
        return scores


def scores_in(outputs: Any, output: str | int | None) -> torch.Tensor:
    """Of what a `forward` returns."""
    if isinstance(outputs, torch.Tensor):
        return outputs
    named: dict[Any, Any] = dict(enumerate(outputs)) if isinstance(outputs, tuple | list) else {}
    fields = outputs._asdict() if hasattr(outputs, "_asdict") else getattr(outputs, "__dict__", {})
    by_name = outputs if isinstance(outputs, Mapping) else fields
    named = {name: own for name, own in by_name.items() if own is not None} or named
    if isinstance(output, int) and 0 <= output < len(named):
        output = [*named][output]
    usable = [name for name, own in named.items() if is_row_of_scores(own)]
    if output is None and ("logits" in named or len(usable) == 1):
        output = "logits" if "logits" in named else usable[0]
    if not isinstance(named.get(output), torch.Tensor):
        raise DiverseError(
            f"The module gives a {type(outputs).__name__} of {listing(named)}. Name the scores "
            "among those with output=, or have it return them alone."
        )
    return named[output]


def is_row_of_scores(own: Any) -> bool:
    is_float = isinstance(own, torch.Tensor) and own.is_floating_point() and own.ndim > 0
    return is_float and sum(size > 1 for size in own.shape[1:]) <= 1


def _last_step(trace: Trace, output: str | int | None) -> tuple[str, int]:
    """The last operation that computes anything, and how many numbers it reads of a row, or 0 if
    the scores are a mean of several such."""
    values, is_averaged = trace.values(scores_in(trace.calls[-1].output, output)), False
    while values and values[0] in trace.maker:
        op = trace.ops[trace.maker[values[0]]]
        if op.name not in _PASSING + _AVERAGING:
            is_alone = op.reads and not is_averaged
            return op.name, trace.tensors[op.reads[0]][:1].numel() if is_alone else 0
        is_averaged |= op.name in _AVERAGING
        values = op.reads
    return "", 0
