"""This module draws progress bars on standard error. Lower layers get only a callback."""

import itertools
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tqdm import tqdm

from diverse_tf.models.rows import Advance

_WORTH_TELLING = 10  # seconds
_TIMED_REFITS = 4

# For a step that runs in a thread: it is set once the verb has failed or was interrupted.
STOP: ContextVar[threading.Event | None] = ContextVar("stop", default=None)


class Stopped(BaseException):
    """Ends a step in a thread, as a `KeyboardInterrupt` ends one in the main thread."""


def raise_if_stopped() -> None:
    """Raise `Stopped` if this thread's step is to stop."""
    if (stop := STOP.get()) and stop.is_set():
        raise Stopped


@contextmanager
def progress_bar(
    label: str, total: int | None, shown: bool | None, unit: str = "models"
) -> Iterator[Advance]:
    """Yield a function that advances a new bar. `shown=None` draws it only on a terminal.

    That function raises `Stopped` if the step is to stop.
    """
    hidden = None if shown is None else not shown
    with tqdm(desc=label, total=total, unit=f" {unit}", disable=hidden, leave=False) as bar:

        def advance(count: int) -> None:
            raise_if_stopped()
            bar.update(count)

        yield advance


def tell(text: str, shown: bool | None) -> None:
    """Print a line unless `shown` is False. Unlike a bar, it helps in a log or a notebook too."""
    if shown is not False:
        tqdm.write(text, sys.stderr)


def pace_keeper(report: Callable[[float], None]) -> Callable[[], None]:
    """Return a function to call after each refit, which will `report` a refit's seconds once.

    It waits for a few refits, since they may run side by side, unless they are slow.
    """
    began = time.perf_counter()
    counts = itertools.count(1)
    has_reported = False

    def after_a_refit() -> None:
        nonlocal has_reported
        count = next(counts)
        seconds = time.perf_counter() - began
        if not has_reported and (count >= _TIMED_REFITS or seconds >= _WORTH_TELLING):
            has_reported = True
            report(seconds / count)

    return after_a_refit


def tell_refit_time(refit_seconds: float, count: int, option: str, shown: bool | None) -> None:
    """Say how long `count` refits should take, unless that is no time to wait.

    `option` is the one that sets their number.
    """
    if (seconds := refit_seconds * count) >= _WORTH_TELLING:
        tell(
            f"A refit takes {refit_seconds:.1f} s, so expect about {in_words(seconds)} for "
            f"{count:,}. --{option} ({option}=) sets their number.",
            shown,
        )


def in_words(seconds: float) -> str:
    """Return a rough time, in seconds or in minutes."""
    if seconds < 150:
        return f"{5 * max(round(seconds / 5), 1)} seconds"
    return f"{seconds / 60:,.0f} minutes"
