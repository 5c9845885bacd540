"""What a run's own files hold in place of the parts of a model that skops cannot save.

Those are the objects of pandas, which many encoders keep, and functions without a public name.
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

_OF_PANDAS = pd.DataFrame | pd.Series | pd.Index | ExtensionArray | ExtensionDtype | pd.Timestamp
_FUNCTION = "function"


@dataclass
class Placeholder:
    """The `kind` of an object, and the plain values from which it is made again."""

    kind: str
    parts: list[Any]


def with_placeholders(model: Any, like: Any) -> Any:
    """Return a copy to store. It names an unnamed function by its twin in the model `like` it."""
    twins = _unnamed_functions(like)
    functions = {
        id(function): Placeholder(_FUNCTION, [key])
        for key, function in _unnamed_functions(model).items()
        if key in twins
    }
    tables = _held(model, lambda part: isinstance(part, _OF_PANDAS))
    return deepcopy(model, functions | {id(part): _described(part) for part in tables})


def without_placeholders(stored: Any, like: Any) -> Any:
    """Return the model that was stored."""
    twins = _unnamed_functions(like)

    def made(part: Placeholder) -> Any:
        if part.kind != _FUNCTION:
            return _made(part)
        if (key := part.parts[0]) not in twins:
            raise DiverseError(
                f"The stored model needs the function {key.partition(' ')[0]}, which no file can "
                "hold. Pass the audited model: dv.load(folder, model=model)."
            )
        return twins[key]

    placeholders = _held(stored, lambda part: isinstance(part, Placeholder))
    return deepcopy(stored, {id(part): made(part) for part in placeholders})


def _held(model: Any, is_wanted: Callable[[Any], bool]) -> list[Any]:
    """Return the wanted objects anywhere in a model. A pickler visits them all, and is not read."""
    found = {}

    class Visitor(pickle.Pickler):
        def persistent_id(self, part: Any) -> int | None:
            if is_wanted(part):
                found[id(part)] = part
            return 0 if id(part) in found or isinstance(part, type | FunctionType) else None

    Visitor(io.BytesIO()).dump(model)
    return [*found.values()]


def _unnamed_functions(model: Any) -> dict[str, FunctionType]:
    """Return a model's lambdas and nested functions, by keys that are the same in its refits."""
    seen, functions = Counter[str](), {}
    for function in _held(model, lambda f: isinstance(f, FunctionType) and "<" in f.__qualname__):
        code = function.__code__
        digest = hashlib.sha256(code.co_code + repr(code.co_names).encode()).hexdigest()[:16]
        seen[key := f"{function.__name__} {digest}"] += 1
        functions[f"{key} {seen[key]}"] = function
    return functions


def _described(part: Any) -> Any:
    if isinstance(part, pd.DataFrame):
        columns = [_values(column) for _, column in part.items()]
        return Placeholder("frame", [_described(part.index), _described(part.columns), *columns])
    if isinstance(part, pd.Series):
        return Placeholder("series", [_values(part), _described(part.index), part.name])
    if isinstance(part, pd.MultiIndex):
        levels = map(part.get_level_values, range(part.nlevels))
        return Placeholder("levels", [*map(_described, levels)])
    if isinstance(part, pd.Index):
        return Placeholder("index", [_values(part), part.name])
    if isinstance(part, pd.CategoricalDtype):
        categories = None if part.categories is None else _described(part.categories)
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
    dtype = str(column.dtype) if isinstance(column.dtype, np.dtype) else _described(column.dtype)
    return Placeholder("array", [dtype, *cells])


def _cell(value: Any) -> Any:
    if value is pd.NA or value is pd.NaT:
        return None
    return _described(value) if isinstance(value, pd.Timestamp) else value


_MAKERS: dict[str, Callable[..., Any]] = {
    "frame": lambda index, names, *columns: pd.DataFrame(
        {at: pd.Series(own, index, own.dtype) for at, own in enumerate(columns)}, index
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


def _made(part: Any) -> Any:
    return _MAKERS[part.kind](*map(_made, part.parts)) if isinstance(part, Placeholder) else part
