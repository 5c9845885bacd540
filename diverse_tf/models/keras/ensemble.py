"""Several networks as one plain Keras model, which averages their logits."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import tree

from diverse_tf.errors import DiverseError
from diverse_tf.film.export import folded_model
from diverse_tf.film.graph.copies import leaving_no_trace
from diverse_tf.film.graph.steps import Step, Value, unique_name
from diverse_tf.film.network import FilmNetwork
from diverse_tf.models.keras.training.optimizer import unwrapped


class Part(NamedTuple):
    """One of the networks. Its steps take these `weights` in place of their own."""

    network: FilmNetwork
    weights: Mapping[Step, list[np.ndarray]] = {}


def check_one_output(network: FilmNetwork) -> None:
    if len(network.graph.flat_outputs) > 1:
        raise DiverseError("An ensemble is made only of a model with one output.")


def ensemble(
    given: keras.Model, network: FilmNetwork, parts: Iterable[Part], front: Collection[Step] = ()
) -> keras.Model:
    """It takes and gives what the `given` model does, whose `network` that is, and is compiled as
    that one is. All the parts share the `front`."""
    graph, scores = network.graph, network.head.scores
    steps, ends = [step for step in graph.steps if step in front], list[Value]()
    weights: dict[Step, list[np.ndarray]] = {}
    for part in parts:
        own, head = part.network.graph, part.network.head
        if (head.scores.shape, head.scores_are_logits) != (
            scores.shape,
            network.head.scores_are_logits,
        ):
            raise DiverseError("The runs do not end as your model does, so cannot be averaged.")
        values, twins = dict(zip(own.flat_inputs, graph.flat_inputs, strict=True)), dict[int, Any]()
        for step in (step for step in own.behind([head.scores]) if step not in front):
            copy = _repeated(step, values)
            if step in part.weights:
                copy = _with_a_twin(copy, twins, len(ends)) if step.shared else copy
                weights[copy] = part.weights[step]
            steps.append(copy)
        ends.append(values[head.scores])
    name = unique_name("mean_of_runs", {step.op.name for step in graph.steps})
    steps.append(Step(keras.layers.Average(name=name), (ends,), {}, (scores,)))
    ahead_of_the_scores = set(graph.behind([scores]))
    steps += [step for step in graph.behind(graph.flat_outputs) if step not in ahead_of_the_scores]
    whole = replace(graph, name=f"{graph.name}_ensemble", steps=tuple(steps))
    model = folded_model(whole, lambda _: network.identity, weights)
    for step, own_weights in weights.items():
        if step.shared:
            step.op.set_weights(own_weights)
    compile_like(model, given, network)
    return model


def _repeated(step: Step, values: dict[Value, Value]) -> Step:
    """On the tensors that stand for its own, which `values` is told of."""
    args, kwargs = tree.map_structure(
        lambda x: values.get(x, x) if isinstance(x, Value) else x, (step.args, step.kwargs)
    )
    values |= {own: replace(own) for own in step.outputs}
    return replace(step, args=args, kwargs=kwargs, outputs=tuple(values[x] for x in step.outputs))


def _with_a_twin(step: Step, twins: dict[int, Any], number: int) -> Step:
    """The user's own layer must keep its weights."""
    if id(layer := step.op) not in twins:
        with leaving_no_trace():
            config = layer.get_config() | {"name": f"{layer.name}_of_run_{number}"}
            twins[id(layer)] = type(layer).from_config(config)
    return replace(step, op=twins[id(layer)])


def compile_like(model: keras.Model, given: keras.Model, network: FilmNetwork) -> None:
    """With a new optimizer of the `given` model's kind, and with its loss."""
    own = unwrapped(getattr(given, "optimizer", None))
    optimizer = type(own).from_config(own.get_config()) if own else keras.optimizers.Adam()
    model.compile(optimizer, getattr(given, "loss", None) or _usual_loss(network))
    model.optimizer.build(model.trainable_variables)  # or else loading it warns


def _usual_loss(network: FilmNetwork) -> Any:
    head, losses = network.head, keras.losses
    if not head.task.shape:
        return head.task.loss_name
    kind = losses.SparseCategoricalCrossentropy if head.width > 1 else losses.BinaryCrossentropy
    return kind(from_logits=head.kind == "logits")
