"""Infer the task that a model was trained for, as far as its loss and its last layer tell."""

from collections.abc import Sequence

import keras
import numpy as np

from diverse_tf.errors import caveat, check_choice
from diverse_tf.film.graph.endings import (
    are_sigmoids,
    choose_output,
    function_name,
    last_step,
    squashes,
)
from diverse_tf.film.graph.head import HeadOptions
from diverse_tf.film.graph.steps import Graph
from diverse_tf.tasks import KINDS, Classification, MultiLabel, Regression
from diverse_tf.tasks.labels import are_probabilities
from diverse_tf.tasks.trained_loss import (
    is_for_one_class_per_row,
    is_for_quantities,
    loss_name,
    loss_of_output,
    note_assumed_loss,
    regression_error,
)

OUTPUT_KINDS = ("auto", "logits", "probabilities", "sigmoids")


def as_trained(
    model: keras.Model, graph: Graph, outputs: Sequence[np.ndarray], options: HeadOptions
) -> HeadOptions:
    """Return the user's options, completed from the model's loss and last layer.

    They say which output is audited, its task, and a regression's loss. `outputs` are the model's
    outputs on a few rows. A caveat is recorded if several sigmoids are read as one class per row,
    or if a regression's loss has to be assumed.
    """
    task = check_choice("task", options.task, ("auto", *KINDS))
    kind = check_choice("output_kind", options.output_kind, OUTPUT_KINDS)
    index = choose_output(graph, outputs, options.output)
    name = graph.output_names[index]
    last = last_step(graph, graph.flat_outputs[index])
    compiled_loss = loss_of_output(getattr(model, "loss", None), index, name)
    loss = loss_name(compiled_loss)
    is_squashed = squashes(last)
    has_sigmoids = are_sigmoids(last, outputs[index][:1].size)
    if task == "auto":
        task = Classification.kind
        # A linear output is logits or a quantity; only the loss it was trained with tells which.
        if kind == "auto" and not is_squashed and (options.loss or is_for_quantities(loss)):
            scores = outputs[index].reshape(len(outputs[index]), -1)
            # Rows that sum to 1 are class probabilities, even under a regression's loss.
            is_normalised = scores.shape[1] > 1 and are_probabilities(scores)
            task = task if is_normalised else Regression.kind
        elif has_sigmoids and kind in ("auto", "probabilities"):
            task = task if is_for_one_class_per_row(loss) else MultiLabel.kind
    if task == Classification.kind and has_sigmoids:
        kind = "sigmoids"
        caveat(
            "sigmoids",
            f"Output {name!r} is several sigmoids. They are read as one class per row, by a "
            "softmax of their logits, so the loss may differ from that of training.",
        )
    elif kind == "logits" and function_name(last) in ("softmax", "sigmoid"):
        kind = "probabilities"  # squashing them a second time would give a wrong loss
    error = options.loss
    if task == Regression.kind and error is None:
        error = regression_error(compiled_loss)
        if error is None:
            note_assumed_loss(loss)
    return HeadOptions(index, kind, task, error)
