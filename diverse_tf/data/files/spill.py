"""Members' probabilities that are too large to hold: on disk, and read a part at a time."""

import math
import mmap
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from diverse_tf.errors import DiverseError, FileError

IN_MEMORY_BYTES = 2**26
MAX_BYTES = 8 * 2**30
MAX_CLASSES = 100_000


def check_size(models: int, rows: int, classes: int, dtype: type = np.float32) -> None:
    if classes > MAX_CLASSES:
        raise DiverseError(f"{classes:,} classes are past the limit of {MAX_CLASSES:,}.")
    if (needed := np.dtype(dtype).itemsize * models * rows * classes) > MAX_BYTES:
        raise DiverseError(
            f"{models:,} candidates on {rows:,} rows and {classes:,} classes could need "
            f"{needed / 2**30:,.1f} GiB of probabilities; the limit is {MAX_BYTES // 2**30} GiB. "
            "Use fewer test rows or candidates."
        )


def stacked(parts: Iterable[np.ndarray], shape: tuple[int, ...], folder: Path | None) -> np.ndarray:
    """Runs of members as one float32 array. A large one is mapped from a nameless file."""
    if 4 * math.prod(shape) <= IN_MEMORY_BYTES:
        return np.concatenate([np.empty((0, *shape[1:]), np.float32), *parts])
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            # A full disk fails a write with an error, but a mapped page with a crash.
            for part in parts:
                file.write(np.ascontiguousarray(part, np.float32).data)
            file.flush()
            return np.memmap(file, np.float32, "r", shape=shape)
    except OSError as error:
        raise FileError(
            f"Cannot write {4 * math.prod(shape) / 2**30:.2f} GiB of probabilities to "
            f"{folder or tempfile.gettempdir()}: {error.strerror}. Free some space, and repeat."
        ) from error


def each(probs: np.ndarray, members: Iterable[int] | None = None) -> Iterator[np.ndarray]:
    """Member after member, (rows, classes)."""
    between = max(IN_MEMORY_BYTES // max(probs[:1].nbytes, 1), 1)
    for count, member in enumerate(range(len(probs)) if members is None else members, 1):
        yield probs[member]
        if not count % between:
            release(probs)


def slabs(probs: np.ndarray) -> Iterator[np.ndarray]:
    """All members on one run of rows after another, (members, some rows, classes)."""
    rows = max(IN_MEMORY_BYTES // max(probs[:, :1].nbytes, 1), 1)
    if rows >= probs.shape[1]:
        yield probs
        return
    for start in range(0, probs.shape[1], rows):
        yield np.array([member[start : start + rows].copy() for member in each(probs)])


def release(array: np.ndarray) -> None:
    """Give back the pages of a read-only mapped file, which would count as ours until needed."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    is_mapped = isinstance(array, np.memmap) and array.mode == "r"
    if is_mapped and isinstance(array.base, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        array.base.madvise(mmap.MADV_DONTNEED)
