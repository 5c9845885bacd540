"""Check a Keras model whose `predict` does more than call its layers."""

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
    """Refuse a model whose overridden `predict` returns other classes than its layers decide.

    A search sees only the layers, so the two must agree.
    """
    names = ("predict", "predict_step")
    overridden = [
        name for name in names if getattr(type(model), name) is not getattr(keras.Model, name)
    ]
    graph = network.graph
    task = network.task
    if not overridden or task.top_share is not None or len(graph.flat_outputs) > 1:
        return
    rows = evenly_spaced(len(inputs[0]), _ROWS)
    x = tree.pack_sequence_as(graph.inputs, take_rows(graph, inputs, rows))
    try:
        model_output = np.asarray(model.predict(x)).reshape(len(rows), -1)
    except Exception as error:
        raise DiverseError(f"The model's own {overridden[0]}() fails ({brief(error)}).") from error
    predictions = ops.convert_to_numpy(task.predict(network.reference_logits(inputs, rows), ops))
    layer_decisions = task.decide(predictions).reshape(len(rows), -1)
    # Only whole numbers are taken for classes. Any other output is not compared.
    are_decisions = model_output.dtype.kind in "biuf" and not (model_output.astype(float) % 1).any()
    are_comparable = are_decisions and task.decides and model_output.shape == layer_decisions.shape
    if are_comparable and (model_output != layer_decisions).any():
        differing = (model_output != layer_decisions).any(axis=1).sum()
        raise DiverseError(
            f"The model's own {overridden[0]}() decides {differing:,} of "
            f"{len(rows):,} rows otherwise than its layers do. If it has a threshold, pass that "
            "with --threshold (threshold=)."
        )
