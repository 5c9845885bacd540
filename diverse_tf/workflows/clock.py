"""This module records when a call began, for `summary["seconds"]`."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_command_start: ContextVar[float | None] = ContextVar("began", default=None)


@contextmanager
def command() -> Iterator[None]:
    """Start the clock when a command starts.

    A command imports Keras and reads its files before it calls a verb, and that time counts too.
    """
    token = _command_start.set(time.perf_counter())
    try:
        yield
    finally:
        _command_start.reset(token)


def start() -> float:
    """Return the current time, or for a command's first verb the time when the command began."""
    began = _command_start.get()
    _command_start.set(None)
    return time.perf_counter() if began is None else began
