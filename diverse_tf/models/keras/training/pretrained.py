"""`start_from`: the weights that fine-tuning began with."""

import os
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from diverse_tf.data.internals import layers_in
from diverse_tf.errors import DiverseError, checked_path
from diverse_tf.models.keras.files.loading import load_model, objects_of

_LEAST_COSINE = 0.2
_TELLING_SIZE = 256  # for fewer weights, a cosine is too noisy


def starting_weights(model: keras.Model, given: Any) -> dict[int, np.ndarray]:
    """By the id of each variable of `model` that has a counterpart in the `given` model or file."""
    if isinstance(given, str | os.PathLike):
        given = load_model(checked_path(given), custom_objects=objects_of(model))
    if not isinstance(given, keras.Layer):
        raise DiverseError(f"start_from is a Keras model or its file, not {type(given).__name__}.")
    pairs = [
        (own, first.numpy())
        for layer, start in _counterparts(_with_weights(model), _with_weights(given))
        for own, first in zip(layer.weights, start.weights, strict=True)
    ]
    if not (trained := [(own.path, own.numpy(), first) for own, first in pairs if own.trainable]):
        raise DiverseError(
            "No trainable layer of the model has a counterpart in start_from, by its name or by "
            "its shapes. Frozen layers keep their weights without that option."
        )
    if all(np.array_equal(now, first) for _, now, first in trained):
        raise DiverseError(
            "start_from has the weights that the model has now, as it does if the two share their "
            "layers. Load the pretrained model anew."
        )
    for path, now, first in trained:
        sizes = np.linalg.norm(now) * np.linalg.norm(first)
        is_telling = now.ndim > 1 and now.size >= _TELLING_SIZE
        if is_telling and np.vdot(now, first) < _LEAST_COSINE * sizes:
            raise DiverseError(
                f"The model's weight {path!r} bears no likeness to that of start_from. Pass only "
                "the layers that training began with."
            )
    return {id(own): first for own, first in pairs}


def _counterparts(own: Sequence[Any], starts: Sequence[Any]) -> list[tuple[Any, Any]]:
    """By name, so that a new head stays fresh. Failing that, all of `starts` in their order."""
    by_name = {start.name: start for start in starts}
    named = [(layer, by_name[layer.name]) for layer in own if layer.name in by_name]
    if len(by_name) == len(starts) and (named := [p for p in named if _form(p[0]) == _form(p[1])]):
        return named
    forms = [*map(_form, starts)]
    stretches = (own[first : first + len(starts)] for first in range(len(own)))
    found = next((layers for layers in stretches if [*map(_form, layers)] == forms), [])
    return list(zip(found, starts, strict=False))


def _with_weights(model: Any) -> list[Any]:
    """The innermost such layers, in the order of their weights."""
    inner = [own for child in layers_in(model, deep=False) for own in _with_weights(child)]
    is_covered = sum(len(layer.weights) for layer in inner) >= len(model.weights)
    return inner if is_covered else [model]


def _form(layer: Any) -> tuple[str, list[tuple[int, ...]]]:
    return type(layer).__name__, [tuple(weight.shape) for weight in layer.weights]
