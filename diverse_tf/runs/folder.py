"""Read and write the files of a run.

docs/reference/run-folders.md lists the files. Each is written atomically, and `summary.json` last.

`run.json` also names the kinds of task and members. A search adds the device, a few of the model's
logits to recognise it by, and a network's sites or an estimator's column names and types.
`probabilities.npy` has the shape (members, rows, classes or labels), or (members, rows) for a
regression. In a review, the retrained models come last among the members.

The content of `members.npz` depends on where the members came from:

- A search of a network stores `projections` of shape (2, d, channels). If the members have no
  latent vector, it adds `modulations` of shape (members, 2, channels). The axis of length 2 holds
  γ, then β.
- A search of an estimator stores `modulations` of shape (members, 1, parameters), with the
  `scaling*` and `ties*` arrays that turn them into leaf values or coefficients.
- The compiled Keras trainer stores each retraining's changed weights, concatenated in `modulations`
  of shape (retrainings, 1, size). `run.json` names their layers.
- Any other forecast stores the `numbers` K of its files `retrained_K.*`.

A text array NAME is stored as UTF-8 bytes, with each cell's type in `NAME_types`. A large array
that is under 10% non-zero is stored as the parts of a CSR matrix. With `preprocess`, stored rows
hold both the table's columns and the model's inputs.
"""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.data.annotations import Annotations
from diverse_tf.data.files.atomic import writing
from diverse_tf.data.files.spill import each
from diverse_tf.data.files.storage import (
    read_arrays,
    read_json,
    reading,
    table_arrays,
    table_from,
    write_arrays,
    write_json,
)
from diverse_tf.data.splits import Split
from diverse_tf.errors import FileError, listing
from diverse_tf.improving.goals import GOALS
from diverse_tf.improving.record import Record
from diverse_tf.models.fitted.members import MODEL_FILE
from diverse_tf.models.model import REFERENCE
from diverse_tf.models.refits import RUN_FILE
from diverse_tf.retraining.own_training import FUNCTION
from diverse_tf.retraining.store import MEASURED
from diverse_tf.runs import migrations
from diverse_tf.runs.claim import Claim
from diverse_tf.runs.migrations import FORMAT
from diverse_tf.runs.record import read_record
from diverse_tf.runs.run import FORECAST, OWN_ROWS, TABLES, Run
from diverse_tf.runs.summary import ALWAYS_THERE
from diverse_tf.search.checkpoint import CHECKPOINT
from diverse_tf.sets.rashomon_set import RashomonSet
from diverse_tf.sets.rules import rule_from_json, rule_to_json
from diverse_tf.tasks import task_from_json, task_to_json

PROVENANCE = "run.json"
SUMMARY = "summary.json"
RANKING_FIGURE = "features.png"
REPORT = "report.html"
BRIEF = "summary.md"
ALTERNATIVES = "alternatives.csv"
ROWS = ("validation", "train_sample", "test_rows", "examples")
STEPS = (FORECAST, *GOALS)  # a review has a folder for each that ran

_SET = "set.npz"
_PROBABILITIES = "probabilities.npy"
_MEMBERS = "members.npz"
_ON_VAL = "val_set.npz"
_ANNOTATIONS = "annotations.json"
_DECISIONS = "val_decisions.npz"
_SENSITIVITY = "sensitivity.npz"
_COLUMN = "candidates."
_TABLE = "table."
_OWN_FILES = (
    *(FUNCTION, SUMMARY, CHECKPOINT, _SET, _PROBABILITIES, _MEMBERS, _ON_VAL, _ANNOTATIONS),
    *(_DECISIONS, _SENSITIVITY, RANKING_FIGURE, REPORT, BRIEF, ALTERNATIVES),
    *(f"{name}.npz" for name in ROWS),
    *(f"{name}.csv" for name in TABLES),
)


class RunClaim(Claim):
    """This claim reserves a folder for one run, which is complete once it has a summary."""

    noun = "run"
    marker = PROVENANCE

    def own_files(self) -> list[str]:
        return [*(path.name for path in model_files(self.folder, self.provenance)), *_OWN_FILES]

    def stored(self) -> Mapping[str, Any]:
        return read_provenance(self.folder)[0]

    def is_complete(self) -> bool:
        return (self.folder / SUMMARY).exists()

    def mark(self) -> None:
        write_json(self.folder / PROVENANCE, {"format": FORMAT, **self.provenance})

    def release_if_unstarted(self) -> None:
        if not (_resumable_files(self.folder) or any(self.folder.glob(f"*/{PROVENANCE}"))):
            for name in (FUNCTION, PROVENANCE):
                (self.folder / name).unlink(missing_ok=True)


