"""Run some steps ahead in a copy of this process, where they do not wait for Python's lock.

Each of them writes its own folder, so nothing is sent back. When its turn comes in this process, it
finds that folder finished, as after an interruption. If the copy has failed, it simply runs here.
"""

import multiprocessing
import multiprocessing.connection
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from diverse_tf.errors import holding_warnings
from diverse_tf.models.threads import Threads, usable_cores
from diverse_tf.steps.progress import raise_if_stopped

_SECONDS_BETWEEN_LOOKS = 0.1


def can_fork(threads: Threads) -> bool:
    """Tell whether a fork pays, and is safe. Any other thread might hold a lock in it."""
    return (
        threads.gain_by_a_fork
        and sys.platform == "linux"
        and threading.active_count() == 1
        and not multiprocessing.current_process().daemon
        and usable_cores() > 1
    )


@contextmanager
def running_ahead(
    calls: Sequence[Callable[[], Any]], threads: Threads
) -> Iterator[Callable[[], None]]:
    """Start the calls in a fork, and yield a function that waits for them to end."""
    if not calls:
        yield lambda: None
        return

    def run_all() -> None:
        # A new thread has no pool of OpenMP's, whose workers the fork would lack.
        with suppress(BaseException), holding_warnings([]), threads.pool(1) as submit:
            for call in calls:
                submit(call).result()

    process = multiprocessing.get_context("fork").Process(target=run_all, daemon=True)
    process.start()
    try:
        yield lambda: _wait_for(process.sentinel)
    finally:
        process.terminate()
        process.join()


def _wait_for(sentinel: int) -> None:
    """Wait for a process to end. Unlike `join`, several threads may do so."""
    while not multiprocessing.connection.wait([sentinel], _SECONDS_BETWEEN_LOOKS):
        raise_if_stopped()
