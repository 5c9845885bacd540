"""Run passes in which `torch.utils.checkpoint` only calls its function.

A checkpoint changes no output. It runs its layers again in the backward pass, where our hooks no
longer know their member, and its reentrant form gives no gradient to what a hook brings in.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from torch.utils import checkpoint


class _DirectCall:
    """Replaces `CheckpointFunction` with a direct call of the function."""

    @staticmethod
    def apply(function: Callable[..., Any], _keeps_rng_state: bool, *args: Any) -> Any:
        return function(*args)


# PyTorch has no switch, and user code holds `checkpoint` itself, so we replace what that looks up:
# the reentrant form, and the hooks by which the other form drops its activations.
_REPLACEMENTS = {"CheckpointFunction": _DirectCall, "_checkpoint_hook": nullcontext}
_lock = threading.Lock()
_originals: list[dict[str, Any]] = []


@contextmanager
def without_checkpoints() -> Iterator[None]:
    """Switch checkpoints off, until the last thread that asked for that has left its block."""
    namespace = vars(checkpoint)
    with _lock:
        _originals.append({name: namespace[name] for name in _REPLACEMENTS if name in namespace})
        namespace.update(_REPLACEMENTS)
    try:
        yield
    finally:
        with _lock:
            namespace.update(_originals.pop())
