"""Starting Keras without TensorFlow's notices, for programs that own their terminal."""

import gc
import importlib
import logging
import os
import sys
from pathlib import Path

_STDERR = 2
_OBJECTS_BETWEEN_COLLECTIONS = 50_000  # tracing a graph makes many that stay, too


def quieten_tensorflow() -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    logging.getLogger("tensorflow").setLevel(logging.ERROR)


def start_keras() -> None:
    """Some notices come from C++ before any log level applies, so the import itself is muted."""
    quieten_tensorflow()
    if "keras" in sys.modules:
        return
    terminal = os.dup(_STDERR)
    gc.disable()  # the import makes a million objects that stay, and each collection visits them
    try:
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), _STDERR)
            importlib.import_module("keras")
    finally:
        gc.freeze()
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        gc.enable()
        os.dup2(terminal, _STDERR)
        os.close(terminal)
