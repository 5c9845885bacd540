"""Compare a rewritten model with its original on a few probe rows."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops, tree

from diverse_tf.errors import DiverseError, brief, listing
from diverse_tf.film.graph.inputs import flat_inputs, take_rows
from diverse_tf.film.graph.precision import full_precision
from diverse_tf.film.graph.steps import Graph, Value, replay

_PROBE_ELEMENTS = 2**15
_FREE_AXIS_SIZES = (32, 128)
_TOLERANCES = {"float16": 2e-2, "bfloat16": 1e-1}


def probe_original(
    model: keras.Model, graph: Graph, example: Any, name: str
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Return probe rows, from `example` or made up, and the original's outputs on them.

    Rewritten models are later checked against these. A model is refused if it fails on the rows, or
    predicts a row differently a second time. Errors call the `example` by `name`.
    """
    if example is None:
        attempts = [_synthetic_inputs(graph, size) for size in _FREE_AXIS_SIZES]
        advice = "If made-up inputs do not suit it, pass a batch as example=x."
    else:
        attempts = [flat_inputs(graph, example, name)]
        advice = f"Check that {name} is prepared as it was for training."
    for arrays in attempts:
        count = np.clip(_PROBE_ELEMENTS // sum(array[:1].size for array in arrays), 4, 64)
        rows = take_rows(graph, arrays, np.linspace(0, len(arrays[0]) - 1, count).astype(int))
        try:
            # The scope drops every update, so even a model wired to train is left as it was.
            with keras.StatelessScope():
                outputs = run_model(model, graph, rows)
                # Every second row again, in another batch, exposes layers that are random or mix
                # rows.
                repeated = run_model(model, graph, [array[1::2] for array in rows])
        except Exception as error:
            failure = error
            continue
        _check_repeatable(graph, outputs, repeated)
        return rows, outputs
    raise DiverseError(f"The model fails on its inputs ({brief(failure)}). {advice}") from failure


def run_model(model: keras.Model, graph: Graph, rows: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Return the flat outputs of `model` on `rows`, in inference mode and at full precision."""
    inputs = tree.pack_sequence_as(graph.inputs, to_tensors(graph, rows))
    with full_precision():
        return [ops.convert_to_numpy(x) for x in tree.flatten(model(inputs, training=False))]


def run_graph(
    graph: Graph, rows: Sequence[np.ndarray], wanted: Sequence[Value], **options: Any
) -> list[np.ndarray]:
    """Replay `graph` on `rows` at full precision, and return the `wanted` values as arrays."""
    input_tensors = dict(zip(graph.flat_inputs, to_tensors(graph, rows), strict=True))
    with full_precision():
        return [
            ops.convert_to_numpy(x) for x in replay(graph.steps, input_tensors, wanted, **options)
        ]


def to_tensors(graph: Graph, rows: Sequence[np.ndarray]) -> list[Any]:
    """Convert one array for each input to a tensor of the dtype that the model declares."""
    pairs = zip(rows, graph.flat_inputs, strict=True)
    return [ops.convert_to_tensor(array, dtype=spec.dtype) for array, spec in pairs]


def tolerance(graph: Graph) -> float:
    """Return how far rounding alone may move an output, relative to its size."""
    if any(getattr(step.op, "quantization_mode", None) for step in graph.steps):
        return _TOLERANCES["float16"]
    dtypes = {value.dtype for step in graph.steps for value in step.outputs}
    return max((_TOLERANCES.get(dtype, 1e-4) for dtype in dtypes), default=1e-4)


def agree(graph: Graph, first: Sequence[np.ndarray], second: Sequence[np.ndarray]) -> bool:
    """Return whether two lists of outputs have equal shapes, and floats equal up to rounding."""
    if [x.shape for x in first] != [x.shape for x in second]:
        return False
    for expected, actual in zip(first, second, strict=True):
        if expected.dtype.kind in "OSUbiu":  # decisions and names jump, where scores only round
            continue
        expected, actual = expected.astype(float), actual.astype(float)
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=1.0)
        if not np.allclose(expected, actual, rtol=0, atol=tolerance(graph) * scale, equal_nan=True):
            return False
    return True


def _check_repeatable(graph: Graph, outputs: list[np.ndarray], repeated: list[np.ndarray]) -> None:
    """Refuse a model whose prediction for a row is random, or depends on the rest of the batch.

    `outputs` are from all the probe rows, and `repeated` from a second run on every second row.
    """
    # Only outputs with a row per input can be compared; an auxiliary batch loss cannot.
    pairs = [
        (first[1::2], second)
        for first, second in zip(outputs, repeated, strict=True)
        if first.shape != second.shape
    ]
    if agree(graph, [first for first, _ in pairs], [second for _, second in pairs]):
        return
    in_training_mode = [step.op.name for step in graph.steps if step.kwargs.get("training")]
    custom = [step.op.name for step in graph.steps if step.shared]
    cause = (
        f"{listing(in_training_mode)} is called with training=True"
        if in_training_mode
        else f"a layer is random or mixes rows (look at {listing(custom)})"
    )
    raise DiverseError(
        f"The model disagrees with itself when it predicts a row twice: {cause}. "
        "Rewire the same layers so that they obey training=False."
    )


def _synthetic_inputs(graph: Graph, free_axis_size: int) -> tuple[np.ndarray, ...]:
    """Make up inputs in [0, 2), which are valid as pixels, features and token ids alike."""
    rng = np.random.default_rng(0)
    shapes = [(4, *(size or free_axis_size for size in x.shape[1:])) for x in graph.flat_inputs]
    return tuple(
        np.full(shape, "a", dtype=object) if spec.dtype == "string" else rng.uniform(0, 2, shape)
        for spec, shape in zip(graph.flat_inputs, shapes, strict=True)
    )
