"""Match a user's `x` to a model's inputs, and refuse what Keras would misread."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from keras import tree

from diverse_tf.data.checks.values import check_values
from diverse_tf.data.readers.datasets import rows_of
from diverse_tf.data.row_views import RowView, dense
from diverse_tf.data.tables import as_pandas
from diverse_tf.errors import DiverseError, listing
from diverse_tf.film.graph.steps import Graph, Value


def flat_inputs(graph: Graph, x: Any, name: str = "x") -> tuple[np.ndarray, ...]:
    """Return one checked array for each of `graph.flat_inputs`. Large arrays are not copied."""
    parts = _split_by_input(graph, as_pandas(rows_of(x, name)), name)
    arrays = tuple(
        _checked(part, spec, name if len(parts) == 1 else f"{name} (input {spec.name!r})")
        for part, spec in zip(parts, graph.flat_inputs, strict=True)
    )
    if len({len(array) for array in arrays}) > 1:
        raise DiverseError(f"The inputs of {name} differ in rows: {[len(a) for a in arrays]}.")
    return arrays


def take_rows(graph: Graph, arrays: Sequence[np.ndarray], rows: Any) -> list[np.ndarray]:
    """Return some `rows` of the arrays of `flat_inputs`, in the dtypes that the model declares."""
    return [
        np.asarray(array[rows], dtype=object if spec.dtype == "string" else spec.dtype)
        for array, spec in zip(arrays, graph.flat_inputs, strict=True)
    ]


def _split_by_input(graph: Graph, x: Any, name: str) -> list[Any]:
    """Return the part of the user's `x` for each of the graph's inputs, in their flat order.

    A dict, or a DataFrame for named inputs, is matched by name, and a list by position. Anything
    that does not fit is refused with an error that calls it `name`.
    """
    specs = graph.flat_inputs
    by_key = isinstance(graph.inputs, dict)
    keys = sorted(graph.inputs) if by_key else [spec.name for spec in specs]
    if isinstance(x, Mapping) or (isinstance(x, pd.DataFrame) and (by_key or len(specs) > 1)):
        if missing := [key for key in keys if key not in x]:
            raise DiverseError(f"{name} lacks the input {listing(missing)}; it has {listing(x)}.")
        parts = [x[key] for key in keys]
        return parts if len(parts) == len(specs) else tree.flatten(parts)
    if len(specs) == 1:
        # A model that declares its one input in a list may be given `[array]`.
        wrapped = isinstance(x, list | tuple) and len(x) == 1 and hasattr(x[0], "shape")
        return [x[0] if wrapped and tree.is_nested(graph.inputs) else x]
    if by_key or not isinstance(x, list | tuple) or len(tree.flatten(x)) != len(specs):
        form = "a dict" if by_key else "a list in that order, or a dict"
        raise DiverseError(f"The model has the inputs {listing(keys)}. Pass {name} as {form}.")
    return tree.flatten(x)


def _checked(part: Any, spec: Value, name: str) -> np.ndarray:
    """Return the user's data for one input as an array, or refuse what that input cannot read.

    `spec` has the input's shape and dtype, and `name` is what errors call the data.
    """
    part = dense(part)
    try:
        array: Any = part if isinstance(part, RowView) else np.asarray(part)
    except ValueError as error:
        raise DiverseError(f"The rows of {name} differ in length. Pad them.") from error
    if not array.ndim:
        raise DiverseError(f"{name} must be a dense array of rows, not {type(part).__name__}.")
    if not len(array):
        raise DiverseError(f"{name} is empty.")
    array = _reshaped(array, spec, name)
    if spec.dtype == "string":
        if not all(isinstance(cell, str | bytes) for cell in array.flat):
            raise DiverseError(f"The model reads text, but {name} holds numbers or missing values.")
        return array
    if array.dtype.kind not in "biuf":
        try:
            cells = array.astype(object)
            are_whole = "int" in spec.dtype and all(
                isinstance(cell, Integral) for cell in cells.flat
            )
            array = cells.astype(np.int64 if are_whole else float)
        except (TypeError, ValueError, OverflowError) as error:
            raise DiverseError(f"The model reads numbers, but {name} does not: {error}") from error
    check_values(array, np.dtype(spec.dtype), name)
    return array


def _reshaped(array: np.ndarray, spec: Value, name: str) -> np.ndarray:
    """Add or drop a last axis of 1 to fit the input `spec`, and refuse any other mismatch."""
    original_shape = array.shape
    model_shape = spec.shape
    if len(original_shape) == len(model_shape) - 1 and model_shape[-1] == 1:
        array = array[..., None]
    elif len(original_shape) == len(model_shape) + 1 and original_shape[-1] == 1:
        array = array[..., 0]
    fits = array.ndim == len(model_shape) and all(
        size > 0 and expected in (None, size)
        for expected, size in zip(model_shape, array.shape, strict=True)
    )
    if not fits:
        raise DiverseError(
            f"{name} has shape {original_shape}, but the model takes {model_shape}. "
            "Reshape or resize it as it was for training."
        )
    return array
