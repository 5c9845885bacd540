"""Draw fresh initial weights from the initialisers of the model's own layers."""

import random
import warnings
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import tree

from diverse_tf.data.internals import initialiser_of
from diverse_tf.errors import PASS_REFIT, DiverseError, brief
from diverse_tf.film.graph.copies import preserving_random_state
from diverse_tf.film.graph.steps import Graph, Step, Value


def initialisers(graph: Graph, weights: Sequence[keras.Variable]) -> list[Any]:
    """Return the initialiser of each of the user's `weights`.

    A variable forgets its initialiser, so its layer is built again.
    """
    by_weight_id: dict[int, Any] = {}
    for step in graph.steps:
        step_ids = [id(weight) for weight in getattr(step.original, "weights", ())]
        # Rebuild only a layer that holds a wanted weight whose initialiser is not yet known.
        if not set(step_ids).isdisjoint({id(weight) for weight in weights} - by_weight_id.keys()):
            by_weight_id |= dict(zip(step_ids, _initialisers_of_rebuilt_layer(step), strict=True))
    if missing := [weight.path for weight in weights if by_weight_id.get(id(weight)) is None]:
        raise DiverseError(
            f"No layer has an initialiser for the weight {missing[0]!r}. {PASS_REFIT}"
        )
    return [by_weight_id[id(weight)] for weight in weights]


def drawn(initialiser: Any, weight: keras.Variable, rng: np.random.Generator) -> Any:
    """Draw an initial value for `weight`.

    The seed is new, unless the layer names one: a real retraining keeps that seed too.
    """
    seed = int(rng.integers(2**31 - 1))
    config = initialiser.get_config() if isinstance(initialiser, keras.Initializer) else {}
    with preserving_random_state():
        random.seed(seed)  # for a function that makes an initialiser of its own
        # It takes a seed, and none was named.
        if config.get("seed", 0) is None:
            initialiser = type(initialiser).from_config(config | {"seed": seed})
        return initialiser(weight.shape, dtype=weight.dtype)


def _initialisers_of_rebuilt_layer(step: Step) -> list[Any]:
    """Build the step's layer again from its config, and return its weights' initialisers."""
    layer = step.original
    args, kwargs = tree.map_structure(
        lambda x: keras.KerasTensor(x.shape, x.dtype) if isinstance(x, Value) else x,
        (step.args, step.kwargs),
    )
    try:
        # In this scope a variable is not initialised until its end.
        with (
            preserving_random_state(),
            keras.StatelessScope(),
            warnings.catch_warnings(action="ignore"),
        ):
            rebuilt = type(layer).from_config(layer.get_config())
            rebuilt(*args, **kwargs)
            shapes_and_initialisers = [
                (weight.shape, initialiser_of(weight)) for weight in rebuilt.weights
            ]
    except Exception as error:
        raise DiverseError(
            f"Layer {layer.name!r} cannot be built again from its config ({brief(error)}). Give "
            f"it a get_config() with all its arguments. {PASS_REFIT}"
        ) from error
    if [shape for shape, _ in shapes_and_initialisers] != [
        weight.shape for weight in layer.weights
    ]:
        raise DiverseError(f"Built again, layer {layer.name!r} has other weights. {PASS_REFIT}")
    return [initialiser for _, initialiser in shapes_and_initialisers]
