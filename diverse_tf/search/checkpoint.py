"""A search's progress, kept on disk so that a killed run resumes to the same result."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from diverse_tf.film.network import FilmNetwork
from diverse_tf.runs import folder as runs

Columns = dict[str, np.ndarray]

_SECONDS_BETWEEN_WRITES = 1.0


@dataclass(frozen=True)
class Checkpoint:
    """The choices that a resumed run must repeat, and the candidates evaluated so far."""

    compiler: str
    sigma0: float | str
    seconds: float = 0.0
    columns: dict[str, np.ndarray] = field(default_factory=dict)

    def modulations(self, network: FilmNetwork, candidates: np.ndarray) -> np.ndarray:
        if "modulation" in self.columns:
            return self.columns["modulation"][candidates]
        return network.modulations(self.columns["z"][candidates])


def stored_generation(done: Mapping[str, np.ndarray], generation: int) -> Columns:
    """Its columns in an interrupted run; empty if the run did not get that far."""
    if not done or generation > done["generation"][-1]:
        return {}
    chosen = done["generation"] == generation
    return {name: column[chosen] for name, column in done.items()}


def read_checkpoint(folder: Path | None) -> Checkpoint | None:
    arrays = runs.read_checkpoint(folder) if folder else {}
    if not arrays:
        return None
    choices = {name: arrays.pop(name).item() for name in ("compiler", "sigma0", "seconds")}
    return Checkpoint(**choices, columns=arrays)


def collect(
    generations: Iterable[dict[str, np.ndarray]], start: Checkpoint, folder: Path | None
) -> Checkpoint:
    """Run the search to its end, saving it now and then. It replays `start`'s candidates first."""
    began = last_write = time.perf_counter()
    parts: list[dict[str, np.ndarray]] = []
    saved = len(start.columns.get("generation", ()))

    def snapshot() -> Checkpoint:
        columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        seconds = start.seconds + time.perf_counter() - began
        return Checkpoint(start.compiler, start.sigma0, seconds, columns)

    def save() -> None:
        if folder and sum(len(part["generation"]) for part in parts) > saved:
            now = snapshot()
            choices = {"compiler": now.compiler, "sigma0": now.sigma0, "seconds": now.seconds}
            runs.write_checkpoint(folder, choices | now.columns)

    try:
        for part in generations:
            parts.append(part)
            if len(parts) == 1 or time.perf_counter() - last_write >= _SECONDS_BETWEEN_WRITES:
                save()
                last_write = time.perf_counter()
    finally:
        save()
    return snapshot()
