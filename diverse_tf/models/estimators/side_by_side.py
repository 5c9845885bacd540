"""Run an estimator's refits side by side, in threads that each use one core.

Unless the whole model is known to be safe, the threads take turns for everything but the `fit` of
its last step. So the user's own code never runs twice at once, and may use a global seed.
"""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import groupby, islice
from typing import Any, TypeVar

import joblib

from diverse_tf.data.splits import Split
from diverse_tf.models.estimators.threads import (
    EstimatorThreads,
    is_safe_learner,
    is_safe_logistic,
    is_wholly_safe,
)
from diverse_tf.models.estimators.wrappers import is_a, layers_of
from diverse_tf.models.refitting import Job
from diverse_tf.models.retrainer import FIRST_CHECK
from diverse_tf.models.threads import is_small, usable_cores
from diverse_tf.models.workers import Workers

_Result = TypeVar("_Result")

_LEAST_LINEAR_ROWS = 5000  # a smaller fit is mostly Python, which runs one thread at a time

# The lock that this thread holds while it is its turn, if it takes turns with others.
_TURN: ContextVar["threading.Lock | None"] = ContextVar("turn", default=None)


@dataclass(frozen=True)
class SideBySide(Workers):
    """Runs the jobs of a `Refitting` in threads, unless the user has asked for processes.

    Only if the model `is_safe` as a whole do our own recipes for it run without taking turns.
    """

    is_safe: bool = False

    def _on_this_machine(
        self, function: Callable[[Any], _Result], tasks: Iterable[Any]
    ) -> Generator[tuple[_Result, int], None, None]:
        if joblib.effective_n_jobs(self.jobs) > 1:
            yield from super()._on_this_machine(function, tasks)
            return
        for needs_own_threads, jobs in groupby(tasks, _is_a_further_check):
            if needs_own_threads:
                yield from super()._on_this_machine(function, jobs)
            elif self.jobs == 1:
                with EstimatorThreads().one_core_each():
                    yield from ((function(job), 1) for job in jobs)
            else:
                yield from self._in_threads(function, jobs)

    def _in_threads(
        self, function: Callable[[Any], _Result], jobs: Iterator[Job]
    ) -> Generator[tuple[_Result, int], None, None]:
        """Yield the results in order. The next jobs run while the caller works on each."""
        count = usable_cores()
        turn = threading.Lock()

        def turn_for(job: Job) -> "threading.Lock | None":
            return None if self.is_safe and not job.is_users else turn

        def run(job: Job) -> _Result:
            _TURN.set(turn_for(job))
            with turn_for(job) or nullcontext():
                return function(job)

        with EstimatorThreads().pool(count) as submit:
            running = deque((job, submit(run, job)) for job in islice(jobs, count))
            while running:
                job, future = running.popleft()
                result = future.result()
                running.extend((job, submit(run, job)) for job in islice(jobs, 1))
                with turn_for(job) or nullcontext():
                    yield result, count


def workers_for(model: Any, train: Split, asked: Workers) -> Workers:
    """Return the workers that were `asked` for, with threads if the model's refits gain by it."""
    *wrappers, last = layers_of(model)
    is_mostly_python = is_safe_logistic(last) and len(train) < _LEAST_LINEAR_ROWS
    if (
        is_safe_learner(last)
        and all(is_a(wrapper, "Pipeline") for wrapper in wrappers)
        and is_small(train)
        and not is_mostly_python
    ):
        return SideBySide(asked.jobs, asked.scheduler, is_wholly_safe(model))
    return asked


@contextmanager
def beside_others(estimator: Any) -> Iterator[None]:
    """Let other refits run while this `estimator` is fitted, if that is safe.

    Outside the threads of `SideBySide`, it does nothing.
    """
    turn = _TURN.get()
    if turn is None or not is_safe_learner(estimator):
        yield
        return
    turn.release()
    try:
        yield
    finally:
        turn.acquire()


def _is_a_further_check(job: Job) -> bool:
    """Tell whether the job tests the recipe again, since a first refit was not the model.

    Rounding may follow the number of threads, so such a job is run as the model's own fit was.
    """
    return job.is_a_check and job.number > FIRST_CHECK
