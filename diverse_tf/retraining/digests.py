"""Hash what a function is made of, in a way that is the same in every process."""

import dis
import hashlib
import inspect
import os
import sys
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import cached_property, partial
from numbers import Number
from types import CodeType, ModuleType, SimpleNamespace
from typing import Any

import joblib
import numpy as np
import pandas as pd
from scipy import sparse

from diverse_tf.data.tables import as_pandas, is_tensor, without_tensors
from diverse_tf.models.user_code import is_user_code

_MUTABLE = Mapping | list | set
_SCALAR = Number | str | bytes | range | os.PathLike | Enum | np.generic | None


def digests(**named: Any) -> dict[str, str]:
    """Return a hash for each of these, and for each name that the user's code reaches from them."""
    walk = _Walk()
    return {name: walk.digest(value) for name, value in named.items()} | walk.reached


def digest_of_each(named: Mapping[str, Any] | None) -> str | None:
    """Return one hash of these functions or estimators and all they reach, or None without any."""
    if not named:
        return None
    return _hashed([(name, sorted(digests(it=value).items())) for name, value in named.items()])


class _Walk:
    """A walk hashes the user's code and settings, and stops where a library's state begins.

    Attributes:
        reached: the hash of each name that was met on the way.
    """

    def __init__(self) -> None:
        self.reached: dict[str, str] = {}
        # By id. Each value is held too, so that no other takes its id.
        self._seen: dict[int, tuple[Any, str]] = {}

    def digest(self, value: Any) -> str:
        """Return the hash of `value`. What cannot be read counts only by its type."""
        if id(value) in self._seen:
            return self._seen[id(value)][1]
        try:
            return self._first_digest(value)
        except Exception:
            return _hashed(type(value).__qualname__)

    def _first_digest(self, value: Any) -> str:
        """Hash a value that is new to the walk, and add its named parts to `reached`.

        Data counts by its content, a user's function by its code, and a container by its items.
        Anything else, and a container that is a library's global, counts only by its name.
        """
        if (content := _content(value)) is not None:
            return _hashed(content)
        is_user_function = inspect.isfunction(value) and is_user_code(value)
        digest = _hashed(_code(value.__code__) if is_user_function else _name_of(value))
        # This is also what a container counts as where it holds itself.
        self._seen[id(value)] = value, digest
        if isinstance(value, _MUTABLE) and id(value) in self._library_state:
            return digest
        self.reached.update({name: self.digest(part) for name, part in _reached(value)})
        if isinstance(value, Mapping):
            pairs = [(self.digest(key), self.digest(part)) for key, part in [*value.items()]]
            digest = _hashed(sorted(pairs))
        elif isinstance(value, list | tuple):
            digest = _hashed([*map(self.digest, value)])
        elif isinstance(value, set | frozenset):
            digest = _hashed(sorted(map(self.digest, value)))
        self._seen[id(value)] = value, digest
        return digest

    @cached_property
    def _library_state(self) -> set[int]:
        """The ids of the libraries' public globals, such as `sys.modules` and `os.environ`."""
        ids: set[int] = set()
        for module in [*sys.modules.values()]:
            # A lazy module of another type would be imported by a look at it.
            if type(module) is ModuleType and not is_user_code(module):
                names = [*vars(module).items()]
                ids.update(id(value) for name, value in names if not name.startswith("_"))
        return ids


def _name_of(value: Any) -> str:
    try:
        return str(value.__qualname__)
    except Exception:  # a dict whose keys are attributes raises a KeyError
        return type(value).__qualname__


def _hashed(content: Any) -> str:
    return hashlib.sha256(repr(content).encode()).hexdigest()


