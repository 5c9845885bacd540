"""A Keras model whose `predict` does more than call its layers."""

from collections.abc import Sequence

import keras
import numpy as np
from keras import ops, tree

from diverse_tf.data.splits import evenly_spaced
from diverse_tf.errors import DiverseError, brief
from diverse_tf.film.graph.inputs import take_rows
from diverse_tf.film.network import FilmNetwork

_ROWS = 256


def check_own_predict(
    model: keras.Model, network: FilmNetwork, inputs: Sequence[np.ndarray]
) -> None:
    """A search sees only the layers, so where that gives classes, they must decide alike."""
    names = ("predict", "predict_step")
    own = [k for k in names if getattr(type(model), k) is not getattr(keras.Model, k)]
    graph, task = network.graph, network.task
    if not own or task.top_share is not None or len(graph.flat_outputs) > 1:
        return
    rows = evenly_spaced(len(inputs[0]), _ROWS)
    x = tree.pack_sequence_as(graph.inputs, take_rows(graph, inputs, rows))
    try:
        theirs = np.asarray(model.predict(x)).reshape(len(rows), -1)
    except Exception as error:
        raise DiverseError(f"The model's own {own[0]}() fails ({brief(error)}).") from error
    predictions = ops.convert_to_numpy(task.predict(network.reference_logits(inputs, rows), ops))
    ours = task.decide(predictions).reshape(len(rows), -1)
    are_decisions = theirs.dtype.kind in "biuf" and not (theirs.astype(float) % 1).any()
    if are_decisions and task.decides and theirs.shape == ours.shape and (theirs != ours).any():
        raise DiverseError(
            f"The model's own {own[0]}() decides {(theirs != ours).any(axis=1).sum():,} of "
            f"{len(rows):,} rows otherwise than its layers do. If it has a threshold, pass that "
            "with --threshold (threshold=)."
        )
