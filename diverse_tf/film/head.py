"""Find a model's class scores, and read them as logits whatever form they take."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from diverse_tf.errors import DiverseError, caveat, check_choice, check_integer, listing
from diverse_tf.film.copies import is_linear_layer
from diverse_tf.film.graph import Graph, Step, Value
from diverse_tf.film.probe import agree, run_graph
from diverse_tf.tasks import Classification
from diverse_tf.tasks.labels import SUM_TOLERANCE
from diverse_tf.tasks.trained_loss import is_for_one_class_per_row, is_for_quantities, loss_name

OUTPUT_KINDS = ("auto", "logits", "probabilities", "sigmoids")

_SQUASHING = ("softmax", "sigmoid", "log_softmax", "logsoftmax")
_RESHAPING = ("linear", "identity", "flatten", "reshape", "squeeze", "cast", "dropout")
_LEAST_PROBABILITY = 1e-30


@dataclass(frozen=True)
class Head:
    """Output number `output` is of `kind`; `scores` is the tensor that the engine reads."""

    output: int
    kind: str
    scores: Value
    scores_are_logits: bool
    width: int

    @property
    def task(self) -> Classification:
        return Classification(max(self.width, 2))

    def logits(self, scores: Any) -> Any:
        """(rows, classes), in float32."""
        scores = ops.reshape(ops.cast(scores, "float32"), (-1, self.width))
        if self.width == 1:
            other = ops.zeros_like(scores) if self.scores_are_logits else 1 - scores
            scores = ops.concatenate([other, scores], axis=1)
        if self.scores_are_logits:
            return scores
        return ops.log(ops.maximum(scores, _LEAST_PROBABILITY))


def find_head(
    graph: Graph,
    rows: Sequence[np.ndarray],
    outputs: Sequence[np.ndarray],
    output: str | int | None,
    kind: str,
) -> Head:
    """`outputs` are the model's on the probe `rows`."""
    check_choice("output_kind", kind, OUTPUT_KINDS)
    index = _choose_output(graph, outputs, output)
    name, value, observed = graph.output_names[index], graph.flat_outputs[index], outputs[index]
    if not _is_row_of_scores(observed) or len(observed) != len(rows[0]):
        raise DiverseError(
            f"Output {name!r} is {observed.dtype} of shape {value.shape}, but an audit needs one "
            "row of class scores per input. End the model at its logits or probabilities; "
            "labels per pixel or per token cannot be audited."
        )
    if not np.isfinite(observed.astype(float)).all():
        raise DiverseError("The model predicts NaN or infinity. Check its weights and inputs.")
    scores = observed.reshape(len(observed), -1).astype(float)
    width, last = scores.shape[1], _last_step(graph, value)
    if kind == "sigmoids":
        if last is None or not _are_sigmoids(last, width):
            raise DiverseError(f"Output {name!r} does not end in several sigmoids.")
        return Head(index, kind, last.inputs[0], True, width)
    if kind != "logits" and _are_sigmoids(last, width):
        raise DiverseError(
            f"Output {name!r} has {width} independent sigmoids, as a multi-label model does. "
            "Audit one label at a time, keras.Model(model.input, model.output[:, k]). If each "
            "row has one class, pass --output-kind sigmoids (output_kind='sigmoids')."
        )
    if kind == "auto":
        kind = _guess_kind(name, scores, last)
    elif kind == "probabilities" and not _are_probabilities(scores):
        raise DiverseError(f"Output {name!r} is not probabilities. Use output_kind='logits'.")
    head = Head(index, kind, value, kind == "logits", width)
    if kind == "probabilities" and last is not None and _function_name(last) in _SQUASHING:
        # Probabilities underflow, so read the logits behind them where those give the same.
        [hidden] = run_graph(graph, rows, last.inputs[:1])
        behind = Head(index, kind, last.inputs[0], True, width)
        if hidden.size == observed.size and agree(
            graph, [_probabilities(behind, hidden)], [_probabilities(head, observed)]
        ):
            return behind
    return head


