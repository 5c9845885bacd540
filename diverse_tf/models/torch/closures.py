"""Bind the functions that a copied module holds to the copy.

`deepcopy` shares functions, so a lambda or a hook that names `self` would go on using the original.
"""

from collections.abc import Mapping
from contextlib import suppress
from types import CellType, FunctionType, MethodType
from typing import Any

from torch import nn


def bind_functions(copy: nn.Module, copies: Mapping[int, Any]) -> None:
    """Make the functions that a copied module holds refer to the `copies`, which are by id."""
    for layer in copy.modules():
        attributes = vars(layer)
        # Hooks are in dicts. A container that could not be copied is still the user's.
        for holder in (attributes, *attributes.values()):
            if not isinstance(holder, dict | list) or copies.get(id(holder)) is holder:
                continue
            items = holder.items() if isinstance(holder, dict) else enumerate(holder)
            for key, value in [*items]:
                if isinstance(value, FunctionType):
                    holder[key] = _bound(value, copies, frozenset())


def _bound(value: Any, copies: Mapping[int, Any], outer: frozenset[int]) -> Any:
    """Return what stands for the value in the copy.

    A function whose closure holds a copied object is rebuilt around that object's copy. `copies`
    maps the id of each original to its copy. `outer` has the ids of the functions that led here, so
    that a function that refers to itself ends the recursion.
    """
    if isinstance(value, MethodType) and id(value.__self__) in copies:
        return MethodType(value.__func__, copies[id(value.__self__)])
    if not isinstance(value, FunctionType) or id(value) in outer:
        return copies.get(id(value), value)
    outer |= {id(value)}
    cells = [*(value.__closure__ or ())]
    is_changed = False
    for index, cell in enumerate(cells):
        with suppress(ValueError):  # the cell has no value yet
            contents = _bound(cell.cell_contents, copies, outer)
            if contents is not cell.cell_contents:
                cells[index] = CellType(contents)
                is_changed = True
    if not is_changed:
        return value
    function = FunctionType(value.__code__, value.__globals__, None, value.__defaults__, (*cells,))
    function.__kwdefaults__ = value.__kwdefaults__
    vars(function).update(vars(value))
    return function
