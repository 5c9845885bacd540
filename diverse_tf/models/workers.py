"""Where work is sent: this process, several, or a Dask cluster."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import joblib

from diverse_tf.errors import DiverseError, brief
from diverse_tf.models.registry import adapter_for


@dataclass(frozen=True)
class Workers:
    """`forecast` describes these."""

    jobs: int | None = None
    scheduler: str | None = None

    @contextmanager
    def ready(self) -> Iterator[tuple[joblib.Parallel, int]]:
        """What gives each result as soon as that is there, and how many workers it has."""
        asked = {"return_as": "generator_unordered", "batch_size": 1, "max_nbytes": None}
        if self.scheduler is None:
            yield joblib.Parallel(self.jobs, **asked), joblib.effective_n_jobs(self.jobs)
            return
        with dask_client(self.scheduler) as client:
            with joblib.parallel_config("dask", client=client):
                parallel = joblib.Parallel(self.jobs or -1, **asked)
            yield parallel, max(sum(client.nthreads().values()), 1)


@dataclass(frozen=True)
class Parcel:
    """A fitted model on its way back from a worker."""

    opened: Callable[[], Any]

    def __reduce__(self) -> tuple[Any, ...]:
        return Parcel, (adapter_for(plain := self.opened()).packed(plain),)


def dask_client(scheduler: str) -> Any:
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
    """Left alone, the first worker on a card would claim nearly all of its memory."""
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
