"""Keep members' probabilities on disk when they are too large, and read them in parts."""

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
    """Refuse too many classes, or probabilities that could need more than `MAX_BYTES`."""
    if classes > MAX_CLASSES:
        raise DiverseError(f"{classes:,} classes are past the limit of {MAX_CLASSES:,}.")
    needed = np.dtype(dtype).itemsize * models * rows * classes
    if needed > MAX_BYTES:
        raise DiverseError(
            f"{models:,} candidates on {rows:,} rows and {classes:,} classes could need "
            f"{needed / 2**30:,.1f} GiB of probabilities; the limit is {MAX_BYTES // 2**30} GiB. "
            "Use fewer test rows or candidates."
        )


def stacked(parts: Iterable[np.ndarray], shape: tuple[int, ...], folder: Path | None) -> np.ndarray:
    """Join batches of members into one float32 array.

    A large one is memory-mapped from an unnamed temporary file in `folder`.
    """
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
    """Yield each member's (rows, classes) in turn, releasing mapped pages along the way."""
    release_interval = max(IN_MEMORY_BYTES // max(probs[:1].nbytes, 1), 1)
    for count, member in enumerate(range(len(probs)) if members is None else members, 1):
        yield probs[member]
        if not count % release_interval:
            release(probs)


def slabs(probs: np.ndarray) -> Iterator[np.ndarray]:
    """Yield all members on one block of rows at a time, as (members, block rows, classes)."""
    block_rows = max(IN_MEMORY_BYTES // max(probs[:, :1].nbytes, 1), 1)
    if block_rows >= probs.shape[1]:
        yield probs
        return
    for start in range(0, probs.shape[1], block_rows):
        yield np.array([member[start : start + block_rows].copy() for member in each(probs)])


def release(array: np.ndarray) -> None:
    """Release the pages of a read-only mapped file, which otherwise count as our memory use.

    The system would reclaim them only once it needs them.
    """
    while isinstance(array.base, np.ndarray):
        array = array.base
    is_mapped = isinstance(array, np.memmap) and array.mode == "r"
    if is_mapped and isinstance(array.base, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        array.base.madvise(mmap.MADV_DONTNEED)
