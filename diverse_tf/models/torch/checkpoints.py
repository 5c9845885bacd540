"""Passes in which `torch.utils.checkpoint` only calls its function.

A checkpoint changes no output. It runs its layers again in the backward pass, where our hooks no
longer know their member, and its reentrant form gives no gradient to what a hook brings in.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from torch.utils import checkpoint


class _PlainCall:
    @staticmethod
    def apply(function: Callable[..., Any], _keeps_rng_state: bool, *args: Any) -> Any:
        return function(*args)


# PyTorch has no switch, and user code holds `checkpoint` itself, so we replace what that looks up:
# the reentrant form, and the hooks by which the other form drops its activations.
_PLAIN = {"CheckpointFunction": _PlainCall, "_checkpoint_hook": nullcontext}
_lock = threading.Lock()
_replaced: list[dict[str, Any]] = []


@contextmanager
def without_checkpoints() -> Iterator[None]:
    """Switch checkpoints off, until the last thread that asked for that has left its block."""
    names = vars(checkpoint)
    with _lock:
        _replaced.append({name: names[name] for name in _PLAIN if name in names})
        names.update(_PLAIN)
    try:
        yield
    finally:
        with _lock:
            names.update(_replaced.pop())
