"""Read the option `start_from`: the weights that fine-tuning began with."""

import os
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from diverse_tf.data.internals import layers_in
from diverse_tf.errors import DiverseError, checked_path
from diverse_tf.models.keras.files.loading import load_model, objects_of

_LEAST_COSINE = 0.2
_LEAST_WEIGHTS_FOR_COSINE = 256  # for fewer weights, a cosine is too noisy


def starting_weights(model: keras.Model, start_from: Any) -> dict[int, np.ndarray]:
    """Return the pretrained values of `model`'s variables, by each variable's id.

    `start_from` is a model or its file. Variables with no counterpart in it are left out. It is
    refused if fine-tuning cannot have begun there: if no trainable layer matches, if the weights
    are the model's present ones, or if a large matrix is unlike the model's.
    """
    if isinstance(start_from, str | os.PathLike):
        start_from = load_model(checked_path(start_from), custom_objects=objects_of(model))
    if not isinstance(start_from, keras.Layer):
        raise DiverseError(
            f"start_from is a Keras model or its file, not {type(start_from).__name__}."
        )
    pairs = [
        (weight, initial.numpy())
        for layer, pretrained_layer in _counterparts(
            _layers_with_weights(model), _layers_with_weights(start_from)
        )
        for weight, initial in zip(layer.weights, pretrained_layer.weights, strict=True)
    ]
    trained = [
        (weight.path, weight.numpy(), initial) for weight, initial in pairs if weight.trainable
    ]
    if not trained:
        raise DiverseError(
            "No trainable layer of the model has a counterpart in start_from, by its name or by "
            "its shapes. Frozen layers keep their weights without that option."
        )
    if all(np.array_equal(current, initial) for _, current, initial in trained):
        raise DiverseError(
            "start_from has the weights that the model has now, as it does if the two share their "
            "layers. Load the pretrained model anew."
        )
    for path, current, initial in trained:
        norm_product = np.linalg.norm(current) * np.linalg.norm(initial)
        is_large_matrix = current.ndim > 1 and current.size >= _LEAST_WEIGHTS_FOR_COSINE
        if is_large_matrix and np.vdot(current, initial) < _LEAST_COSINE * norm_product:
            raise DiverseError(
                f"The model's weight {path!r} bears no likeness to that of start_from. Pass only "
                "the layers that training began with."
            )
    return {id(weight): initial for weight, initial in pairs}


def _counterparts(layers: Sequence[Any], pretrained: Sequence[Any]) -> list[tuple[Any, Any]]:
    """Pair the model's layers with the pretrained ones.

    They are matched by name, so that a new head stays fresh. Failing that, all the pretrained
    layers must match consecutive layers of the model, in order.
    """
    by_name = {layer.name: layer for layer in pretrained}
    named = [(layer, by_name[layer.name]) for layer in layers if layer.name in by_name]
    # Names count only if they are unique.
    if len(by_name) == len(pretrained):
        named = [pair for pair in named if _signature(pair[0]) == _signature(pair[1])]
        if named:
            return named
    signatures = [*map(_signature, pretrained)]
    windows = (layers[first : first + len(pretrained)] for first in range(len(layers)))
    matching = next((window for window in windows if [*map(_signature, window)] == signatures), [])
    return list(zip(matching, pretrained, strict=False))


def _layers_with_weights(model: Any) -> list[Any]:
    """Return the innermost layers that have weights, in the order of their weights."""
    inner = [
        layer for child in layers_in(model, deep=False) for layer in _layers_with_weights(child)
    ]
    # A layer with weights of its own, beyond those of its children, is kept whole.
    is_covered = sum(len(layer.weights) for layer in inner) >= len(model.weights)
    return inner if is_covered else [model]


def _signature(layer: Any) -> tuple[str, list[tuple[int, ...]]]:
    return type(layer).__name__, [tuple(weight.shape) for weight in layer.weights]
