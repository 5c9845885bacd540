"""Compute a value once for each run, where many parts of a page ask for it."""

from collections.abc import Callable
from functools import wraps
from typing import TypeVar
from weakref import WeakKeyDictionary

from diverse_tf.runs.run import Run

Value = TypeVar("Value")


def once_per_run(function: Callable[[Run], Value]) -> Callable[[Run], Value]:
    """Keep a function's value for as long as its run lives.

    The value must not refer to the run, and callers must not change it.
    """
    values: WeakKeyDictionary[Run, Value] = WeakKeyDictionary()

    @wraps(function)
    def remembered(run: Run) -> Value:
        if run not in values:
            values[run] = function(run)
        return values[run]

    return remembered
