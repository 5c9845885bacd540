"""Read and write a sweep's folder: its identity, each finished run's rows, and workers' inputs."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.data.annotations import Annotations
from diverse_tf.data.files.atomic import writing
from diverse_tf.data.files.storage import read_json, write_json
from diverse_tf.data.prepared import Data
from diverse_tf.data.splits import Split
from diverse_tf.errors import FileError
from diverse_tf.runs.claim import Claim
from diverse_tf.runs.folder import PROVENANCE, SUMMARY
from diverse_tf.tasks.task import METRICS

FORMAT = 1
TABLE = "sweep.csv"
MODEL = "inputs/model"  # and its adapter's suffix

IDENTITY = "sweep.json"
_ANNOTATIONS = "inputs/annotations.json"
_SETTINGS = (
    *("run", "method", "latent_dim", "sigma0", "z0", "lam", "seed", "search_epsilon", "epsilon"),
    "candidates",
)


class SweepClaim(Claim):
    """This claim reserves a folder for a sweep.

    Sweeps may share a folder and its finished runs, so each holds the lock only for a moment.
    """

    noun = "sweep"
    marker = IDENTITY
    seconds_to_wait = 10

    def own_files(self) -> list[str]:
        return [TABLE, "inputs", "rows"]

    def stored(self) -> Mapping[str, Any]:
        stored = read_identity(self.folder)
        return {"settings": stored, "sha256": {}, "fingerprint": stored["fingerprint"]}

    def is_complete(self) -> bool:
        return False  # a later call may add runs

    def mark(self) -> None:
        identity = {**self.provenance["settings"], "fingerprint": self.provenance["fingerprint"]}
        write_json(self.folder / IDENTITY, {"format": FORMAT, **identity})


def read_identity(folder: Path) -> dict[str, Any]:
    """Return the settings and the model fingerprint that identify the folder's sweep."""
    stored = read_json(folder / IDENTITY)
    if stored.get("format") != FORMAT:
        raise FileError(
            f"{folder / IDENTITY} is damaged, or from a later version. Upgrade diverse_tf."
        )
    return stored


def table_of(lines: list[dict[str, Any]], metrics: Sequence[str]) -> pd.DataFrame:
    """Return the sweep's table for these lines, with fixed columns and types."""
    figures = ["members", "rashomon_ratio", *metrics, *(f"val_{name}" for name in metrics)]
    float_columns = dict.fromkeys([*figures, "search_seconds"], float)
    table = pd.DataFrame(lines, columns=[*_SETTINGS, *float_columns, "error"]).astype(float_columns)
    return table.astype({"members": "Int64", "error": "string"})


def read_sweep(folder: Path) -> pd.DataFrame:
    """Return the table of every run that has finished in the folder, ordered by name."""
    read_identity(folder)
    names = sorted(path.stem for path in (folder / "rows").glob("[!.]*.json"))
    lines = [line for name in names for line in read_rows(folder, name) or ()]
    return table_of(lines, [name for name in METRICS if any(name in line for line in lines)])


def read_rows(folder: Path, run: str) -> list[dict[str, Any]] | None:
    """Return a run's lines of the sweep's table, or None if it has not finished."""
    path = folder / "rows" / f"{run}.json"
    return read_json(path)["rows"] if path.exists() else None


def write_rows(folder: Path, run: str, rows: list[dict[str, Any]]) -> None:
    """Store a run's lines of the sweep's table, which marks it as finished."""
    write_json(folder / "rows" / f"{run}.json", {"rows": rows})


def annotate(run: Path, annotations: Annotations) -> None:
    """Record the annotations' hash in a format 1 run that was stored without annotations.

    The first sweeps kept runs without their columns and divisor. Such a run loses its summary here,
    so that it is finished again with them when it is resumed.
    """
    if (run / PROVENANCE).exists():
        provenance = read_json(run / PROVENANCE)
        hashes = provenance.get("sha256", {})
        new_hash = annotations.sha256()
        # The stored hash is that of empty annotations, and the new one is not.
        if (
            provenance.get("format") == 1
            and hashes.get("annotations") == Annotations().sha256() != new_hash
        ):
            (run / SUMMARY).unlink(missing_ok=True)
            write_json(
                run / PROVENANCE, provenance | {"sha256": hashes | {"annotations": new_hash}}
            )


def write_data(folder: Path, data: Data) -> None:
    """Store the splits and annotations for the workers to read."""
    write_json(folder / _ANNOTATIONS, data.annotations.to_json())
    for name, split in data.splits.items():
        for old_file in (folder / "inputs" / name).glob("input_0???.npy"):  # as first numbered
            old_file.unlink()
        clusters = {} if split.clusters is None else {"clusters": split.clusters}
        for part, array in (split.arrays() | clusters).items():
            with writing(folder / "inputs" / name / f"{part}.npy") as path:
                np.save(path, array, allow_pickle=False)


def read_data(folder: Path) -> tuple[dict[str, Split], Annotations]:
    """Return the splits and annotations that `write_data` stored."""
    splits = {name: _read_split(folder, name) for name in ("train", "val", "test")}
    return splits, Annotations.from_json(read_json(folder / _ANNOTATIONS))


def _read_split(folder: Path, name: str) -> Split:
    """Return a memory-mapped split, so that the workers of one machine share it."""
    files = (folder / "inputs" / name).glob("*.npy")
    return Split.of_arrays({file.stem: np.load(file, mmap_mode="r") for file in files})
