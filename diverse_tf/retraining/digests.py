"""What a function is made of, as hashes that are the same in every process."""

import dis
import hashlib
import inspect
import os
import sysconfig
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import partial
from numbers import Number
from types import CodeType, SimpleNamespace
from typing import Any

import joblib
import numpy as np
import pandas as pd
from scipy import sparse

from diverse_tf.data.tables import as_pandas, is_tensor, without_tensors

_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_PLAIN = Number | str | bytes | range | os.PathLike | Enum | np.generic | None


def digests(**named: Any) -> dict[str, str]:
    """A hash for each of these, and for each name that the user's own code reaches from them."""
    found: dict[str, str] = {}
    seen: dict[int, Any] = {}

    def digest(value: Any) -> str:
        if (content := _content(value)) is not None:
            return _hashed(content)
        if id(value) not in seen:
            seen[id(value)] = value
            found.update({name: digest(own) for name, own in _reached(value)})
        if isinstance(value, Mapping):
            return _hashed(sorted((digest(key), digest(own)) for key, own in value.items()))
        if isinstance(value, list | tuple | set | frozenset):
            parts = [*map(digest, value)]
            return _hashed(parts if isinstance(value, list | tuple) else sorted(parts))
        if inspect.isfunction(value) and _is_the_users(value):
            return _hashed(_code(value.__code__))
        return _hashed(getattr(value, "__qualname__", type(value).__qualname__))

    return {name: digest(value) for name, value in named.items()} | found


def _hashed(content: Any) -> str:
    return hashlib.sha256(repr(content).encode()).hexdigest()


def _content(value: Any) -> Any:
    """Of what is only data."""
    if isinstance(value, _PLAIN):
        return [value]
    if isinstance(value := as_pandas(value), pd.DataFrame | pd.Series):
        frame = pd.DataFrame(value)
        texts = {name: str for name, kind in frame.dtypes.items() if kind == np.dtype(object)}
        cells = pd.util.hash_pandas_object(frame.astype(texts), index=False)
        return [*map(str, frame.columns)], joblib.hash(cells.to_numpy())
    if is_tensor(value):
        value = without_tensors(value)
    if isinstance(value, np.ndarray):
        return joblib.hash(value.astype(str) if value.dtype.hasobject else value, coerce_mmap=True)
    if sparse.issparse(value):
        return [*map(_content, sparse.find(value))]
    return None


def _reached(value: Any) -> Iterator[tuple[str, Any]]:
    """Of another library's object, only its settings and weights."""
    owner = getattr(value, "__qualname__", type(value).__qualname__)
    parts: Mapping[str, Any] = {}
    if isinstance(value, partial):
        parts = {"function": value.func, "arguments": value.args, **value.keywords}
    elif inspect.ismethod(value):
        parts = {"function": value.__func__, "self": value.__self__}
    elif inspect.isfunction(value):
        wrapped = {"wrapped": getattr(value, "__wrapped__", None)}
        parts = wrapped | _read_by(value) if _is_the_users(value) else wrapped
    elif inspect.isclass(value):
        parts = {k: own for k, own in vars(value).items() if inspect.isfunction(own) or k[0] != "_"}
        parts = parts if _is_the_users(value) else {}
    elif asks := [
        name for name in ("get_params", "get_weights", "state_dict") if hasattr(type(value), name)
    ]:
        parts = {"class": type(value), **{name: getattr(value, name)() for name in asks}}
    elif isinstance(value, Namespace | SimpleNamespace) or _is_the_users(type(value)):
        parts = {"class": type(value), **getattr(value, "__dict__", {})}
    return ((f"{name} in {owner}", own) for name, own in parts.items())


def _read_by(function: Any) -> dict[str, Any]:
    names = set(_names(function.__code__, "LOAD_GLOBAL", "LOAD_NAME"))
    attributes = set(_names(function.__code__, "LOAD_ATTR", "LOAD_METHOD"))
    read = {
        name: function.__globals__[name] for name in sorted(names & function.__globals__.keys())
    }
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it has no value yet
            read[name] = cell.cell_contents
    for name, module in list(read.items()):
        if inspect.ismodule(module) and _is_the_users(module):
            read |= {
                f"{name}.{k}": vars(module)[k] for k in sorted(attributes & vars(module).keys())
            }
    return read | {"the defaults": (function.__defaults__, function.__kwdefaults__)}


def _names(code: CodeType, *loads: str) -> Iterator[str]:
    """Those that it reads by these kinds of instruction."""
    yield from (own.argval for own in dis.get_instructions(code) if own.opname in loads)
    for inner in code.co_consts:
        yield from _names(inner, *loads) if isinstance(inner, CodeType) else ()


def _code(code: Any) -> Any:
    """Without its line numbers, so that comments and layout do not count."""
    if isinstance(code, CodeType):
        return code.co_code, code.co_names, [*map(_code, code.co_consts)]
    return sorted(map(repr, code)) if isinstance(code, frozenset) else code


def _is_the_users(value: Any) -> bool:
    try:
        file = inspect.getfile(value)
    except (TypeError, OSError):  # a class from a notebook or a file that was run has none
        return any(map(inspect.isfunction, getattr(value, "__dict__", {}).values()))
    return not file.startswith(("<frozen", *_INSTALLED))
