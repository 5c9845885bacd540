"""Replace the parts of a model that skops cannot save by placeholders, in a run's own files.

Those parts are pandas objects, which many encoders keep, and functions without a public name.
"""

import hashlib
import io
import pickle
from collections import Counter
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from types import FunctionType
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray, ExtensionDtype

from diverse_tf.errors import DiverseError

_PANDAS_TYPES = pd.DataFrame | pd.Series | pd.Index | ExtensionArray | ExtensionDtype | pd.Timestamp
_FUNCTION = "function"


@dataclass
class Placeholder:
    """Holds the `kind` of an object, and the plain values from which it is rebuilt."""

    kind: str
    parts: list[Any]


def with_placeholders(model: Any, like: Any) -> Any:
    """Return a copy of `model` that skops can save, with placeholders for what it cannot.

    A pandas object becomes its plain values. A lambda or a nested function becomes a key, if the
    user's model `like` has the same function, from which `without_placeholders` takes it back.
    """
    twins = _unnamed_functions(like)
    functions = {
        id(function): Placeholder(_FUNCTION, [key])
        for key, function in _unnamed_functions(model).items()
        if key in twins
    }
    pandas_objects = _find_objects(model, lambda part: isinstance(part, _PANDAS_TYPES))
    # `deepcopy` takes what its memo has under an object's id as that object's copy.
    return deepcopy(model, functions | {id(part): _encode(part) for part in pandas_objects})


def without_placeholders(stored: Any, like: Any) -> Any:
    """Return the model that was stored, with its unnamed functions taken from the model `like`."""
    twins = _unnamed_functions(like)

    def restore(part: Placeholder) -> Any:
        if part.kind != _FUNCTION:
            return _decode(part)
        key = part.parts[0]
        if key not in twins:
            raise DiverseError(
                f"The stored model needs the function {key.partition(' ')[0]}, which no file can "
                "hold. Pass the audited model: dv.load(folder, model=model)."
            )
        return twins[key]

    placeholders = _find_objects(stored, lambda part: isinstance(part, Placeholder))
    # `deepcopy` takes what its memo has under an object's id as that object's copy.
    return deepcopy(stored, {id(part): restore(part) for part in placeholders})


def _find_objects(model: Any, is_wanted: Callable[[Any], bool]) -> list[Any]:
    """Return the wanted objects anywhere in a model.

    A pickler visits them all, and its output is never read.
    """
    wanted = {}

    class Visitor(pickle.Pickler):
        def persistent_id(self, part: Any) -> int | None:
            if is_wanted(part):
                wanted[id(part)] = part
            # Any id but None keeps the pickler out of a part, which it may be unable to pickle.
            return 0 if id(part) in wanted or isinstance(part, type | FunctionType) else None

    Visitor(io.BytesIO()).dump(model)
    return [*wanted.values()]


def _unnamed_functions(model: Any) -> dict[str, FunctionType]:
    """Return a model's lambdas and nested functions, under keys that are the same in its refits.

    A key is the function's name, a hash of its code, and a count that tells equal ones apart.
    """
    counts = Counter[str]()
    functions = {}
    for function in _find_objects(
        model, lambda f: isinstance(f, FunctionType) and "<" in f.__qualname__
    ):
        code = function.__code__
        digest = hashlib.sha256(code.co_code + repr(code.co_names).encode()).hexdigest()[:16]
        key = f"{function.__name__} {digest}"
        counts[key] += 1
        functions[f"{key} {counts[key]}"] = function
    return functions


def _encode(part: Any) -> Any:
    """Return a pandas object as a placeholder, or as a NumPy array if it is an array of numbers."""
    if isinstance(part, pd.DataFrame):
        columns = [_values(column) for _, column in part.items()]
        return Placeholder("frame", [_encode(part.index), _encode(part.columns), *columns])
    if isinstance(part, pd.Series):
        return Placeholder("series", [_values(part), _encode(part.index), part.name])
    if isinstance(part, pd.MultiIndex):
        levels = map(part.get_level_values, range(part.nlevels))
        return Placeholder("levels", [*map(_encode, levels)])
    if isinstance(part, pd.Index):
        return Placeholder("index", [_values(part), part.name])
    if isinstance(part, pd.CategoricalDtype):
        categories = None if part.categories is None else _encode(part.categories)
        return Placeholder("categories", [categories, part.ordered])
    if isinstance(part, ExtensionDtype):
        return Placeholder("dtype", [str(part)])
    if isinstance(part, pd.Timestamp):
        return Placeholder("time", [part.isoformat(), part.tz and str(part.tz)])
    return _values(part)


def _values(column: Any) -> Any:
    """Return the values of a column, an index or an array of pandas."""
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return column.to_numpy()
    cells = [_cell(value) for value in pd.Series(column).tolist()]
    dtype = str(column.dtype) if isinstance(column.dtype, np.dtype) else _encode(column.dtype)
    return Placeholder("array", [dtype, *cells])


def _cell(value: Any) -> Any:
    if value is pd.NA or value is pd.NaT:
        return None
    return _encode(value) if isinstance(value, pd.Timestamp) else value


_DECODERS: dict[str, Callable[..., Any]] = {
    "frame": lambda index, names, *columns: pd.DataFrame(
        {
            position: pd.Series(column, index, column.dtype)
            for position, column in enumerate(columns)
        },
        index,
    ).set_axis(names, axis=1),
    "series": lambda values, index, name: pd.Series(values, index, values.dtype, name),
    "levels": lambda *levels: pd.MultiIndex.from_arrays(levels),
    "index": lambda values, name: pd.Index(values, values.dtype, name=name),
    "categories": pd.CategoricalDtype,
    "dtype": pd.api.types.pandas_dtype,
    "time": lambda text, zone: pd.Timestamp(text).tz_convert(zone) if zone else pd.Timestamp(text),
    "array": lambda dtype, *cells: _array(pd.Series(cells, dtype=dtype)),
}


def _array(column: pd.Series) -> Any:
    return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array


def _decode(part: Any) -> Any:
    """Rebuild the object that `_encode` was given."""
    return (
        _DECODERS[part.kind](*map(_decode, part.parts)) if isinstance(part, Placeholder) else part
    )
