"""A saved Lambda layer keeps its code, but not the global names that the code reads."""

import builtins
import dis
import inspect
import traceback
from pathlib import Path
from typing import Any

import keras

from diverse_tf.data.internals import layers_in


def lost_in(model: keras.Model) -> str | None:
    """Return a global name that one of the model's Lambda layers reads but lacks, or None."""
    lambdas = (layer for layer in layers_in(model) if isinstance(layer, keras.layers.Lambda))
    return next(filter(None, (_undefined(layer.function) for layer in lambdas)), None)


def explain_lost_name(path: Path, name: str) -> str:
    """Return the error message for a Lambda layer that has lost the global `name`."""
    return (
        f"A Lambda layer in {path} uses the name {name!r}, and Keras saves its code without your "
        "imports and globals. Define or import it inside the function and save the model again; "
        "or, in Python, pass the model itself."
    )


def _undefined(function: Any) -> str | None:
    """Return a global name that the function reads and would not find, or None."""
    if not inspect.isfunction(function):
        return None
    codes = [function.__code__]
    defined = {*function.__globals__, *dir(builtins)}
    for code in codes:
        # Nested functions join the list, so the loop reaches them too.
        codes += filter(inspect.iscode, code.co_consts)
        for instruction in dis.get_instructions(code):
            if instruction.opname == "LOAD_GLOBAL" and instruction.argval not in defined:
                return instruction.argval
    return None


def lost_while_loading(error: BaseException | None) -> str | None:
    """Return the global name that a Lambda layer lacked when loading failed, or None.

    While it loads, Keras calls a Lambda that names no output shape, and hides why that call fails.
    """
    if error is None:
        return None
    owners = (frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__))
    names = (
        _undefined(owner.function) for owner in owners if isinstance(owner, keras.layers.Lambda)
    )
    return next(filter(None, names), None) or lost_while_loading(error.__context__)
