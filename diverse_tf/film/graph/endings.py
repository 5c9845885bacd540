"""Inspect how a model ends: which output is meant, its last step, and the form of its values."""

from collections.abc import Sequence

import numpy as np
from keras import layers

from diverse_tf.errors import DiverseError, check_choice, check_integer, listing
from diverse_tf.film.graph.steps import Graph, Step, Value

SQUASHING = ("softmax", "sigmoid", "log_softmax", "logsoftmax")
_RESHAPING = ("linear", "identity", "flatten", "reshape", "squeeze", "cast", "dropout")


def choose_output(graph: Graph, outputs: Sequence[np.ndarray], output: str | int | None) -> int:
    """Return the index of the output to audit: the one requested, or the only likely one.

    `outputs` are the model's outputs on a few rows, and `output` is the user's choice. Without one,
    an output that ends in a softmax or sigmoid is preferred, and a tie is refused.
    """
    names = graph.output_names
    if isinstance(output, str):
        return names.index(check_choice("output", output, names))
    if output is not None:
        return check_integer("output", output, 0, len(names) - 1)
    if len(names) == 1:
        return 0
    usable = [index for index, observed in enumerate(outputs) if is_row_of_scores(observed)]
    squashed = [
        index
        for index in usable
        if function_name(last_step(graph, graph.flat_outputs[index])) in SQUASHING
    ]
    candidates = squashed or usable
    if len(candidates) == 1:
        return candidates[0]
    raise DiverseError(
        f"The model has the outputs {listing(names)}. Name the one to audit with output=."
    )


def last_step(graph: Graph, value: Value) -> Step | None:
    """Return the last step behind `value` that computes anything, unlike a reshape or a cast."""
    step = graph.producer.get(value)
    while step is not None and function_name(step) in _RESHAPING:
        step = graph.producer.get(step.inputs[0])
    return step


def function_name(step: Step | None) -> str:
    """Return the name of the step's activation or, in lower case, of its class.

    A missing step and any other layer that was not copied give "".
    """
    if step is None:
        return ""
    if type(step.op) is layers.Activation:
        return getattr(step.op.activation, "__name__", "")
    return "" if step.shared else type(step.op).__name__.lower()


def squashes(last: Step | None) -> bool:
    """Return whether the step is a softmax, a log-softmax or any kind of sigmoid."""
    function = function_name(last)
    return "sigmoid" in function or function in SQUASHING


def are_sigmoids(last: Step | None, width: int) -> bool:
    """Return whether an output of this `width` ends in several sigmoids."""
    return width > 1 and function_name(last) == "sigmoid"


def is_activation(step: Step) -> bool:
    """Return whether the step is an Activation, ReLU, LeakyReLU or ELU layer."""
    return type(step.op) in (layers.Activation, layers.ReLU, layers.LeakyReLU, layers.ELU)


def is_row_of_scores(observed: np.ndarray) -> bool:
    """Return whether an output holds a single float or one vector of floats for each row."""
    is_float = "float" in observed.dtype.name
    return is_float and observed.ndim > 0 and sum(size > 1 for size in observed.shape[1:]) <= 1
