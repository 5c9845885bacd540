"""How a model ends: which output is meant, its last step, and what its values look like."""

from collections.abc import Sequence

import numpy as np
from keras import layers

from diverse_tf.errors import DiverseError, check_choice, check_integer, listing
from diverse_tf.film.graph.steps import Graph, Step, Value

SQUASHING = ("softmax", "sigmoid", "log_softmax", "logsoftmax")
_RESHAPING = ("linear", "identity", "flatten", "reshape", "squeeze", "cast", "dropout")


def choose_output(graph: Graph, outputs: Sequence[np.ndarray], output: str | int | None) -> int:
    names = graph.output_names
    if isinstance(output, str):
        return names.index(check_choice("output", output, names))
    if output is not None:
        return check_integer("output", output, 0, len(names) - 1)
    if len(names) == 1:
        return 0
    usable = [i for i, observed in enumerate(outputs) if is_row_of_scores(observed)]
    squashed = [
        i for i in usable if function_name(last_step(graph, graph.flat_outputs[i])) in SQUASHING
    ]
    if len(found := squashed or usable) == 1:
        return found[0]
    raise DiverseError(
        f"The model has the outputs {listing(names)}. Name the one to audit with output=."
    )


def last_step(graph: Graph, value: Value) -> Step | None:
    """The last step that computes anything."""
    step = graph.producer.get(value)
    while step is not None and function_name(step) in _RESHAPING:
        step = graph.producer.get(step.inputs[0])
    return step


def function_name(step: Step | None) -> str:
    if step is None:
        return ""
    if type(step.op) is layers.Activation:
        return getattr(step.op.activation, "__name__", "")
    return "" if step.shared else type(step.op).__name__.lower()


def squashes(last: Step | None) -> bool:
    return "sigmoid" in (function := function_name(last)) or function in SQUASHING


def are_sigmoids(last: Step | None, width: int) -> bool:
    return width > 1 and function_name(last) == "sigmoid"


def is_activation(step: Step) -> bool:
    return type(step.op) in (layers.Activation, layers.ReLU, layers.LeakyReLU, layers.ELU)


def is_row_of_scores(observed: np.ndarray) -> bool:
    is_float = "float" in observed.dtype.name
    return is_float and observed.ndim > 0 and sum(size > 1 for size in observed.shape[1:]) <= 1
