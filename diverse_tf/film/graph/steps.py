"""Hold a Keras model as one flat list of calls, which can be cut, edited and replayed."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import keras
import numpy as np
from keras import tree

from diverse_tf.film.graph.copies import is_keras


@dataclass(frozen=True, eq=False)
class Value:
    """A value stands for a tensor of the graph. Only the model's inputs have names."""

    shape: tuple[int | None, ...]
    dtype: str
    name: str = ""


@dataclass(frozen=True, eq=False)
class Step:
    """A step is one call of a layer or an operation, with `Value`s in place of its tensors.

    Attributes:
        shared: `op` is the user's own object, not a private copy.
        unfused: `op` is the activation that was taken out of the previous step's layer.
        original: the user's own object, of which `op` may be a copy. None if there is none.
    """

    op: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    outputs: tuple[Value, ...]
    shared: bool = False
    unfused: bool = False
    original: Any = None

    @cached_property
    def inputs(self) -> tuple[Value, ...]:
        """The `Value`s among the arguments, in order."""
        return tuple(x for x in tree.flatten((self.args, self.kwargs)) if isinstance(x, Value))

    @property
    def weights(self) -> list[keras.Variable]:
        """The variables of `op`, if it has any."""
        return getattr(self.op, "weights", [])

    @cached_property
    def key(self) -> str:
        """The identifier that finds this step again in a stored model.

        A copy has a unique name. The user's own layer may not, and may lose its name in a file, so
        it is identified by its weights.
        """
        if not self.shared:
            return self.op.name
        digest = zlib.crc32(type(self.op).__name__.encode())
        for weight in self.weights:
            digest = zlib.crc32(np.ascontiguousarray(weight.numpy()).view("u1").data, digest)
        return f"custom_{digest:08x}"

    @cached_property
    def mixes_channels(self) -> bool:
        """Whether it holds a weight matrix, unlike a normalisation or a learned temperature."""
        if isinstance(self.op, keras.layers.PReLU | keras.layers.LayerNormalization):
            return False
        return any(len(weight.shape) >= 2 for weight in self.weights)


Call = Callable[[Step, tuple[Any, ...], dict[str, Any]], Any]


@dataclass(frozen=True, eq=False)
class Graph:
    """A graph holds a model's `steps` in order of execution.

    `inputs` and `outputs` keep the model's nesting.
    """

    name: str
    inputs: Any
    steps: tuple[Step, ...]
    outputs: Any
    output_names: tuple[str, ...]

    @cached_property
    def flat_inputs(self) -> tuple[Value, ...]:
        return tuple(tree.flatten(self.inputs))

    @cached_property
    def flat_outputs(self) -> tuple[Value, ...]:
        return tuple(tree.flatten(self.outputs))

    @property
    def input_names(self) -> list[str]:
        """What users call each of `flat_inputs`."""
        if isinstance(self.inputs, dict) and len(self.inputs) == len(self.flat_inputs):
            return sorted(self.inputs)
        return [spec.name for spec in self.flat_inputs] if len(self.flat_inputs) > 1 else ["x"]

    @property
    def channels_first(self) -> bool:
        """Whether the first convolution has its channels first."""
        layouts = (step.op.data_format for step in self.steps if hasattr(step.op, "kernel_size"))
        return next(layouts, None) == "channels_first"

    @cached_property
    def weights(self) -> list[keras.Variable]:
        """The variables of all steps, each once."""
        return list({id(weight): weight for step in self.steps for weight in step.weights}.values())

    @cached_property
    def has_user_code(self) -> bool:
        """Whether any layer or activation may be something other than Keras's own."""
        return any(
            step.shared or (step.unfused and not is_keras(step.op.activation.__module__))
            for step in self.steps
        )

    @cached_property
    def producer(self) -> dict[Value, Step]:
        """The step that computes each value."""
        return {value: step for step in self.steps for value in step.outputs}

    @cached_property
    def _consumers(self) -> dict[Value, list[Step | None]]:
        consumers: dict[Value, list[Step | None]] = defaultdict(list)
        for step in self.steps:
            for value in step.inputs:
                consumers[value].append(step)
        for value in self.flat_outputs:
            consumers[value].append(None)
        return consumers

    def sole_consumer(self, value: Value) -> Step | None:
        """Return the step that reads `value`, if no other step or model output uses it."""
        consumers = self._consumers[value]
        return consumers[0] if len(consumers) == 1 else None

    def main_output(self, step: Step) -> Value:
        """Return the step's first used output, since a layer may also return its state."""
        return next((value for value in step.outputs if self._consumers[value]), step.outputs[0])

    def behind(self, values: Iterable[Value]) -> list[Step]:
        """Return the steps that `values` depend on, in order."""
        needed = set(values)
        steps = []
        for step in reversed(self.steps):
            if not needed.isdisjoint(step.outputs):
                needed.update(step.inputs)
                steps.append(step)
        return steps[::-1]

    def ahead(self, sources: Collection[Step]) -> set[Step]:
        """Return `sources` and every step that depends on one of them."""
        reached: set[Step] = set()
        for step in self.steps:
            if step in sources or any(self.producer.get(x) in reached for x in step.inputs):
                reached.add(step)
        return reached


def infer(step: Step, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call a step in inference mode, whatever the model was wired with."""
    if isinstance(step.op, keras.Layer):
        kwargs = {**kwargs, "training": False}
    return step.op(*args, **kwargs)


def replay(
    steps: Sequence[Step],
    input_tensors: Mapping[Value, Any],
    wanted: Sequence[Value],
    call: Call = infer,
) -> list[Any]:
    """Run `steps` on real or symbolic tensors and return the `wanted` ones.

    `call(step, args, kwargs)` runs each step, so a caller can change what a step does. A tensor is
    dropped after its last use, to free its memory.
    """
    tensors = dict(input_tensors)
    last_reader = {value: step for step in steps for value in step.inputs}
    for step in steps:
        args, kwargs = tree.map_structure(
            lambda x: tensors[x] if isinstance(x, Value) else x, (step.args, step.kwargs)
        )
        tensors.update(zip(step.outputs, tree.flatten(call(step, args, kwargs)), strict=True))
        for value in set(step.inputs):
            if last_reader[value] is step and value not in wanted:
                del tensors[value]
    return [tensors[value] for value in wanted]


def unique_name(name: str, taken: set[str]) -> str:
    """Claim `name`, or a numbered form of it if it is taken."""
    unique = name
    number = 1
    while unique in taken:
        number += 1
        unique = f"{name}_{number}"
    taken.add(unique)
    return unique
