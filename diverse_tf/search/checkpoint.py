"""Keep a search's progress on disk, so that a killed run resumes to the same result."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from diverse_tf.data.files.storage import read_arrays, write_arrays
from diverse_tf.models.rows import Columns

CHECKPOINT = "checkpoint.npz"
_SECONDS_BETWEEN_WRITES = 1.0


@dataclass(frozen=True)
class Checkpoint:
    """Hold the choices that a resumed run must repeat, and the candidates evaluated so far."""

    compiler: str
    seconds: float = 0.0
    choices: dict[str, Any] = field(default_factory=dict)
    columns: Columns = field(default_factory=dict)

    @classmethod
    def read(cls, folder: Path | None) -> "Checkpoint | None":
        """Return the checkpoint in `folder`, or None if there is none."""
        if not (folder and (folder / CHECKPOINT).exists()):
            return None
        arrays = read_arrays(folder / CHECKPOINT, "Delete it to start the search again.")
        # `write` stores the header and the choices as scalars. The other arrays are the columns.
        choices = {name: arrays.pop(name).item() for name in list(arrays) if not arrays[name].ndim}
        return cls(choices.pop("compiler"), choices.pop("seconds"), choices, arrays)

    def write(self, folder: Path) -> None:
        """Write the checkpoint into `folder`."""
        header = {"compiler": self.compiler, "seconds": self.seconds}
        write_arrays(folder / CHECKPOINT, header | self.choices | self.columns)


def collect(generations: Iterable[Columns], start: Checkpoint, folder: Path | None) -> Checkpoint:
    """Run the search to its end, and return the checkpoint of all its `generations`.

    It is saved in `folder` now and then, and also if the search fails. A resumed search replays the
    candidates of `start` first, so nothing is written until it has got past those.
    """
    began = last_write = time.perf_counter()
    finished: list[Columns] = []
    saved_candidates = len(start.columns.get("generation", ()))

    def snapshot() -> Checkpoint:
        columns = {
            name: np.concatenate([generation[name] for generation in finished])
            for name in finished[0]
        }
        return replace(start, seconds=start.seconds + time.perf_counter() - began, columns=columns)

    def save() -> None:
        if (
            folder
            and sum(len(generation["generation"]) for generation in finished) > saved_candidates
        ):
            snapshot().write(folder)

    try:
        for generation in generations:
            finished.append(generation)
            if len(finished) == 1 or time.perf_counter() - last_write >= _SECONDS_BETWEEN_WRITES:
                save()
                last_write = time.perf_counter()
    finally:
        save()
    return snapshot()
