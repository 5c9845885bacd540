"""The folder of a sweep: what it belongs to, each finished run's rows, and inputs for workers."""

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
    """Sweeps may share a folder, and its finished runs, so each holds it only for a moment."""

    noun, marker, seconds_to_wait = "sweep", IDENTITY, 10

    def own_files(self) -> list[str]:
        return [TABLE, "inputs", "rows"]

    def stored(self) -> Mapping[str, Any]:
        stored = read_identity(self.folder)
        return {"settings": stored, "sha256": {}, "fingerprint": stored["fingerprint"]}

    def is_complete(self) -> bool:
        return False  # a later call may add runs

    def mark(self) -> None:
        own = {**self.provenance["settings"], "fingerprint": self.provenance["fingerprint"]}
        write_json(self.folder / IDENTITY, {"format": FORMAT, **own})


def read_identity(folder: Path) -> dict[str, Any]:
    if (stored := read_json(folder / IDENTITY)).get("format") != FORMAT:
        raise FileError(
            f"{folder / IDENTITY} is damaged, or from a later version. Upgrade diverse_tf."
        )
    return stored


def table_of(lines: list[dict[str, Any]], metrics: Sequence[str]) -> pd.DataFrame:
    figures = ["members", "rashomon_ratio", *metrics, *(f"val_{name}" for name in metrics)]
    measured = dict.fromkeys([*figures, "search_seconds"], float)
    table = pd.DataFrame(lines, columns=[*_SETTINGS, *measured, "error"]).astype(measured)
    return table.astype({"members": "Int64", "error": "string"})


def read_sweep(folder: Path) -> pd.DataFrame:
    """Every run that has finished there, by name."""
    read_identity(folder)
    names = sorted(path.stem for path in (folder / "rows").glob("[!.]*.json"))
    lines = [line for name in names for line in read_rows(folder, name) or ()]
    return table_of(lines, [name for name in METRICS if any(name in line for line in lines)])


def read_rows(folder: Path, run: str) -> list[dict[str, Any]] | None:
    """None if the run has not finished."""
    path = folder / "rows" / f"{run}.json"
    return read_json(path)["rows"] if path.exists() else None


def write_rows(folder: Path, run: str, rows: list[dict[str, Any]]) -> None:
    write_json(folder / "rows" / f"{run}.json", {"rows": rows})


def annotate(run: Path, annotations: Annotations) -> None:
    """The first sweeps kept runs without their columns and divisor. One that is taken up again
    gets them, and is finished anew."""
    if (run / PROVENANCE).exists():
        record = read_json(run / PROVENANCE)
        hashes, own = record.get("sha256", {}), annotations.sha256()
        if record.get("format") == 1 and hashes.get("annotations") == Annotations().sha256() != own:
            (run / SUMMARY).unlink(missing_ok=True)
            write_json(run / PROVENANCE, record | {"sha256": hashes | {"annotations": own}})


def write_data(folder: Path, data: Data) -> None:
    write_json(folder / _ANNOTATIONS, data.annotations.to_json())
    for name, split in data.splits.items():
        for earlier in (folder / "inputs" / name).glob("input_0???.npy"):  # as first numbered
            earlier.unlink()
        for part, array in split.arrays().items():
            with writing(folder / "inputs" / name / f"{part}.npy") as path:
                np.save(path, array, allow_pickle=False)


def read_data(folder: Path) -> tuple[dict[str, Split], Annotations]:
    splits = {name: _read_split(folder, name) for name in ("train", "val", "test")}
    return splits, Annotations.from_json(read_json(folder / _ANNOTATIONS))


def _read_split(folder: Path, name: str) -> Split:
    """Mapped into memory, so that the workers of one machine share it."""
    files = (folder / "inputs" / name).glob("*.npy")
    return Split.of_arrays({file.stem: np.load(file, mmap_mode="r") for file in files})
