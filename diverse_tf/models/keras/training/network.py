"""Define a network whose members are other weights for the same layers."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import keras
import numpy as np
from keras import ops

from diverse_tf.film.graph.steps import Call, Graph, Step, Value, infer
from diverse_tf.film.network import FilmNetwork


@dataclass(frozen=True, eq=False, repr=False)
class RetrainedNetwork(FilmNetwork):
    """Runs the model's layers with retrained weights.

    It has no sites. A modulation is the `changing` weights end to end, (1, size).

    Attributes:
        changing: for each weight that training changes, the graph's copies of it.
        front: the steps that are the same in every run and every epoch.
    """

    changing: Sequence[Sequence[keras.Variable]]
    front: Collection[Step]

    @classmethod
    def of(
        cls, network: FilmNetwork, changing: Sequence[Sequence[Any]], front: Collection[Step]
    ) -> "RetrainedNetwork":
        """Return `network` as one whose `changing` weights a modulation replaces."""
        inherited = {field.name: getattr(network, field.name) for field in fields(FilmNetwork)}
        return cls(**inherited, changing=changing, front=front)

    @classmethod
    def restored(
        cls, network: FilmNetwork, description: Mapping[str, Any], is_original: bool
    ) -> "RetrainedNetwork":
        """Rebuild the network from a stored description of its `places`.

        If it `is_original`, `network` comes from the user's own model, whose layers Keras may have
        named anew, so they are found by position. Those of the model that a run stored are found by
        name.
        """
        graph = network.graph
        steps = dict(enumerate(graph.steps)) if is_original else _by_name(graph)
        changing = [
            [
                steps[place["position" if is_original else "layer"]].weights[place["index"]]
                for place in copies
            ]
            for copies in description["changing"]
        ]
        return cls.of(network, changing, set(graph.steps) - reached_by(graph, changing))

    def places(self) -> list[list[dict[str, Any]]]:
        """Return where each of the `changing` weights is in the graph, as JSON."""
        by_weight_id = {
            id(weight): {"layer": name, "position": position, "index": index}
            for position, (name, step) in enumerate(_by_name(self.graph).items())
            for index, weight in enumerate(step.weights)
        }
        return [[by_weight_id[id(weight)] for weight in copies] for copies in self.changing]

    @cached_property
    def identity(self) -> np.ndarray:
        return joined([copies[0] for copies in self.changing])

    @cached_property
    def _halves(self) -> tuple[list[Step], list[Value], list[Step]]:
        return cut(self.graph, self.front)

    @contextmanager
    def holding(self, modulation: Any) -> Iterator[None]:
        """Make the layers compute with these weights inside the block. No variable is changed."""
        mapping = {id(weight): (weight, weight.value) for weight in self.graph.weights}
        end = 0
        for copies in self.changing:
            shape = tuple(copies[0].shape)
            start = end
            end = start + int(np.prod(shape))
            part = ops.reshape(modulation[0, start:end], shape)
            mapping |= {id(weight): (weight, ops.cast(part, weight.dtype)) for weight in copies}
        with keras.StatelessScope(list(mapping.values())):
            yield

    def suffix(self, hidden: Any, modulation: Any, call: Call = infer, folded: Any = ()) -> Any:
        with self.holding(modulation):
            return super().suffix(hidden, modulation, call)

    def probe_outputs(self, modulation: np.ndarray) -> list[np.ndarray]:
        with self.holding(modulation):
            return super().probe_outputs(modulation)

    def weights_of(self, modulation: np.ndarray) -> dict[Step, list[np.ndarray]]:
        with self.holding(modulation):
            steps = (step for step in self.graph.steps if step.weights and step not in self.front)
            return {
                step: [ops.convert_to_numpy(weight.value) for weight in step.weights]
                for step in steps
            }

    def changed_by(self, modulation: np.ndarray) -> dict[Step, list[np.ndarray]]:
        """Return `weights_of`, without the steps whose weights stay as they are."""
        changing = {id(weight) for copies in self.changing for weight in copies}
        by_step = self.weights_of(modulation).items()
        return {step: weights for step, weights in by_step if changing & set(map(id, step.weights))}


def parted(modulation: np.ndarray, weights: Sequence[Any]) -> list[np.ndarray]:
    """Split a modulation into arrays of the shapes of `weights`. This reverses `joined`."""
    ends = np.cumsum([math.prod(weight.shape) for weight in weights])[:-1]
    return [*map(np.reshape, np.split(modulation[0], ends), (weight.shape for weight in weights))]


def joined(weights: Sequence[Any]) -> np.ndarray:
    """Concatenate the weights into one float32 modulation, (1, size)."""
    flat = [ops.convert_to_numpy(weight).ravel() for weight in weights]
    return np.concatenate(flat, dtype=np.float32)[None]


def reached_by(graph: Graph, weights: Sequence[Sequence[Any]]) -> set[Step]:
    """Return the steps that hold one of these weights, and all steps that depend on those."""
    ids = {id(weight) for copies in weights for weight in copies}
    return graph.ahead([step for step in graph.steps if ids & set(map(id, step.weights))])


def cut(graph: Graph, front: Collection[Step]) -> tuple[list[Step], list[Value], list[Step]]:
    """Split the graph into the `front` steps, the tensors that leave them, and the other steps.

    With no front, those tensors are the inputs.
    """
    rest = [step for step in graph.steps if step not in front]
    read = [*(tensor for step in rest for tensor in step.inputs), *graph.flat_outputs]
    crossing = [
        tensor for tensor in read if tensor not in graph.producer or graph.producer[tensor] in front
    ]
    front_steps = [step for step in graph.steps if step in front]
    return front_steps, [*dict.fromkeys(crossing if front else graph.flat_inputs)], rest


def _by_name(graph: Graph) -> dict[Any, Step]:
    """Return the steps by unique names. A custom layer may come twice, or share its name."""
    steps: dict[Any, Step] = {}
    for step in graph.steps:
        name = step.op.name
        while name in steps:
            name += "'"
        steps[name] = step
    return steps
