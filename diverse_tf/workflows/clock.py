"""When a call began, for `summary["seconds"]`."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_of_the_command: ContextVar[float | None] = ContextVar("began", default=None)


@contextmanager
def command() -> Iterator[None]:
    """A command imports Keras and reads its files before it calls a verb. That counts too."""
    token = _of_the_command.set(time.perf_counter())
    try:
        yield
    finally:
        _of_the_command.reset(token)


def start() -> float:
    """Now, or for a command's first verb the command's start."""
    began = _of_the_command.get()
    _of_the_command.set(None)
    return time.perf_counter() if began is None else began
