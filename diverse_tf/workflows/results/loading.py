"""`load` opens any result from its folder."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from diverse_tf.errors import DiverseError, checked_path, warn
from diverse_tf.improving.record import Record
from diverse_tf.models.model import Loading
from diverse_tf.report.words.verdict import verdict
from diverse_tf.runs.folder import PROVENANCE, has_variants, read_run, read_sensitivity
from diverse_tf.runs.record import RECORD, read_record
from diverse_tf.runs.run import Run
from diverse_tf.runs.stated_limits import judge_limits
from diverse_tf.runs.sweep_folder import IDENTITY, read_sweep
from diverse_tf.workflows.results.audit import Audit
from diverse_tf.workflows.results.improvement import Improvement, stored_improvement
from diverse_tf.workflows.results.stored import StoredMembers


def load(
    folder: str | os.PathLike[str],
    *,
    custom_objects: Mapping[str, Any] | None = None,
    safe_mode: bool = True,
    model: Any = None,
    preprocess: Any = None,
) -> Any:
    """Load what a verb wrote to `folder`: an `Audit`, an `Improvement`, or a sweep's table.

    Args:
        custom_objects: as for `keras.saving.load_model`, and so is `safe_mode`.
        model: the audited model, for a search that had to be saved without it. For PyTorch, a
            module to put the stored weights in, or for a comparison a list of them. It is copied.
        preprocess: the audit's, if it had one. Only `score` needs it.
    """
    folder = checked_path(folder)
    loading = Loading(custom_objects, safe_mode, model)
    if not (folder / PROVENANCE).exists():
        if (folder / RECORD).exists():
            return stored_improvement(folder, read_record(folder), loading)
        if (folder / IDENTITY).exists():
            return read_sweep(folder)
    run = opened_run(folder)
    needs_code = any(folder.glob("*.safetensors"))
    if model is not None and not (has_variants(run.provenance) or needs_code):
        raise DiverseError(
            "model= is for the run of a search or a forecast. Pass the models to dv.compare."
        )
    if preprocess is not None and not run.annotations.is_preprocessed:
        raise DiverseError("This audit had no preprocess. Leave it out.")
    return stored_step(folder, run, model, loading, preprocess)


def opened_run(folder: Path) -> Run:
    """Read a run, with a verdict that agrees with `check`."""
    run = read_run(folder)
    if "verdict" not in run.summary:
        run.summary["verdict"] = verdict(run)
    saved = run.summary["limits"]
    if saved and "status" not in saved["lines"][0]:  # format 3 judged by the values alone
        held = judge_limits(run)
        if held and held.passed != saved["passed"]:
            as_saved = saved | {"verdict": run.summary["verdict"]}
            run.summary["limits"] = held.facts() | {"as_saved": as_saved}
            run.summary["verdict"] = verdict(run)
            warn(
                f"The review in {folder} {'passes' if held.passed else 'does not pass'} by this "
                "version's rules, but its saved page and summary files say otherwise. diverse "
                "report writes the page again."
            )
    return run


def stored_step(
    folder: Path, step: Run | Record, model: Any, loading: Loading, preprocess: Any
) -> Audit | Improvement:
    """Return the result of a saved run or record, with those of any steps inside it."""
    if isinstance(step, Record):
        return stored_improvement(folder, step, loading)
    steps = {
        name: stored_step(folder / name, substep, model, loading, preprocess)
        for name, substep in step.steps.items()
    }
    members = StoredMembers(folder.resolve(), step, model, loading)
    return Audit(step, members, preprocess, {"sensitivity": read_sensitivity(folder)}, steps)
