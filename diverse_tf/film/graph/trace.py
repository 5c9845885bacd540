"""Flatten any Keras model into a `Graph`: nested models inlined, fused activations split off.

A *view* of a model is a Functional model over the same layers, whose calls can be visited in order.
"""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import layers, ops, tree
from scipy import sparse

from diverse_tf.errors import DiverseError, brief
from diverse_tf.film.graph.copies import (
    call_copy,
    copy_config,
    is_linear_layer,
    preserving_random_state,
)
from diverse_tf.film.graph.steps import Graph, Step, Value, unique_name


def trace(model: Any, example: Any = None) -> Graph:
    """Return the model's flat `Graph`.

    `example` is a batch of inputs; only a model that declares none needs it.
    """
    if not isinstance(model, keras.Model):
        raise DiverseError(
            f"model must be a Keras 3 model, not {type(model).__name__}. "
            "Load a saved one with keras.saving.load_model."
        )
    if not model.built or not all(layer.built or not layer.weights for layer in model.layers):
        raise DiverseError(f"Model {model.name!r} has no weights yet. Train or load it first.")
    with preserving_random_state():
        view = _declared_view(model) or _called_view(model, _symbolic_inputs(model, example))
        return _Tracer().flatten(view, model.name)


def _declared_view(model: keras.Model) -> keras.Model | None:
    """Return the graph that the model declares, or None.

    It is uncompiled, since cloning a compiled model needs its loss registered.
    """
    if type(model).call is keras.Sequential.call:
        has_graph = hasattr(model, "outputs")
        return keras.Model(model.inputs[0], _unwrap_single(model.outputs)) if has_graph else None
    if isinstance(model, keras.Function) and type(model).call.__module__.startswith("keras."):
        return keras.Model(model.input, model.output)
    return None


def _called_view(model: keras.Model, inputs: Any) -> keras.Model:
    """Return the graph that a subclassed model's `call` builds from symbolic inputs."""
    try:
        return keras.Model(inputs, model.call(inputs))
    except Exception as error:
        raise DiverseError(
            f"The call() of subclassed model {model.name!r} cannot be traced ({brief(error)}). "
            "Use only layers and keras.ops in it, or wire the same trained layers into a "
            "Functional model: keras.Model(inputs, outputs)."
        ) from error


def _symbolic_inputs(model: keras.Model, example: Any) -> Any:
    """Return `keras.Input`s on which to trace a model that declares none.

    They are shaped and nested like the batch `example`, or else like what the model was built with.
    A model with neither is refused.
    """
    if isinstance(example, dict):
        return {key: _input_for_array(array, key) for key, array in example.items()}
    if isinstance(example, list | tuple) and all(hasattr(part, "shape") for part in example):
        return [_input_for_array(array) for array in example]
    if example is not None:
        return _input_for_array(example)
    shapes = list((model.get_build_config() or {}).values())
    if len(shapes) != 1 or not isinstance(shapes[0], tuple | list):
        raise DiverseError(f"Model {model.name!r} declares no inputs. Pass a batch as example=x.")
    return tree.map_shape_structure(lambda shape: keras.Input(shape[1:]), shapes[0])


def _input_for_array(array: Any, name: str | None = None) -> keras.KerasTensor:
    array = array if sparse.issparse(array) else np.asarray(array)
    dtypes = {"f": "float32", "O": "string", "U": "string", "S": "string"}
    dtype = dtypes.get(array.dtype.kind, array.dtype.name)
    return keras.Input(array.shape[1:], dtype=dtype, name=name)


def _unwrap_single(tensors: list[Any]) -> Any:
    return tensors[0] if len(tensors) == 1 else tensors


