"""This module sends work to this process, to several, or to a Dask cluster."""

import os
import re
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import CancelledError
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, TypeVar

import joblib
from joblib.externals.loky.process_executor import TerminatedWorkerError

from diverse_tf.errors import DiverseError, brief
from diverse_tf.models.registry import adapter_for

_Result = TypeVar("_Result")


class WorkerError(DiverseError):
    """A worker has died, or its work could not be sent to it or back."""


@dataclass(frozen=True)
class Workers:
    """Runs tasks in `jobs` processes or at a Dask `scheduler`. `forecast` describes both."""

    jobs: int | None = None
    scheduler: str | None = None

    def results(
        self, function: Callable[[Any], _Result], tasks: Iterable[Any]
    ) -> Generator[tuple[_Result, int], None, None]:
        """Yield the result of each task as soon as it is there, with the number of workers.

        The `function` must raise only `DiverseError`s, so any other error is one of transport.
        """
        try:
            if self.scheduler is None:
                yield from self._on_this_machine(function, tasks)
            else:
                yield from self._on_a_cluster(self.scheduler, function, tasks)
        except DiverseError:
            raise
        except Exception as error:
            raise WorkerError(
                f"The training, its rows or its model cannot be sent between processes "
                f"({_first_cause(error)}). Leave out jobs and scheduler."
            ) from error

    def _on_this_machine(
        self, function: Callable[[Any], _Result], tasks: Iterable[Any]
    ) -> Generator[tuple[_Result, int], None, None]:
        """Run the tasks by joblib, and yield each result with the number of workers."""
        worker_count = joblib.effective_n_jobs(self.jobs)
        parallel = joblib.Parallel(
            self.jobs, return_as="generator_unordered", batch_size=1, max_nbytes=None
        )
        try:
            for result in parallel(map(joblib.delayed(function), tasks)):
                yield result, worker_count
        except TerminatedWorkerError as error:
            codes = re.search(r"exit codes of the workers are \{(.+)\}", str(error))
            codes_text = f", with {codes[1]}" if codes else ""
            raise WorkerError(
                f"A worker process died during the training{codes_text}. Pass fewer jobs, each of "
                "which holds its own rows and model, or leave out jobs to train in this process."
            ) from error

    def _on_a_cluster(
        self, scheduler: str, function: Callable[[Any], _Result], tasks: Iterable[Any]
    ) -> Generator[tuple[_Result, int], None, None]:
        """Run the tasks on a Dask cluster, and yield each result with the number of workers.

        It uses Dask directly, as joblib waits for ever for a task that has killed its workers.
        """
        with dask_client(scheduler) as client:
            from distributed import KilledWorker, as_completed

            worker_count = max(sum(client.nthreads().values()), 1)
            # Each task carries the rows, so only a few wait at the scheduler.
            futures = (client.submit(partial(function, task), pure=False) for task in tasks)
            running = as_completed(
                islice(futures, 2 * max(self.jobs or 0, worker_count)), client.loop
            )
            for future in running:
                try:
                    result = future.result()
                except KilledWorker as error:
                    raise WorkerError(
                        "Each Dask worker that tried one of the trainings died. The last was "
                        f"{error.last_worker.address}, whose log has the cause."
                    ) from error
                except CancelledError as error:
                    raise WorkerError(
                        f"The Dask scheduler at {scheduler} gave up a training ({brief(error)})."
                    ) from error
                # Submit the next task in place of the finished one.
                running.update(islice(futures, 1))
                yield result, worker_count


def _first_cause(error: BaseException) -> str:
    """Return the error that began a chain of them. A worker's comes as the text of a traceback."""
    while error.__cause__ is not None:
        error = error.__cause__
    messages = re.findall(r"^[\w.]+(?:Error|Exception): (.+)", str(error), flags=re.MULTILINE)
    return messages[-1][:240].rstrip(".") if messages else brief(error)


@dataclass(frozen=True)
class Parcel:
    """Carries a fitted model back from a worker, pickled as its adapter says.

    Calling `opened` returns the model.
    """

    opened: Callable[[], Any]

    def __reduce__(self) -> tuple[Any, ...]:
        model = self.opened()
        return Parcel, (adapter_for(model).files.packed(model),)


def dask_client(scheduler: str) -> Any:
    """Connect to the Dask scheduler at this address, or refuse with the reason."""
    try:
        import distributed
    except ImportError as error:
        raise DiverseError(
            "A scheduler needs Dask. In the clone: pip install '.[dask]'."
        ) from error
    try:
        return distributed.Client(scheduler, set_as_default=False)
    except (OSError, ValueError) as error:
        raise DiverseError(f"No Dask scheduler at {scheduler} ({brief(error)}).") from error


def share_the_accelerator() -> None:
    """Have TensorFlow and JAX claim the accelerator's memory only as they need it.

    Left alone, the first worker on a card would claim nearly all of its memory.
    """
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
