"""A network whose members are other weights for the same layers."""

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
    """It has no sites. A modulation is the `changing` weights end to end, (1, size).

    Attributes:
        changing: for each weight that training changes, the graph's copies of it.
        front: the steps that are the same in every run and every epoch.
    """

    changing: Sequence[Sequence[keras.Variable]]
    front: Collection[Step]

    @classmethod
    def of(
        cls, plain: FilmNetwork, changing: Sequence[Sequence[Any]], front: Collection[Step]
    ) -> "RetrainedNetwork":
        own = {field.name: getattr(plain, field.name) for field in fields(FilmNetwork)}
        return cls(**own, changing=changing, front=front)

    @classmethod
    def restored(
        cls, plain: FilmNetwork, description: Mapping[str, Any], is_original: bool
    ) -> "RetrainedNetwork":
        """As with sites, the original's layers go by position and the stored model's by name."""
        graph = plain.graph
        steps = dict(enumerate(graph.steps)) if is_original else _by_name(graph)
        changing = [
            [
                steps[at["position" if is_original else "layer"]].weights[at["index"]]
                for at in copies
            ]
            for copies in description["changing"]
        ]
        return cls.of(plain, changing, set(graph.steps) - reached_by(graph, changing))

    def places(self) -> list[list[dict[str, Any]]]:
        """Of the `changing` weights, as JSON."""
        found = {
            id(weight): {"layer": name, "position": position, "index": index}
            for position, (name, step) in enumerate(_by_name(self.graph).items())
            for index, weight in enumerate(step.weights)
        }
        return [[found[id(weight)] for weight in copies] for copies in self.changing]

    @cached_property
    def identity(self) -> np.ndarray:
        return joined([copies[0] for copies in self.changing])

    @cached_property
    def _halves(self) -> tuple[list[Step], list[Value], list[Step]]:
        return cut(self.graph, self.front)

    @contextmanager
    def holding(self, modulation: Any) -> Iterator[None]:
        """Inside, the layers compute with these weights. No variable is changed."""
        mapping, end = {id(weight): (weight, weight.value) for weight in self.graph.weights}, 0
        for copies in self.changing:
            shape = tuple(copies[0].shape)
            part = ops.reshape(modulation[0, end : (end := end + int(np.prod(shape)))], shape)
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
            return {s: [ops.convert_to_numpy(w.value) for w in s.weights] for s in steps}

    def changed_by(self, modulation: np.ndarray) -> dict[Step, list[np.ndarray]]:
        """`weights_of`, without the steps whose weights stay as they are."""
        changing = {id(weight) for copies in self.changing for weight in copies}
        every = self.weights_of(modulation).items()
        return {step: own for step, own in every if changing & set(map(id, step.weights))}


def parted(modulation: np.ndarray, weights: Sequence[Any]) -> list[np.ndarray]:
    """The reverse of `joined`."""
    ends = np.cumsum([math.prod(weight.shape) for weight in weights])[:-1]
    return [*map(np.reshape, np.split(modulation[0], ends), (own.shape for own in weights))]


def joined(weights: Sequence[Any]) -> np.ndarray:
    flat = [ops.convert_to_numpy(weight).ravel() for weight in weights]
    return np.concatenate(flat, dtype=np.float32)[None]


def reached_by(graph: Graph, weights: Sequence[Sequence[Any]]) -> set[Step]:
    ids = {id(weight) for copies in weights for weight in copies}
    return graph.ahead([step for step in graph.steps if ids & set(map(id, step.weights))])


def cut(graph: Graph, front: Collection[Step]) -> tuple[list[Step], list[Value], list[Step]]:
    """The `front`, the tensors that leave it, and the rest. With none, the inputs leave it."""
    rest = [step for step in graph.steps if step not in front]
    read = [*(x for step in rest for x in step.inputs), *graph.flat_outputs]
    crossing = [x for x in read if x not in graph.producer or graph.producer[x] in front]
    ahead = [step for step in graph.steps if step in front]
    return ahead, [*dict.fromkeys(crossing if front else graph.flat_inputs)], rest


def _by_name(graph: Graph) -> dict[Any, Step]:
    """A custom layer may come twice, or share its name."""
    steps: dict[Any, Step] = {}
    for step in graph.steps:
        name = step.op.name
        while name in steps:
            name += "'"
        steps[name] = step
    return steps