def model_files(folder: Path, provenance: Mapping[str, Any]) -> list[Path]:
    """Return the files of the reference model, refits and fitted members in the folder."""
    suffix = provenance["members"].get("suffix", ".keras")
    names = REFERENCE + suffix, RUN_FILE.format("[0-9]*.*"), MODEL_FILE.format("[0-9]*.*")
    return sorted(path for name in names for path in folder.glob(name))


def has_variants(provenance: Mapping[str, Any]) -> bool:
    """Return whether the members come from one model's adapter, rather than from a comparison."""
    return "suffix" in provenance["members"]


def read_provenance(folder: Path) -> tuple[dict[str, Any], int]:
    """Return the provenance in the current format, and the folder's own format version.

    The provenance is the content of run.json, which says what was audited and how. Refuse a later
    format, and a file that lacks a section.
    """
    stored = read_json(folder / PROVENANCE)
    version = stored.pop("format", None)
    if isinstance(version, int) and version > FORMAT:
        raise FileError(
            f"{folder} has run format {version}, and this version reads up to {FORMAT}. "
            "Upgrade diverse_tf."
        )
    if version in range(1, FORMAT + 1):
        stored = migrations.provenance_from(stored, version)
        is_varied = isinstance(stored.get("members"), dict) and has_variants(stored)
        sections = ["settings", "sha256", "members"]
        if is_varied:
            sections += ["fingerprint", "network"]
        if all(isinstance(stored.get(name), dict) for name in sections):
            return stored, version
    raise FileError(f"{folder / PROVENANCE} is damaged, or belongs to another program.")


def write_run(folder: Path, run: Run) -> None:
    """Write the run to a folder that a `RunClaim` holds, and remove what it would resume from.

    Its `findings` are left to their steps.
    """
    _write_set(folder, run)
    if has_variants(run.provenance):
        write_arrays(folder / _MEMBERS, run.member_arrays)
    for name, split in run.rows.items():
        write_arrays(folder / f"{name}.npz", split.arrays())
    write_json(folder / _ANNOTATIONS, run.annotations.to_json())
    if run.on_val is not None:
        parts = ("reference", "predictions", "labels", "own_decisions")
        write_arrays(folder / _ON_VAL, {part: getattr(run.on_val, part) for part in parts})
    if run.val_decisions is not None:
        write_arrays(folder / _DECISIONS, {"decisions": run.val_decisions})
    RunClaim(folder, run.provenance).mark()
    write_summary(folder, run)
    for path in _resumable_files(folder):
        path.unlink()


def write_summary(folder: Path, run: Run) -> None:
    """Write the summary, which marks the run as finished."""
    write_json(folder / SUMMARY, run.summary)


def _resumable_files(folder: Path) -> list[Path]:
    """Return the files from which an interrupted search or forecast would go on."""
    return [*folder.glob(CHECKPOINT), *folder.glob(MEASURED)]


def read_run(folder: Path) -> Run:
    """Read a finished run, without its `findings`, and migrate it to the current format.

    The CSV files are for people, who may edit them, so they are never read.
    """
    if not (folder / PROVENANCE).is_file():
        raise FileError(f"{folder} is not a run folder: it has no {PROVENANCE}.")
    provenance, version = read_provenance(folder)
    if not (folder / SUMMARY).exists():
        raise FileError(f"The run in {folder} is unfinished. Repeat the call that began it.")
    summary = read_json(folder / SUMMARY)
    # The members are versions of one model, unless the run is a comparison.
    is_varied = has_variants(provenance)
    if missing := [key for key in ALWAYS_THERE if key not in summary]:
        raise FileError(f"{folder / SUMMARY} is damaged: it lacks {listing(missing, 4)}.")
    rashomon_set, other_version_fields = _read_set(folder, provenance, version)
    stored_annotations = read_json(folder / _ANNOTATIONS)
    with reading(folder / _ANNOTATIONS):
        annotations = Annotations.from_json(stored_annotations)
    paths = {name: folder / f"{name}.npz" for name in ROWS}
    split_names = [
        name for name in ROWS if paths[name].exists() or (is_varied and name == "validation")
    ]
    # A comparison stores its predictions on the validation rows, if it had such rows. So does a
    # run whose models were cross-validated there.
    on_val = None
    if ("val" in provenance["sha256"] and not is_varied) or summary.get("validation_folds"):
        arrays: dict[str, Any] = read_arrays(folder / _ON_VAL)
        with reading(folder / _ON_VAL):
            on_val = replace(
                rashomon_set,
                own_decisions=arrays.pop("own_decisions", None),
                clusters=None,
                **arrays,
            )
    run = Run(
        provenance,
        summary,
        rashomon_set,
        annotations,
        rows={name: _read_split(paths[name]) for name in split_names},
        member_arrays=read_arrays(folder / migrations.file_name(_MEMBERS, version))
        if is_varied
        else {},
        on_val=on_val,
        val_decisions=read_arrays(folder / _DECISIONS)["decisions"]
        if annotations.val_groups and rashomon_set.task.decides
        else None,
        **other_version_fields,
        steps=_read_steps(folder, summary, provenance["sha256"]),
    )
    return migrations.run_from(run, version)


