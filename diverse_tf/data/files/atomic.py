"""Write files so that they appear whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from diverse_tf.errors import FileError


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which becomes `path` if the block succeeds."""
    # The suffix stays, since Keras, NumPy and matplotlib choose their format by it.
    partial = path.with_name(f".partial-{path.name}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            with partial.open("rb+") as written:
                os.fsync(written.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise FileError(f"Cannot write {path}: {error.strerror or error}.") from error
