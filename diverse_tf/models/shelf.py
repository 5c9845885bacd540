"""Keep large fitted models out of memory, in a temporary file that has no name."""

import os
import pickle
import tempfile
import threading
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

from diverse_tf.errors import FileError


class Shelf:
    """Holds models that were fitted in this process. Nothing else can open or change its file."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it lasts as long as the shelf)
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def put(self, model: Any) -> Callable[[], Any]:
        """Write a model to the file, and return a function that reads a copy of it back."""
        with self._lock:
            start = self._file.seek(0, os.SEEK_END)
            try:
                pickle.dump(model, self._file, pickle.HIGHEST_PROTOCOL)
                self._file.flush()
            except OSError as error:
                raise FileError(
                    f"Cannot keep a refit in {tempfile.gettempdir()}: {error.strerror}. Set TMPDIR "
                    "to a folder with more room."
                ) from error
        return partial(self._read, start)

    def _read(self, start: int) -> Any:
        with self._lock:
            self._file.seek(start)
            return pickle.load(self._file)
