"""Run an estimator's refits side by side, in threads that each use one core.

A library's own threads wait for each other at every step. On a small table they gain little, and on
a busy machine a fit can take ten times as long. Whole fits never wait for each other.

The threads take turns for everything but the `fit` of a learner that is known to be safe. So a
pipeline's other steps and the user's own code never run at once, and may use a global seed.
"""

import ctypes
import os
import sys
import threading
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from functools import cache
from itertools import groupby, islice
from typing import Any, TypeVar

import joblib
import sklearn
from threadpoolctl import ThreadpoolController

from diverse_tf.data.splits import Split
from diverse_tf.models.estimators.wrappers import is_a, layers_of
from diverse_tf.models.retrainer import FIRST_CHECK
from diverse_tf.models.workers import Workers

_Result = TypeVar("_Result")

_MOST_THREADS = 8  # each holds its own copy of the rows
_MOST_CELLS = 2_000_000  # beyond that, a library's own threads pay
_LEAST_LINEAR_ROWS = 5000  # a smaller fit is mostly Python, which runs one thread at a time
# The other solvers of a logistic regression draw from a generator that all threads share.
_SAFE_SOLVERS = ("lbfgs", "newton-cg", "newton-cholesky")

# The lock that this thread holds while it is its turn, if it runs beside others.
_TURN: ContextVar["threading.Lock | None"] = ContextVar("turn", default=None)


@dataclass(frozen=True)
class SideBySide(Workers):
    """Runs the jobs of a `Refitting` in threads, unless the user has asked for processes."""

    def _on_this_machine(
        self, function: Callable[[Any], _Result], tasks: Iterable[Any]
    ) -> Generator[tuple[_Result, int], None, None]:
        if joblib.effective_n_jobs(self.jobs) > 1:
            yield from super()._on_this_machine(function, tasks)
            return
        thread_count = 1 if self.jobs == 1 else usable_cores()
        for needs_own_threads, jobs in groupby(tasks, _is_a_further_check):
            if needs_own_threads:
                yield from super()._on_this_machine(function, jobs)
                continue
            # No thread runs while the caller has a result, so that the limits hold only here.
            while batch := [*islice(jobs, thread_count)]:
                for result in _run_at_once(function, batch):
                    yield result, thread_count


def workers_for(model: Any, train: Split, asked: Workers) -> Workers:
    """Return the workers that were `asked` for, with threads if the model's refits gain by it."""
    *wrappers, last = layers_of(model)
    cells = len(train) * sum(array[:1].size for array in train.inputs)
    is_mostly_python = _is_safe_logistic(last) and len(train) < _LEAST_LINEAR_ROWS
    if (
        (_is_safe_lightgbm(last) or _is_safe_logistic(last))
        and all(is_a(wrapper, "Pipeline") for wrapper in wrappers)
        and cells <= _MOST_CELLS
        and not is_mostly_python
    ):
        return SideBySide(asked.jobs, asked.scheduler)
    return asked


@contextmanager
def beside_others(estimator: Any) -> Iterator[None]:
    """Let other refits run while this `estimator` is fitted, if that is safe.

    Outside the threads of `SideBySide`, it does nothing.
    """
    turn = _TURN.get()
    if turn is None or not (_is_safe_lightgbm(estimator) or _is_safe_logistic(estimator)):
        yield
        return
    turn.release()
    try:
        yield
    finally:
        turn.acquire()


def usable_cores() -> int:
    """Return how many threads to run. A pool of processes sets OMP_NUM_THREADS for its workers."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    most = int(limit) if limit.isdecimal() and int(limit) else _MOST_THREADS
    return min(joblib.cpu_count(), most, _MOST_THREADS)


def _is_a_further_check(job: Any) -> bool:
    """Return whether the job tests the recipe again, since a first refit was not the model.

    Rounding may follow the number of threads, so such a job is run as the model's own fit was.
    """
    return job.drawn is None and job.number > FIRST_CHECK


def _run_at_once(function: Callable[[Any], _Result], jobs: list[Any]) -> list[_Result]:
    """Return the function's result for each job, from a thread of its own."""
    turn = threading.Lock()
    config = sklearn.get_config()  # which each thread has for itself

    def run(job: Any) -> _Result:
        _TURN.set(turn)
        with turn, sklearn.config_context(**config):
            return function(job)

    # Threads that save and restore the warnings' filters at once may leave the wrong ones behind.
    with warnings.catch_warnings(), _one_blas_thread(), _one_lightgbm_thread():
        if len(jobs) == 1:
            return [copy_context().run(run, jobs[0])]
        with ThreadPoolExecutor(len(jobs)) as threads:
            futures = [threads.submit(copy_context().run, run, job) for job in jobs]
            return [future.result() for future in futures]


def _one_blas_thread() -> Any:
    return _thread_pools().limit(limits=1, user_api="blas")


@contextmanager
def _one_lightgbm_thread() -> Iterator[None]:
    """Limit LightGBM to one thread, if it has been imported.

    Its number of threads is global, and must not rise during a fit. A cap holds whatever `n_jobs`
    any model has, but only LightGBM's C interface offers that.
    """
    if (library := _lightgbm_library()) is None:
        yield
        return
    before = ctypes.c_int()
    library.LGBM_GetMaxThreads(ctypes.byref(before))
    library.LGBM_SetMaxThreads(1)
    try:
        yield
    finally:
        library.LGBM_SetMaxThreads(before)


def _lightgbm_library() -> Any:
    """Return LightGBM's C library, if it is loaded and its threads can be capped."""
    library = getattr(sys.modules.get("lightgbm.basic"), "_LIB", None)
    return library if hasattr(library, "LGBM_SetMaxThreads") else None


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def _is_safe_lightgbm(model: Any) -> bool:
    """Return whether this is an estimator of LightGBM's that runs only its own code, on the CPU."""
    if type(model).__module__ != "lightgbm.sklearn" or _lightgbm_library() is None:
        return False
    settings = model.get_params()
    devices = {settings.get(name, "cpu") for name in ("device", "device_type")}
    return devices == {"cpu"} and not any(map(callable, settings.values()))


def _is_safe_logistic(model: Any) -> bool:
    is_logistic = type(model).__name__ == "LogisticRegression"
    is_scikit_learns = type(model).__module__.startswith("sklearn.")
    return is_logistic and is_scikit_learns and model.solver in _SAFE_SOLVERS
