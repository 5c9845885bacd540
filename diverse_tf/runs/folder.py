"""The run folder. docs/runs.md describes the format; `summary.json` is written last."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import pandas as pd

from diverse_tf.data.annotations import Annotations
from diverse_tf.data.atomic import writing
from diverse_tf.data.npz import UNREADABLE
from diverse_tf.data.splits import Split, without_objects
from diverse_tf.errors import DiverseError, brief, listing
from diverse_tf.ranking.summary import FeatureRanking
from diverse_tf.sets.rashomon_set import RashomonSet, Rule
from diverse_tf.sets.spill import each

FORMAT = 1
REFERENCE = "reference.keras"
RANKING_FIGURE = "features.png"
REPORT = "report.html"
TABLES = ("candidates", "samples", "features", "groups", "gaps", "by_epsilon", "abstention")

_PROVENANCE = "run.json"
_SUMMARY = "summary.json"
_CHECKPOINT = "checkpoint.npz"
_SET = "set.npz"
_PROBABILITIES = "probabilities.npy"
_FILM = "film.npz"
_VALIDATION = "validation.npz"
_TRAIN = "train_sample.npz"
_TEST = "test_rows.npz"
_EXAMPLES = "examples.npz"
_ANNOTATIONS = "annotations.json"
_DECISIONS = "val_decisions.npz"
_SENSITIVITY = "sensitivity.npz"
_RANKING = "ranking.npz"
_COLUMN = "candidates."
_TABLE = "table."
_OWN_FILES = (
    REFERENCE,
    _SUMMARY,
    _CHECKPOINT,
    _SET,
    _PROBABILITIES,
    _FILM,
    _VALIDATION,
    _RANKING,
    RANKING_FIGURE,
    REPORT,
    _ANNOTATIONS,
    _DECISIONS,
    _EXAMPLES,
    _SENSITIVITY,
    *(f"{name}.csv" for name in TABLES),
    _TRAIN,
    _TEST,
)


@dataclass(frozen=True, eq=False)
class Run:
    """All that a finished folder holds, apart from the Keras model.

    Attributes:
        projections: (2, latent_dim, channels), which turn the candidates' z into modulations.
        modulations: (members, 2, channels), for a search that sets them directly; else None.
        train_sample, test: rows for a later search for flips; `test` is None if it was too large.
        examples: the most contested test rows, for the report.
        val_decisions: the reference's and each member's, if the validation rows have groups.
    """

    provenance: dict[str, Any]
    summary: dict[str, Any]
    rashomon_set: RashomonSet
    validation: Split
    projections: np.ndarray
    modulations: np.ndarray | None = None
    ranking: FeatureRanking | None = None
    train_sample: Split | None = None
    test: Split | None = None
    examples: Split | None = None
    annotations: Annotations = field(default_factory=Annotations)
    val_decisions: np.ndarray | None = None


def is_finished(folder: Path, provenance: Mapping[str, Any]) -> bool:
    """Whether this very run is complete in `folder`. A folder in other use is refused."""
    if folder.exists() and not folder.is_dir():
        raise DiverseError(f"{folder} is a file. A run needs a folder.")
    if not (folder / _PROVENANCE).exists():
        if clashing := [name for name in _OWN_FILES if (folder / name).exists()]:
            raise DiverseError(
                f"{folder} already holds {listing(clashing)}, which the run would overwrite. "
                "Choose another folder."
            )
        return False
    stored = _read_provenance(folder)
    differing = [
        name
        for section in ("settings", "sha256")
        for name, value in provenance[section].items()
        if stored[section].get(name) != value
    ]
    if differing or not same_outputs(stored["fingerprint"], provenance["fingerprint"]):
        raise DiverseError(
            f"{folder} holds another run, which differs in {listing(differing or ['model'])}. "
            "Choose another folder, or delete that one."
        )
    return (folder / _SUMMARY).exists()


@contextmanager
def claiming(folder: Path, provenance: Mapping[str, Any]) -> Iterator[bool]:
    """Hold `folder` for this run, and yield whether the run is already finished there."""
    if is_finished(folder, provenance):
        yield True
        return
    lock = filelock.FileLock(folder / ".lock", timeout=0)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout as error:
        raise DiverseError(f"Another audit is writing to {folder} right now.") from error
    except OSError as error:
        raise DiverseError(f"Cannot write to {folder}: {error.strerror}.") from error
    try:
        finished = is_finished(folder, provenance)  # again: a rival may have just left
        if not finished:
            write_json(folder / _PROVENANCE, {"format": FORMAT, **provenance})
        yield finished
    finally:
        lock.release()


def same_outputs(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    """Whether two fingerprints agree, up to the rounding of another machine."""
    a, b = np.array(first["logits"]), np.array(second["logits"])
    allowed = 10 * first["tolerance"] * max(1.0, np.abs(a).max())
    return a.shape == b.shape and np.allclose(a, b, rtol=0, atol=allowed)


def write_checkpoint(folder: Path, arrays: Mapping[str, Any]) -> None:
    _write_arrays(folder / _CHECKPOINT, arrays)


def read_checkpoint(folder: Path) -> dict[str, np.ndarray]:
    path = folder / _CHECKPOINT
    return _read_arrays(path, "Delete it to start the search again.") if path.exists() else {}


def write_run(folder: Path, run: Run) -> None:
    """Finish a folder that is held by `claiming`."""
    rashomon_set = run.rashomon_set
    _write_arrays(
        folder / _SET,
        {
            **_table_arrays(rashomon_set.candidates, _COLUMN),
            **asdict(rashomon_set.rule),
            "reference": rashomon_set.reference,
            "labels": rashomon_set.labels,
        },
    )
    probs = rashomon_set.probabilities
    with writing(folder / _PROBABILITIES) as path, path.open("wb") as file:
        header = {"descr": probs.dtype.str, "fortran_order": False, "shape": probs.shape}
        np.lib.format.write_array_header_1_0(file, header)
        file.writelines(member.tobytes() for member in each(probs))
    _write_arrays(folder / _FILM, {"projections": run.projections, "modulations": run.modulations})
    for name, split in (
        (_VALIDATION, run.validation),
        (_TRAIN, run.train_sample),
        (_TEST, run.test),
        (_EXAMPLES, run.examples),
    ):
        if split is not None:
            inputs = {f"input_{i}": without_objects(x) for i, x in enumerate(split.inputs)}
            _write_arrays(folder / name, {**inputs, "labels": split.labels})
    write_json(folder / _ANNOTATIONS, run.annotations.to_json())
    if run.val_decisions is not None:
        _write_arrays(folder / _DECISIONS, {"decisions": run.val_decisions})
    if run.ranking:
        _write_ranking(folder, run.ranking)
    write_json(folder / _SUMMARY, run.summary)
    (folder / _CHECKPOINT).unlink(missing_ok=True)


def read_run(folder: Path) -> Run:
    """The CSV files are for people, who may edit them, so they are never read."""
    if not (folder / _PROVENANCE).is_file():
        raise DiverseError(f"{folder} is not a run folder: it has no {_PROVENANCE}.")
    provenance = _read_provenance(folder)
    if not (folder / _SUMMARY).exists():
        raise DiverseError(f"The run in {folder} is unfinished. Repeat its audit to resume it.")
    stored, film = (_read_arrays(folder / name) for name in (_SET, _FILM))
    with _reading(folder / _PROBABILITIES) as path:
        probabilities = np.lib.format.open_memmap(path, mode="r")
    summary = read_json(folder / _SUMMARY)
    with _reading(folder):
        rashomon_set = RashomonSet(
            candidates=_table_from(stored, _COLUMN),
            rule=Rule(float(stored["reference_loss"]), float(stored["epsilon"])),
            reference=stored["reference"],
            predictions=probabilities,
            labels=stored.get("labels"),
            threshold=provenance["network"]["threshold"],
        )
        projections, modulations = film["projections"], film.get("modulations")
    ranking = _read_ranking(folder) if summary.get("ranking") else None
    validation = _read_split(folder / _VALIDATION)
    kept = [folder / name for name in (_TRAIN, _TEST, _EXAMPLES)]
    train, test, examples = (_read_split(path) if path.exists() else None for path in kept)
    stored_notes = read_json(folder / _ANNOTATIONS)
    with _reading(folder / _ANNOTATIONS):
        notes = Annotations.from_json(stored_notes)
    decisions = _read_arrays(folder / _DECISIONS)["decisions"] if notes.val_groups else None
    found = provenance, summary, rashomon_set, validation, projections, modulations, ranking
    return Run(*found, train, test, examples, notes, decisions)


def write_sensitivity(folder: Path, table: pd.DataFrame) -> None:
    _write_arrays(folder / _SENSITIVITY, _table_arrays(table, _TABLE))


def read_sensitivity(folder: Path) -> pd.DataFrame | None:
    path = folder / _SENSITIVITY
    return _table_from(_read_arrays(path, "Delete it."), _TABLE) if path.exists() else None


def _read_split(path: Path) -> Split:
    stored = _read_arrays(path)
    labels = stored.pop("labels", None)
    with _reading(path):
        return Split(tuple(stored[f"input_{i}"] for i in range(max(len(stored), 1))), labels)


def _write_ranking(folder: Path, ranking: FeatureRanking) -> None:
    importances = ranking.importances
    arrays = {
        **_table_arrays(ranking.table, _TABLE),
        "importances": importances.to_numpy(),
        "members": importances.index.to_numpy(),
        "features": importances.columns.to_numpy(str),
        "patch_grid": ranking.patch_grid,
    }
    _write_arrays(folder / _RANKING, arrays)


def _read_ranking(folder: Path) -> FeatureRanking:
    stored = _read_arrays(folder / _RANKING)
    with _reading(folder / _RANKING):
        members = pd.Index(stored["members"], name="member")
        importances = pd.DataFrame(stored["importances"], members, stored["features"].tolist())
    grid = tuple(stored["patch_grid"].tolist()) if "patch_grid" in stored else None
    return FeatureRanking(importances, _table_from(stored, _TABLE), grid)


def _table_arrays(table: pd.DataFrame, prefix: str) -> dict[str, np.ndarray]:
    return {
        f"{prefix}{name}": column.to_numpy(str if column.dtype.kind == "O" else None)
        for name, column in table.items()
    }


def _table_from(arrays: Mapping[str, np.ndarray], prefix: str) -> pd.DataFrame:
    return pd.DataFrame(
        {k.removeprefix(prefix): c for k, c in arrays.items() if k.startswith(prefix)}
    )


def _read_provenance(folder: Path) -> dict[str, Any]:
    provenance = read_json(folder / _PROVENANCE)
    version = provenance.pop("format", None)
    if isinstance(version, int) and version > FORMAT:
        raise DiverseError(
            f"{folder} has run format {version}, and this version reads up to {FORMAT}. "
            "Upgrade diverse_tf."
        )
    sections = ("settings", "sha256", "fingerprint", "network")
    if version != FORMAT or not all(isinstance(provenance.get(name), dict) for name in sections):
        raise DiverseError(f"{folder / _PROVENANCE} is damaged, or belongs to another program.")
    return provenance


@contextmanager
def _reading(
    path: Path, advice: str = "Restore it, or audit again into a new folder."
) -> Iterator[Path]:
    try:
        yield path
    except (*UNREADABLE, KeyError, TypeError) as error:
        raise DiverseError(f"{path} is missing or damaged ({brief(error)}). {advice}") from error


def read_json(path: Path) -> dict[str, Any]:
    with _reading(path):
        content = json.loads(path.read_bytes())
        if not isinstance(content, dict):
            raise ValueError("it is not a JSON object")
    return content


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    with writing(path) as partial:
        partial.write_text(json.dumps(content, indent=2, allow_nan=False) + "\n")


def _read_arrays(path: Path, *advice: str) -> dict[str, np.ndarray]:
    with _reading(path, *advice), path.open("rb") as file:
        return dict(np.lib.npyio.NpzFile(file, allow_pickle=False))


def _write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    present = {name: array for name, array in arrays.items() if array is not None}
    with writing(path) as partial:
        np.savez(partial, allow_pickle=False, **present)