def head_as_trained(
    model: keras.Model,
    graph: Graph,
    rows: Sequence[np.ndarray],
    outputs: Sequence[np.ndarray],
    output: str | int | None,
    kind: str,
) -> Head:
    """`find_head`, with what the model's loss and last layer add to the user's `kind`."""
    index = _choose_output(graph, outputs, output)
    name, last = graph.output_names[index], _last_step(graph, graph.flat_outputs[index])
    loss, asked = loss_name(getattr(model, "loss", None), index, name), kind
    is_one_class = kind == "logits" or is_for_one_class_per_row(loss)
    if is_one_class and _are_sigmoids(last, outputs[index][:1].size):
        kind = "sigmoids"
    elif kind == "logits" and _function_name(last) in ("softmax", "sigmoid"):
        kind = "probabilities"  # squashing them a second time would give a wrong loss
    head = find_head(graph, rows, outputs, index, check_choice("output_kind", kind, OUTPUT_KINDS))
    if head.kind == "sigmoids":
        caveat(
            "sigmoids",
            f"Output {name!r} is several sigmoids. They are read as one class per row, by a "
            "softmax of their logits, so the loss may differ from that of training.",
        )
    # A linear output is logits or a quantity; only the loss it was trained with tells which.
    if asked == "auto" and head.kind == "logits" and is_for_quantities(loss):
        raise DiverseError(
            f"Model {graph.name!r} has a linear output and the loss {loss!r}, so it is a "
            "regression model. Only classifiers can be audited. If its outputs are logits, "
            "say so with --output-kind logits (output_kind='logits')."
        )
    return head


def _are_sigmoids(last: Step | None, width: int) -> bool:
    return width > 1 and _function_name(last) == "sigmoid"


def _choose_output(graph: Graph, outputs: Sequence[np.ndarray], output: str | int | None) -> int:
    names = graph.output_names
    if isinstance(output, str):
        return names.index(check_choice("output", output, names))
    if output is not None:
        return check_integer("output", output, 0, len(names) - 1)
    if len(names) == 1:
        return 0
    usable = [i for i, observed in enumerate(outputs) if _is_row_of_scores(observed)]
    squashed = [
        i for i in usable if _function_name(_last_step(graph, graph.flat_outputs[i])) in _SQUASHING
    ]
    if len(found := squashed or usable) == 1:
        return found[0]
    raise DiverseError(
        f"The model has the outputs {listing(names)}. Name the one to audit with output=."
    )


def _guess_kind(name: str, scores: np.ndarray, last: Step | None) -> str:
    function, width = _function_name(last), scores.shape[1]
    if last is not None and (is_linear_layer(last.op) or function == "batchnormalization"):
        return "logits"
    if width == 1 and function == "softmax":
        raise DiverseError(f"Output {name!r} is a softmax of one unit, always 1. Use a sigmoid.")
    if width == 1 and last is not None and _is_activation(last) and "sigmoid" not in function:
        raise DiverseError(
            f"Output {name!r} is one unit after {function}, as in a regression model. Only "
            "classifiers can be audited; if this is one, set output_kind='logits' or "
            "'probabilities'."
        )
    return "probabilities" if _are_probabilities(scores) else "logits"


def _last_step(graph: Graph, value: Value) -> Step | None:
    """The last step that computes anything."""
    step = graph.producer.get(value)
    while step is not None and _function_name(step) in _RESHAPING:
        step = graph.producer.get(step.inputs[0])
    return step


def _function_name(step: Step | None) -> str:
    if step is None:
        return ""
    if type(step.op) is layers.Activation:
        return getattr(step.op.activation, "__name__", "")
    return "" if step.shared else type(step.op).__name__.lower()


def _is_activation(step: Step) -> bool:
    return type(step.op) in (layers.Activation, layers.ReLU, layers.LeakyReLU, layers.ELU)


def _is_row_of_scores(observed: np.ndarray) -> bool:
    is_float = "float" in observed.dtype.name
    return is_float and observed.ndim > 0 and sum(size > 1 for size in observed.shape[1:]) <= 1


def _are_probabilities(scores: np.ndarray) -> bool:
    sums_to_one = scores.shape[1] == 1 or np.allclose(scores.sum(axis=1), 1, atol=SUM_TOLERANCE)
    return bool(sums_to_one and scores.min() >= 0 and scores.max() <= 1 + 1e-6)


def _probabilities(head: Head, scores: np.ndarray) -> np.ndarray:
    return ops.convert_to_numpy(ops.softmax(head.logits(scores.astype("float32"))))
