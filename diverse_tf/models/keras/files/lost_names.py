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
    lambdas = (own for own in layers_in(model) if isinstance(own, keras.layers.Lambda))
    return next(filter(None, (_undefined(own.function) for own in lambdas)), None)


def explain_lost_name(path: Path, name: str) -> str:
    return (
        f"A Lambda layer in {path} uses the name {name!r}, and Keras saves its code without your "
        "imports and globals. Define or import it inside the function and save the model again; "
        "or, in Python, pass the model itself."
    )


def _undefined(function: Any) -> str | None:
    """A global name that it reads, and that it would not find."""
    if not inspect.isfunction(function):
        return None
    codes, known = [function.__code__], {*function.__globals__, *dir(builtins)}
    for code in codes:
        codes += filter(inspect.iscode, code.co_consts)
        for step in dis.get_instructions(code):
            if step.opname == "LOAD_GLOBAL" and step.argval not in known:
                return step.argval
    return None


def lost_while_loading(error: BaseException | None) -> str | None:
    """Keras calls one that names no output shape while it loads, and hides the cause."""
    if error is None:
        return None
    owners = (frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__))
    names = (_undefined(own.function) for own in owners if isinstance(own, keras.layers.Lambda))
    return next(filter(None, names), None) or lost_while_loading(error.__context__)
