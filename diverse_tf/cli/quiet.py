"""Starting Keras without TensorFlow's notices, for programs that own their terminal."""

import importlib
import logging
import os
from pathlib import Path

_STDERR = 2


def quieten_tensorflow() -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    logging.getLogger("tensorflow").setLevel(logging.ERROR)


def start_keras() -> None:
    """Some notices come from C++ before any log level applies, so the import itself is muted."""
    quieten_tensorflow()
    terminal = os.dup(_STDERR)
    try:
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), _STDERR)
            importlib.import_module("keras")
    finally:
        os.dup2(terminal, _STDERR)
        os.close(terminal)