class _Placeholder(keras.Operation):
    """This operation takes a layer's place in a cloned graph, and gives `count` dummy outputs."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.count = count

    def compute_output_spec(self, tensors: list[keras.KerasTensor]) -> list[keras.KerasTensor]:
        return [keras.KerasTensor(()) for _ in range(self.count)]


def _walk(view: keras.Model, inputs: list[Any], call: Callable[..., Any]) -> Any:
    """Run `call(op, args, kwargs)` for each node of `view`, feeding it what it returned before.

    `clone_model` is Keras's public way to visit the nodes. It is given placeholders to wire up,
    because calling the user's layers would attach new nodes to them.

    `inputs` are the tensors that take the place of the view's own. The result is what `call` gave
    for the view's outputs.
    """
    tokens = [keras.Input(batch_shape=x.shape, dtype=x.dtype, name=x.name) for x in view.inputs]
    tensor_by_id = {id(token): tensor for token, tensor in zip(tokens, inputs, strict=True)}

    def resolve(structure: Any) -> Any:
        return tree.map_structure(
            lambda x: tensor_by_id[id(x)] if isinstance(x, keras.KerasTensor) else x, structure
        )

    def visit(op: Any, *args: Any, **kwargs: Any) -> list[keras.KerasTensor]:
        outputs = tree.flatten(call(op, *resolve((args, kwargs))))
        input_tensors = [
            x for x in tree.flatten((args, kwargs)) if isinstance(x, keras.KerasTensor)
        ]
        placeholders = _Placeholder(len(outputs))(input_tensors)
        tensor_by_id.update(zip(map(id, placeholders), outputs, strict=True))
        return placeholders

    clone = keras.models.clone_model(
        view,
        input_tensors=tree.pack_sequence_as(view.input, tokens),
        clone_function=lambda op: op,
        call_function=visit,
    )
    return resolve(clone.output)


class _Tracer:
    """A tracer records a model's calls as steps, copying the layers that can be copied."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.names: set[str] = set()
        # The tensor is kept beside its value so that its id is not reused.
        self.values: dict[int, tuple[keras.KerasTensor, Value]] = {}

    def flatten(self, view: keras.Model, name: str) -> Graph:
        """Record every call in `view`, on new symbolic inputs, and return the steps as a graph."""
        inputs = []
        for declared in view.inputs:
            if getattr(declared, "ragged", False):
                raise DiverseError(
                    f"Input {declared.name!r} is ragged. Give the model a dense Input."
                )
            inputs.append(keras.Input(declared.shape[1:], dtype=declared.dtype))
            self._new_value(inputs[-1], unique_name(declared.name, self.names))
        outputs = _walk(view, inputs, self._call)
        # Keras flattens a dict by its sorted keys. If it nests further, they are too few as names.
        names = sorted(outputs) if isinstance(outputs, dict) else view.output_names
        return Graph(
            name=name,
            inputs=self._values_of(tree.pack_sequence_as(view.input, inputs)),
            steps=tuple(self.steps),
            outputs=self._values_of(outputs),
            output_names=tuple(names if len(names) == len(view.outputs) else view.output_names),
        )

    def _call(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Record one call of a layer or an operation, and return its symbolic outputs.

        A nested model is inlined if it can be. Any other `op` is copied with its weights or, if a
        copy cannot be trusted, recorded as `shared` with the user's model.
        """
        if getattr(op, "stateful", False):
            raise DiverseError(
                f"Layer {op.name!r} is stateful, so a row's prediction depends on earlier "
                "batches. Rebuild the model with stateful=False and copy the weights."
            )
        if isinstance(op, keras.Model) and (view := _nested_view(op, args, kwargs)) is not None:
            return self._inline(view, args[0], kwargs.get("training"))
        config = copy_config(op)
        if config is None:
            return self._record(op, args, kwargs, op(*args, **kwargs), shared=True, original=op)
        name = unique_name(op.name, self.names)
        copy, outputs = call_copy(op, {**config, "name": name}, args, kwargs)
        if isinstance(op, keras.Layer):
            copy.set_weights(op.get_weights())
        self._record(copy, args, kwargs, outputs, original=op)
        return self._activate(op, copy, outputs) if is_linear_layer(op) else outputs

    def _activate(self, layer: keras.Layer, copy: keras.Layer, hidden: Any) -> Any:
        """Record the activation of `layer` as a step of its own, and return its output.

        The `copy` of a linear layer has no activation, so that FiLM can act on its output `hidden`
        before the activation does.
        """
        if layer.activation in (None, keras.activations.linear):
            return hidden
        if isinstance(layer.activation, keras.Layer):
            return self._call(layer.activation, (hidden,), {})
        name = unique_name(f"{copy.name}.activation", self.names)
        activation = layers.Activation(layer.activation, name=name, dtype=hidden.dtype)
        return self._record(activation, (hidden,), {}, activation(hidden), unfused=True)

    def _inline(self, view: keras.Model, inputs: Any, training: bool | None) -> Any:
        """Record the layers of a nested model as steps of the outer one, and return its outputs.

        `training` is the flag that the nested model was called with, which its layers inherit.
        """

        def call(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            if training is not None and isinstance(op, keras.Layer):
                kwargs = {"training": training, **kwargs}
            return self._call(op, args, kwargs)

        if isinstance(inputs, dict):
            keys = sorted(view.input) if isinstance(view.input, dict) else None
            inputs = [inputs[key] for key in keys or [x.name for x in view.inputs]]
        pairs = zip(tree.flatten(inputs), view.inputs, strict=True)
        return _walk(view, [self._adapt(tensor, declared) for tensor, declared in pairs], call)

    def _adapt(self, tensor: keras.KerasTensor, declared: keras.KerasTensor) -> keras.KerasTensor:
        """Do what a nested model does to its input: cast it, and add or drop a last axis of 1."""
        # The changes are built as a small model, which `_walk` then records as steps.
        start = end = keras.Input(batch_shape=tensor.shape, dtype=tensor.dtype)
        if end.dtype != declared.dtype:
            end = ops.cast(end, declared.dtype)
        if end.ndim != declared.ndim:
            end = ops.expand_dims(end, -1) if end.ndim < declared.ndim else ops.squeeze(end, -1)
        return tensor if end is start else _walk(keras.Model(start, end), [tensor], self._call)

    def _record(self, op: Any, args: Any, kwargs: Any, outputs: Any, **flags: Any) -> Any:
        """Append a step for a call that was made, and return its `outputs` unchanged.

        `flags` are the other fields of the `Step`.
        """
        args, kwargs = self._values_of((args, kwargs))
        values = tuple(self._new_value(tensor) for tensor in tree.flatten(outputs))
        self.steps.append(Step(op, args, kwargs, values, **flags))
        return outputs

    def _new_value(self, tensor: keras.KerasTensor | None, name: str = "") -> Value:
        if tensor is None:
            return Value((), "float32")
        self.values[id(tensor)] = tensor, Value(tuple(tensor.shape), tensor.dtype, name)
        return self.values[id(tensor)][1]

    def _values_of(self, structure: Any) -> Any:
        return tree.map_structure(
            lambda x: self.values[id(x)][1] if isinstance(x, keras.KerasTensor) else x, structure
        )


def _nested_view(
    model: keras.Model, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> keras.Model | None:
    """Return a nested model's graph, or None if the model must stay one opaque step.

    The choice of sites reports such steps.
    """
    extras = [value for key, value in kwargs.items() if key != "training"]
    if len(args) != 1 or any(value is not None for value in tree.flatten(extras)):
        return None
    if (view := _declared_view(model)) is not None:
        return view
    inputs = tree.map_structure(lambda x: keras.Input(batch_shape=x.shape, dtype=x.dtype), args[0])
    try:
        return _called_view(model, inputs)
    except DiverseError:
        return None
