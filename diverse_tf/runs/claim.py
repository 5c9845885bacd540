"""Which run a folder holds, and holding it while a run is written."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from diverse_tf.errors import FileError, listing
from diverse_tf.runs.folder import PROVENANCE, SUMMARY, own_files, read_provenance, write_provenance


def is_finished(
    folder: Path, provenance: Mapping[str, Any], defaults: Mapping[str, Any] = {}
) -> bool:
    """Whether this very run is complete in `folder`. A folder in other use is refused.

    A setting that the stored run lacks did not exist then, and counts as it is in `defaults`.
    """
    if folder.exists() and not folder.is_dir():
        raise FileError(f"{folder} is a file. A run needs a folder.")
    if not (folder / PROVENANCE).exists():
        if clashing := own_files(folder):
            raise FileError(
                f"{folder} already holds {listing(clashing)}, which the run would overwrite. "
                "Choose another folder."
            )
        return False
    stored, _ = read_provenance(folder)
    stored["settings"] = {**defaults, **stored["settings"]}
    differing = [
        name
        for section in ("settings", "sha256")
        for name, value in provenance[section].items()
        if stored[section].get(name) != value
    ]
    if differing or not same_outputs(stored.get("fingerprint"), provenance.get("fingerprint")):
        raise FileError(
            f"{folder} holds another run, which differs in {listing(differing or ['model'])}. "
            "Choose another folder, or delete that one."
        )
    return (folder / SUMMARY).exists()


@contextmanager
def claiming(
    folder: Path, provenance: Mapping[str, Any], defaults: Mapping[str, Any] = {}
) -> Iterator[bool]:
    """Hold `folder` for this run, and yield whether the run is already finished there."""
    if is_finished(folder, provenance, defaults):
        yield True
        return
    lock = filelock.FileLock(folder / ".lock", timeout=0)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout as error:
        raise FileError(f"Another audit is writing to {folder} right now.") from error
    except OSError as error:
        raise FileError(f"Cannot write to {folder}: {error.strerror}.") from error
    try:
        finished = is_finished(folder, provenance, defaults)  # again: a rival may have just left
        # An interrupted run keeps its record until the end: it may need the versions named there.
        if not (folder / PROVENANCE).exists():
            write_provenance(folder, provenance)
        yield finished
    finally:
        lock.release()


def same_outputs(first: Mapping[str, Any] | None, second: Mapping[str, Any] | None) -> bool:
    """Whether two fingerprints agree, up to the rounding of another machine."""
    if first is None or second is None:
        return first is second
    a, b = np.array(first["logits"]), np.array(second["logits"])
    allowed = 10 * first["tolerance"] * max(1.0, np.abs(a).max())
    return a.shape == b.shape and np.allclose(a, b, rtol=0, atol=allowed)
