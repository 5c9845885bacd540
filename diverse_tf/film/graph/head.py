"""Find a model's scores, and read them as logits whatever form they take."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from keras import ops

from diverse_tf.errors import DiverseError
from diverse_tf.film.graph.copies import is_linear_layer
from diverse_tf.film.graph.endings import (
    SQUASHING,
    are_sigmoids,
    choose_output,
    function_name,
    is_activation,
    is_row_of_scores,
    last_step,
)
from diverse_tf.film.graph.probe import agree, run_graph
from diverse_tf.film.graph.steps import Graph, Step, Value
from diverse_tf.tasks import Classification, MultiLabel, Regression, Task
from diverse_tf.tasks.labels import are_probabilities

_LEAST_PROBABILITY = 1e-30


@dataclass(frozen=True)
class Head:
    """A head describes the audited output of a model.

    Output number `output` is of `kind`, such as "logits" or "probabilities". `scores` is the tensor
    to read, with `width` values for each row: that output, or the logits behind it.
    """

    output: int
    kind: str
    scores: Value
    scores_are_logits: bool
    width: int
    task: Task

    @property
    def options(self) -> "HeadOptions":
        """The options that give this head again."""
        return HeadOptions(
            self.output, self.kind, self.task.kind, getattr(self.task, "error", None)
        )

    def logits(self, scores: Any) -> Any:
        """Convert `scores` to float32 logits of shape (rows, the task's width)."""
        scores = ops.reshape(ops.cast(scores, "float32"), (-1, self.width))
        # A binary model with one unit gives class 1 only, so add a column for class 0.
        if self.width < self.task.width:
            negative_class = ops.zeros_like(scores) if self.scores_are_logits else 1 - scores
            scores = ops.concatenate([negative_class, scores], axis=1)
        if self.scores_are_logits:
            return scores
        log_probabilities = ops.log(ops.maximum(scores, _LEAST_PROBABILITY))
        if isinstance(self.task, MultiLabel):
            return log_probabilities - ops.log(ops.maximum(1 - scores, _LEAST_PROBABILITY))
        return log_probabilities


@dataclass(frozen=True)
class HeadOptions:
    """These options say which output to audit and how to read it. `modulate` describes them."""

    output: str | int | None = None
    output_kind: str = "auto"
    task: str = "auto"
    loss: str | None = None


def find_head(
    graph: Graph, rows: Sequence[np.ndarray], outputs: Sequence[np.ndarray], options: HeadOptions
) -> Head:
    """Return the head that `options` select, and refuse an output that cannot be audited.

    `outputs` are the model's outputs on `rows`, a few rows of its inputs. A task of "auto" is
    classification. The kind "sigmoids" reads several sigmoids as one class per row.
    """
    index = choose_output(graph, outputs, options.output)
    name = graph.output_names[index]
    value = graph.flat_outputs[index]
    observed = outputs[index]
    if not is_row_of_scores(observed) or len(observed) != len(rows[0]):
        raise DiverseError(
            f"Output {name!r} is {observed.dtype} of shape {value.shape}, but an audit needs one "
            "row of class scores per input. End the model at its logits or probabilities; "
            "labels per pixel or per token cannot be audited."
        )
    if not np.isfinite(observed.astype(float)).all():
        raise DiverseError("The model predicts NaN or infinity. Check its weights and inputs.")
    scores = observed.reshape(len(observed), -1).astype(float)
    width = scores.shape[1]
    last = last_step(graph, value)
    kind = options.output_kind
    task = _task(name, width, last, options)
    if isinstance(task, Regression):
        return Head(index, "auto", value, True, width, task)
    if kind == "sigmoids":
        if last is None or not are_sigmoids(last, width):
            raise DiverseError(f"Output {name!r} does not end in several sigmoids.")
        return Head(index, kind, last.inputs[0], True, width, task)
    # Several labels are each a probability of their own.
    distributions = scores.reshape(-1, 1) if isinstance(task, MultiLabel) else scores
    if kind == "auto":
        kind = _guess_kind(name, distributions, last)
    elif kind == "probabilities" and not are_probabilities(distributions):
        raise DiverseError(f"Output {name!r} is not probabilities. Use output_kind='logits'.")
    head = Head(index, kind, value, kind == "logits", width, task)
    if kind == "probabilities" and last is not None and function_name(last) in SQUASHING:
        # Probabilities underflow, so read the logits behind them where those give the same.
        [hidden] = run_graph(graph, rows, last.inputs[:1])
        logit_head = replace(head, scores=last.inputs[0], scores_are_logits=True)
        if hidden.size == observed.size and agree(
            graph, [_probabilities(logit_head, hidden)], [_probabilities(head, observed)]
        ):
            return logit_head
    return head


def _task(name: str, width: int, last: Step | None, options: HeadOptions) -> Task:
    """Return the task that `options` name, and refuse one that does not suit the output.

    The output is called `name`, has `width` values for each row, and is computed by step `last`.
    """
    if options.task == Regression.kind:
        if width > 1:
            raise DiverseError(
                f"Output {name!r} is a regression of {width} quantities. Audit one at a time, "
                "keras.Model(model.input, model.output[:, k]). If they are the logits of "
                "classes, say so with --output-kind logits (output_kind='logits')."
            )
        if options.output_kind != "auto":
            raise DiverseError("A regression's output is taken as it is. Leave out output_kind.")
        return Regression.judged_by(options.loss)
    if options.loss is not None:
        raise DiverseError("loss is for a regression. If this is one, pass task='regression'.")
    if options.task != MultiLabel.kind:
        return Classification(max(width, 2))
    if width == 1 or "softmax" in function_name(last) or options.output_kind == "sigmoids":
        raise DiverseError(f"Output {name!r} gives one class per row, not several labels.")
    return MultiLabel(width)


def _guess_kind(name: str, scores: np.ndarray, last: Step | None) -> str:
    """Return whether the output called `name` holds "logits" or "probabilities".

    Its `last` step decides if that is linear, and otherwise its `scores` on a few rows do. A single
    unit after an activation other than a sigmoid is refused.
    """
    function = function_name(last)
    width = scores.shape[1]
    if last is not None and (is_linear_layer(last.op) or function == "batchnormalization"):
        return "logits"
    if width == 1 and function == "softmax":
        raise DiverseError(f"Output {name!r} is a softmax of one unit, always 1. Use a sigmoid.")
    if width == 1 and last is not None and is_activation(last) and "sigmoid" not in function:
        raise DiverseError(
            f"Output {name!r} is one unit after {function}. For a regression, pass --task "
            "regression (task='regression'); for a classifier, output_kind='logits' or "
            "'probabilities'."
        )
    return "probabilities" if are_probabilities(scores) else "logits"


def _probabilities(head: Head, scores: np.ndarray) -> np.ndarray:
    return ops.convert_to_numpy(head.task.predict(head.logits(scores.astype("float32")), ops))
