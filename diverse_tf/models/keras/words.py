"""Find the text that a Keras model's vocabularies do not know."""

from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from diverse_tf.data.columns import Feed
from diverse_tf.errors import caveat, listing
from diverse_tf.film.graph.inputs import flat_inputs
from diverse_tf.film.graph.steps import Graph
from diverse_tf.film.network import FilmNetwork

_ROWS_AT_ONCE = 256


def prefers(network: FilmNetwork, first: Any, second: Any, labels: np.ndarray | None) -> bool:
    """Return whether the `first` version of some rows suits the model better than the `second`.

    The version with fewer unknown words wins. In a tie, the loss decides if there are labels.
    """
    graph = network.graph
    versions = [flat_inputs(graph, x) for x in (first, second)]
    unknown_counts = [sum(len(words) for _, words, _ in _unknown_words(graph, x)) for x in versions]
    if unknown_counts[0] != unknown_counts[1] or labels is None:
        return unknown_counts[0] < unknown_counts[1]
    batches = np.array_split(np.arange(len(labels)), -(-len(labels) // _ROWS_AT_ONCE))
    logits = (
        np.concatenate([network.reference_logits(x, rows) for rows in batches]) for x in versions
    )
    predictions = (
        ops.convert_to_numpy(network.task.predict(version_logits, ops)) for version_logits in logits
    )
    return network.task.fits_better(labels, *predictions)


def note_unknown_words(graph: Graph, feeds: Sequence[Feed], arrays: Sequence[np.ndarray]) -> None:
    """Add a caveat for each column that has words outside the model's vocabulary."""
    for position, unknown, known in _unknown_words(graph, arrays):
        caveat(
            "unknown_words",
            f"The model does not know {listing(unknown, 4)} in column "
            f"{feeds[position].columns[0]!r}. It knows {listing(known, 4)}.",
        )


def _unknown_words(
    graph: Graph, arrays: Sequence[np.ndarray]
) -> Iterator[tuple[int, list[str], list[str]]]:
    """Yield the position, unknown words and vocabulary of each input that has unknown words.

    A lookup layer silently reads a word that it does not know as "other".
    """
    for position, (spec, array) in enumerate(zip(graph.flat_inputs, arrays, strict=True)):
        step = graph.sole_consumer(spec)
        if step is not None and type(step.op) is keras.layers.StringLookup:
            known = [str(word) for word in step.op.get_vocabulary(include_special_tokens=False)]
            if unknown := sorted(set(array.flat) - set(known)):
                yield position, unknown, known
