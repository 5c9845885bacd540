"""An `ArrayBackend` says in which arrays a gradient step is written, and how it is run."""

from collections.abc import Callable
from typing import Any, NamedTuple

from threadpoolctl import ThreadpoolController

from diverse_tf.tasks import numpy_ops

Function = Callable[..., Any]


class ArrayBackend(NamedTuple):
    """Holds what a search needs to run its gradient steps in a library's own arrays.

    Attributes:
        ops: the library's array functions, with the interface of `numpy_ops`.
        compiled: maps a function that is written in `ops` to the fastest form of it.
    """

    ops: Any
    compiled: Callable[[Function], Function]


def _unchanged(function: Function) -> Function:
    return function


def _on_one_blas_thread(function: Function) -> Function:
    return ThreadpoolController().wrap(limits=1, user_api="blas")(function)


NUMPY = ArrayBackend(numpy_ops, _unchanged)
NUMPY_ON_ONE_THREAD = ArrayBackend(numpy_ops, _on_one_blas_thread)
