"""A model's inputs, as a table has to fill them."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import tree

from diverse_tf.data.columns import Feed, Slot
from diverse_tf.errors import DiverseError, listing, warn
from diverse_tf.film.graph import Graph


def slots_of(graph: Graph) -> list[Slot]:
    specs = graph.flat_inputs
    by_key = isinstance(graph.inputs, dict) and len(graph.inputs) == len(specs)
    names = sorted(graph.inputs) if by_key else [spec.name for spec in specs]
    slots = []
    for name, spec in zip(names, specs, strict=True):
        sizes = [size or 0 for size in spec.shape[1:]]
        if sum(size != 1 for size in sizes) > 1:
            raise DiverseError(
                f"The model takes rows of shape {spec.shape[1:]}, which a table cannot give. "
                "Pass arrays, or an .npz file."
            )
        slots.append(Slot(name, math.prod(sizes) or None, spec.dtype == "string"))
    return slots


def packed(graph: Graph, arrays: Sequence[np.ndarray]) -> Any:
    """One (rows, columns) array for each input, shaped and nested as the model takes them."""
    shaped = [
        array.reshape(len(array), *(size or -1 for size in spec.shape[1:]))
        for array, spec in zip(arrays, graph.flat_inputs, strict=True)
    ]
    return tree.pack_sequence_as(graph.inputs, shaped)


def warn_of_unknown_words(
    graph: Graph, feeds: Sequence[Feed], arrays: Sequence[np.ndarray]
) -> None:
    """A lookup reads a word that it does not know as "other", without a sign."""
    for spec, feed, array in zip(graph.flat_inputs, feeds, arrays, strict=True):
        step = graph.sole_consumer(spec)
        if step is None or type(step.op) is not keras.layers.StringLookup:
            continue
        known = [str(word) for word in step.op.get_vocabulary(include_special_tokens=False)]
        if unknown := sorted(set(array.flat) - set(known)):
            warn(
                f"The model does not know {listing(unknown, 4)} in column {feed.columns[0]!r}. "
                f"It knows {listing(known, 4)}."
            )
