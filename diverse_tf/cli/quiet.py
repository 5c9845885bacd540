"""Start quickly and without TensorFlow's notices, for programs that own their process."""

import atexit
import gc
import importlib
import logging
import os
import sys
from pathlib import Path

_STDERR = 2
_OBJECTS_BETWEEN_COLLECTIONS = 50_000  # tracing a graph makes many that stay, too


def quieten_tensorflow() -> None:
    """Limit TensorFlow's logging to errors, without importing it."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    logging.getLogger("tensorflow").setLevel(logging.ERROR)


def keep_operations_whole() -> None:
    """Have TensorFlow run each operation on one core, unless it has started or was told otherwise.

    Sharing out a small network's operations costs more than it gains, while other steps run too.
    """
    if "tensorflow" not in sys.modules:
        os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")


def collect_less_garbage() -> None:
    """Have Python look for garbage less often, and not at all as the program ends.

    Imports make a million objects that stay, and each full collection visits them all.
    """
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.unregister(gc.freeze)
    atexit.register(gc.freeze)


def start_keras() -> None:
    """Import Keras with standard error muted, since C++ prints before any log level applies."""
    quieten_tensorflow()
    if "keras" in sys.modules:
        return
    saved_stderr = os.dup(_STDERR)
    gc.disable()  # the import makes a million objects that stay, and each collection visits them
    try:
        with Path(os.devnull).open("w") as devnull:
            os.dup2(devnull.fileno(), _STDERR)
            importlib.import_module("keras")
    finally:
        gc.freeze()
        collect_less_garbage()
        gc.enable()
        os.dup2(saved_stderr, _STDERR)
        os.close(saved_stderr)
