"""Run whole jobs side by side, in threads that each use one core.

A library's own threads wait for each other at every step. On a small table they gain little, and on
a busy machine a fit can take ten times as long. Whole jobs never wait for each other.
"""

import os
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from typing import Any, ClassVar, Protocol, TypeVar, runtime_checkable

import joblib
from threadpoolctl import threadpool_limits

from diverse_tf.data.splits import Split

_Result = TypeVar("_Result")

_MOST_THREADS = 8  # each holds its own copy of the rows
_MOST_CELLS = 2_000_000  # beyond that, a library's own threads pay
# Warnings that the adapters filter, and one that scikit-learn gives when it finds no filter at all.
_SILENCED = ("X does not have valid feature names", "eval_set", "parallel.delayed` should be used")


class Threads:
    """Sets up the threads for one kind of model. A subclass adds its own library's settings.

    Attributes:
        gain_by_a_fork: whether its work is mostly Python, in which threads take turns, and its
            libraries survive a fork.
    """

    _lock = threading.Lock()
    _open_blocks = 0
    _limits = ExitStack()
    _limited: ClassVar[set[type]] = set()  # the subclasses whose library is limited

    def __init__(self, gain_by_a_fork: bool = False) -> None:
        self.gain_by_a_fork = gain_by_a_fork

    @contextmanager
    def pool(self, count: int) -> Iterator[Callable[..., Future[Any]]]:
        """Yield a function like an executor's `submit`. Jobs get the settings of its caller.

        On leaving, it waits for the jobs that have begun, and drops the others.
        """

        def submit(function: Callable[..., Any], *arguments: Any) -> Future[Any]:
            return executor.submit(
                copy_context().run, self._carrying_settings(function), *arguments
            )

        with self.one_core_each():
            executor = ThreadPoolExecutor(count)
            try:
                yield submit
            finally:
                executor.shutdown(cancel_futures=True)

    @contextmanager
    def one_core_each(self) -> Iterator[None]:
        """Hold the limits that are global, until the last such block in any thread has ended."""
        with Threads._lock:
            if not Threads._open_blocks:
                Threads._limits.enter_context(_deferring_warnings())
                Threads._limits.enter_context(threadpool_limits(1, "blas"))
            Threads._open_blocks += 1
            if type(self) not in Threads._limited:
                Threads._limited.add(type(self))
                self._limit_library(Threads._limits)
        try:
            yield
        finally:
            with Threads._lock:
                Threads._open_blocks -= 1
                if not Threads._open_blocks:
                    Threads._limited.clear()
                    Threads._limits.close()

    def _limit_library(self, limits: ExitStack) -> None:
        """Set the library's global limits, and leave it to `limits` to undo them."""

    def _carrying_settings(self, function: Callable[..., _Result]) -> Callable[..., _Result]:
        """Return the function, wrapped to run elsewhere with what each thread sets for itself."""
        return function


@runtime_checkable
class RunsInThreads(Protocol):
    """Is an adapter whose model may be safe to call, and to refit, in several threads at once."""

    def threads(self) -> Threads | None:
        """Return the set-up for that, or None unless it is known to be safe."""


def usable_cores() -> int:
    """Return how many threads to run. A pool of processes sets OMP_NUM_THREADS for its workers."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    most = int(limit) if limit.isdecimal() and int(limit) else _MOST_THREADS
    return min(joblib.cpu_count(), most, _MOST_THREADS)


def is_small(train: Split) -> bool:
    """Tell whether jobs on these rows are quicker side by side than with a library's threads."""
    return len(train) * sum(array[:1].size for array in train.inputs) <= _MOST_CELLS


@contextmanager
def _deferring_warnings() -> Iterator[None]:
    """Collect the libraries' warnings, and issue each once at the end, under the user's filters.

    Python's filters are global. Threads that save and restore them at once leave any in place.
    """
    with warnings.catch_warnings(record=True, action="always") as caught:
        yield
    for message, each in {str(each.message): each for each in caught}.items():
        if not any(text in message for text in _SILENCED):
            warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)