def _content(value: Any) -> Any:
    """Return what to hash for a value that is only data, or None for any other."""
    if isinstance(value, _SCALAR):
        # The list tells the value None from the answer None.
        return [value]
    if isinstance(value, Mapping):  # one whose keys are attributes would fail the tests below
        return None
    value = as_pandas(value)
    if isinstance(value, pd.DataFrame | pd.Series):
        frame = pd.DataFrame(value)
        texts = {name: str for name, kind in frame.dtypes.items() if kind == np.dtype(object)}
        cells = pd.util.hash_pandas_object(frame.astype(texts), index=False)
        return [*map(str, frame.columns)], joblib.hash(cells.to_numpy())
    # Any other layout than this one is a sparse tensor.
    if is_tensor(value) and str(value.layout) != "torch.strided":
        entries = value.detach().to_sparse_coo().coalesce()
        return [_content(entries.indices()), _content(entries.values())]
    if is_tensor(value):
        value = without_tensors(value)
    if isinstance(value, np.ndarray):
        return joblib.hash(value.astype(str) if value.dtype.hasobject else value, coerce_mmap=True)
    if sparse.issparse(value):
        return [*map(_content, sparse.find(value))]
    return None


def _reached(value: Any) -> Iterator[tuple[str, Any]]:
    """Yield the parts of `value` that bear on what it does, each with a name for messages.

    The user's own functions, classes and objects are opened up. Of a library's object, only its
    settings and weights are yielded.
    """
    owner = _name_of(value)
    parts: Mapping[str, Any] = {}
    if isinstance(value, partial):
        parts = {"function": value.func, "arguments": value.args, **value.keywords}
    elif inspect.ismethod(value):
        parts = {"function": value.__func__, "self": value.__self__}
    elif inspect.isfunction(value):
        wrapped = {"wrapped": getattr(value, "__wrapped__", None)}
        parts = wrapped | _read_by(value) if is_user_code(value) else wrapped
    elif inspect.isclass(value):
        parts = {
            name: member
            for name, member in vars(value).items()
            if inspect.isfunction(member) or name[0] != "_"
        }
        parts = parts if is_user_code(value) else {}
    elif getters := [
        name for name in ("get_params", "get_weights", "state_dict") if hasattr(type(value), name)
    ]:
        parts = {"class": type(value), **{name: getattr(value, name)() for name in getters}}
    elif isinstance(value, Namespace | SimpleNamespace) or is_user_code(type(value)):
        parts = {"class": type(value), **getattr(value, "__dict__", {})}
    return ((f"{name} in {owner}", part) for name, part in parts.items())


def _read_by(function: Any) -> dict[str, Any]:
    """Return the globals, closure variables and defaults that a function reads, by name."""
    names = set(_names(function.__code__, "LOAD_GLOBAL", "LOAD_NAME"))
    attributes = set(_names(function.__code__, "LOAD_ATTR", "LOAD_METHOD"))
    read = {
        name: function.__globals__[name] for name in sorted(names & function.__globals__.keys())
    }
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it has no value yet
            read[name] = cell.cell_contents
    # Of a module of the user's, take the attributes whose names the function's code mentions.
    for name, module in list(read.items()):
        if inspect.ismodule(module) and is_user_code(module):
            read |= {
                f"{name}.{attribute}": vars(module)[attribute]
                for attribute in sorted(attributes & vars(module).keys())
            }
    return read | {"the defaults": (function.__defaults__, function.__kwdefaults__)}


def _names(code: CodeType, *loads: str) -> Iterator[str]:
    """Yield the names that `code`, or a function nested in it, reads by the opcodes `loads`."""
    yield from (
        instruction.argval
        for instruction in dis.get_instructions(code)
        if instruction.opname in loads
    )
    for inner in code.co_consts:
        yield from _names(inner, *loads) if isinstance(inner, CodeType) else ()


def _code(code: Any) -> Any:
    """Return the code without its line numbers, so that comments and layout do not count."""
    if isinstance(code, CodeType):
        return code.co_code, code.co_names, [*map(_code, code.co_consts)]
    return sorted(map(repr, code)) if isinstance(code, frozenset) else code