def _read_steps(
    folder: Path, summary: Mapping[str, Any], sha256: Mapping[str, Any]
) -> dict[str, Run | Record]:
    """Read the results in a run's subfolders, by name: forecasts, and records of better models.

    The `summary` says which there must be. Refuse one that is missing, or whose hashes of the model
    and the test rows are not those in `sha256`, the run's own.
    """
    with reading(folder / SUMMARY):
        review = summary.get("review")
        step_names = [name for name in STEPS if review and name in review["steps"]]
    if "by_row" in summary:
        step_names.append(OWN_ROWS)
    steps: dict[str, Run | Record] = {}
    for name in step_names:
        if not (folder / name).is_dir():
            raise FileError(
                f"The run in {folder} has lost its folder {name}. Restore that, or repeat the "
                "call into a new folder."
            )
        read_step = read_run if name in (FORECAST, OWN_ROWS) else read_record
        step = read_step(folder / name)
        steps[name] = step
        if any(step.provenance["sha256"][part] != sha256[part] for part in ("model", "test")):
            raise FileError(f"{folder / name} belongs to another model or other rows. Restore it.")
    return steps


def write_sensitivity(folder: Path, table: pd.DataFrame) -> None:
    """Store the sensitivity table in a run's folder."""
    write_arrays(folder / _SENSITIVITY, table_arrays(table, _TABLE))


def read_sensitivity(folder: Path) -> pd.DataFrame | None:
    """Return the stored sensitivity table, or None if there is none."""
    path = folder / _SENSITIVITY
    return table_from(read_arrays(path, "Delete it."), _TABLE) if path.exists() else None


def _write_set(folder: Path, run: Run) -> None:
    """Write the Rashomon set, with the members' test predictions in a file of their own."""
    rashomon_set = run.rashomon_set
    predictions = run.rashomon_set.predictions
    arrays = {
        **table_arrays(rashomon_set.candidates, _COLUMN),
        "rule": json.dumps(rule_to_json(rashomon_set.rule)),
        "task": json.dumps(task_to_json(rashomon_set.task)),
        "reference": rashomon_set.reference,
        "labels": rashomon_set.labels,
        "own_decisions": rashomon_set.own_decisions,
        "clusters": rashomon_set.clusters,
        "other_version": run.other_version,
        "other_predictions": run.other_predictions,
    }
    write_arrays(folder / _SET, arrays)
    # It is a plain .npy file, written a member at a time, since the whole may be on disk.
    with writing(folder / _PROBABILITIES) as path, path.open("wb") as file:
        header = {
            "descr": predictions.dtype.str,
            "fortran_order": False,
            "shape": predictions.shape,
        }
        np.lib.format.write_array_header_1_0(file, header)
        file.writelines(member.tobytes() for member in each(predictions))


def _read_set(folder: Path, provenance: Mapping[str, Any], version: int) -> tuple[RashomonSet, Any]:
    """Return the Rashomon set, and the fields of `Run` that describe a second version."""
    stored = read_arrays(folder / _SET)
    with reading(folder / _PROBABILITIES) as path:
        probabilities = np.lib.format.open_memmap(path, mode="r")
    with reading(folder):
        stored = migrations.set_from(stored, version)
        rashomon_set = RashomonSet(
            candidates=table_from(stored, _COLUMN),
            rule=rule_from_json(json.loads(str(stored["rule"]))),
            reference=stored["reference"],
            predictions=probabilities,
            labels=stored.get("labels"),
            threshold=provenance["settings"]["threshold"],
            task=task_from_json(json.loads(str(stored["task"]))),
            own_decisions=stored.get("own_decisions"),
            clusters=stored.get("clusters"),
        )
    return rashomon_set, {name: stored.get(name) for name in ("other_version", "other_predictions")}


def _read_split(path: Path) -> Split:
    stored = read_arrays(path)
    with reading(path):
        return Split.of_arrays(stored)
