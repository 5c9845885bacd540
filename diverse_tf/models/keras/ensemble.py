"""Merge several networks into one plain Keras model that averages their logits."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import tree

from diverse_tf.errors import DiverseError
from diverse_tf.film.export import folded_model
from diverse_tf.film.graph.copies import preserving_random_state
from diverse_tf.film.graph.steps import Step, Value, unique_name
from diverse_tf.film.network import FilmNetwork
from diverse_tf.models.keras.training.optimizer import unwrapped


class Part(NamedTuple):
    """A part is one network of an ensemble. Its steps take `weights` in place of their own."""

    network: FilmNetwork
    weights: Mapping[Step, list[np.ndarray]] = {}


def check_one_output(network: FilmNetwork) -> None:
    """Refuse to make an ensemble of a model with several outputs."""
    if len(network.graph.flat_outputs) > 1:
        raise DiverseError("An ensemble is made only of a model with one output.")


def ensemble(
    given: keras.Model, network: FilmNetwork, parts: Iterable[Part], front: Collection[Step] = ()
) -> keras.Model:
    """Return one Keras model that averages the `parts`, which all share the `front` steps.

    It has the inputs and outputs of the `given` model, and is compiled like it. `network` is the
    network of that model.
    """
    graph = network.graph
    scores = network.head.scores
    steps = [step for step in graph.steps if step in front]
    part_scores: list[Value] = []
    weights: dict[Step, list[np.ndarray]] = {}
    for part in parts:
        part_graph = part.network.graph
        head = part.network.head
        if (head.scores.shape, head.scores_are_logits) != (
            scores.shape,
            network.head.scores_are_logits,
        ):
            raise DiverseError("The runs do not end as your model does, so cannot be averaged.")
        # Copy the part's steps up to its scores, wired to the ensemble's inputs.
        new_values = dict(zip(part_graph.flat_inputs, graph.flat_inputs, strict=True))
        layer_copies: dict[int, Any] = {}
        for step in (step for step in part_graph.behind([head.scores]) if step not in front):
            new_step = _rewired_copy(step, new_values)
            if step in part.weights:
                if step.shared:
                    new_step = _with_copied_layer(new_step, layer_copies, len(part_scores))
                weights[new_step] = part.weights[step]
            steps.append(new_step)
        part_scores.append(new_values[head.scores])
    name = unique_name("mean_of_runs", {step.op.name for step in graph.steps})
    steps.append(Step(keras.layers.Average(name=name), (part_scores,), {}, (scores,)))
    # What follows the scores, such as a softmax, is applied once, to their mean.
    steps_to_scores = set(graph.behind([scores]))
    steps += [step for step in graph.behind(graph.flat_outputs) if step not in steps_to_scores]
    ensemble_graph = replace(graph, name=f"{graph.name}_ensemble", steps=tuple(steps))
    model = folded_model(ensemble_graph, lambda _: network.identity, weights)
    # A `shared` step runs its layer as it is, here the copy made above, so set that one's weights.
    for step, step_weights in weights.items():
        if step.shared:
            step.op.set_weights(step_weights)
    compile_like(model, given, network)
    return model


def _rewired_copy(step: Step, new_values: dict[Value, Value]) -> Step:
    """Return a copy of `step` that reads from `new_values`, and add its outputs to those."""
    args, kwargs = tree.map_structure(
        lambda x: new_values.get(x, x) if isinstance(x, Value) else x, (step.args, step.kwargs)
    )
    new_values |= {output: replace(output) for output in step.outputs}
    return replace(
        step, args=args, kwargs=kwargs, outputs=tuple(new_values[x] for x in step.outputs)
    )


def _with_copied_layer(step: Step, layer_copies: dict[int, Any], run_number: int) -> Step:
    """Return `step` with a copy of its layer, since the user's layer must keep its weights."""
    layer = step.op
    if id(layer) not in layer_copies:
        with preserving_random_state():
            config = layer.get_config() | {"name": f"{layer.name}_of_run_{run_number}"}
            layer_copies[id(layer)] = type(layer).from_config(config)
    return replace(step, op=layer_copies[id(layer)])


def compile_like(model: keras.Model, given: keras.Model, network: FilmNetwork) -> None:
    """Compile `model` with the loss of the `given` model, and a new optimizer of the same kind."""
    original = unwrapped(getattr(given, "optimizer", None))
    optimizer = (
        type(original).from_config(original.get_config()) if original else keras.optimizers.Adam()
    )
    model.compile(optimizer, getattr(given, "loss", None) or _default_loss(network))
    model.optimizer.build(model.trainable_variables)  # or else loading it warns


def _default_loss(network: FilmNetwork) -> Any:
    """Return a loss that suits the network's output, for a model that was never compiled."""
    head = network.head
    losses = keras.losses
    # A regression predicts one number for each row.
    if not head.task.shape:
        return head.task.loss_name
    loss_class = (
        losses.SparseCategoricalCrossentropy if head.width > 1 else losses.BinaryCrossentropy
    )
    return loss_class(from_logits=head.kind == "logits")
