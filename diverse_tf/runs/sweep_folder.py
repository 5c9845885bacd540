"""The folder of a sweep: what it belongs to, each finished run's rows, and inputs for workers."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from diverse_tf.data.annotations import Annotations
from diverse_tf.data.files.atomic import writing
from diverse_tf.data.files.storage import read_json, write_json
from diverse_tf.data.prepare import Data
from diverse_tf.data.splits import Split
from diverse_tf.errors import DiverseError, listing
from diverse_tf.runs.claim import same_outputs
from diverse_tf.runs.folder import PROVENANCE, SUMMARY

FORMAT = 1
TABLE = "sweep.csv"
MODEL = "inputs/model.keras"

_IDENTITY = "sweep.json"
_ANNOTATIONS = "inputs/annotations.json"


def claim(folder: Path, identity: Mapping[str, Any], fingerprint: Mapping[str, Any]) -> None:
    """Sweeps may share a folder, and its finished runs, if they agree on `identity`."""
    path = folder / _IDENTITY
    if not path.exists():
        if clashing := [name for name in (TABLE, "inputs", "rows") if (folder / name).exists()]:
            raise DiverseError(f"{folder} already holds {listing(clashing)}. Choose another.")
        write_json(path, {"format": FORMAT, **identity, "fingerprint": fingerprint})
        return
    # The first sweeps recorded neither.
    stored = {"annotations": identity["annotations"], "task": "classification", **read_json(path)}
    if stored.get("format") != FORMAT:
        raise DiverseError(f"{path} is damaged, or from a later version. Upgrade diverse_tf.")
    differing = [name for name, value in identity.items() if stored.get(name) != value]
    if differing or not same_outputs(stored["fingerprint"], fingerprint):
        raise DiverseError(
            f"{folder} holds another sweep, which differs in {listing(differing or ['model'])}. "
            "Choose another folder, or delete that one."
        )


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
