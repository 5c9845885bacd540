"""`load` opens any result from its folder."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from diverse_tf.analysis.versions import Version
from diverse_tf.errors import DiverseError, checked_path, warn
from diverse_tf.improving.record import Record
from diverse_tf.models.files import Loading
from diverse_tf.report.words.verdict import verdict
from diverse_tf.runs.folder import PROVENANCE, has_variants, read_run, read_sensitivity
from diverse_tf.runs.record import RECORD, read_record
from diverse_tf.runs.run import Run
from diverse_tf.runs.stated_limits import judge_limits
from diverse_tf.runs.stored_models import copy_models, open_models
from diverse_tf.runs.sweep_folder import IDENTITY, read_sweep
from diverse_tf.runs.update import NO_TRAINING_ROWS, UPDATE, measured_update, reference_version
from diverse_tf.steps.alternatives import BetterModel
from diverse_tf.steps.measured import MeasuredSet, SetStep
from diverse_tf.steps.registry import finding_steps
from diverse_tf.steps.step import ResultStep
from diverse_tf.workflows.conclusion import Result
from diverse_tf.workflows.results.audit import Audit
from diverse_tf.workflows.results.improvement import Improvement
from diverse_tf.workflows.results.saving import restore_missing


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
            return Improvement(BetterModel.stored(folder, read_record(folder), loading))
        if (folder / IDENTITY).exists():
            return read_sweep(folder)
    run = _completed(folder, read_run(folder))
    needs_code = any(path.suffix in (".safetensors", ".params") for path in folder.iterdir())
    if model is not None and not (has_variants(run.provenance) or needs_code):
        raise DiverseError(
            "model= is for the run of a search or a forecast. Pass the models to dv.compare."
        )
    if preprocess is not None and not run.annotations.is_preprocessed:
        raise DiverseError("This audit had no preprocess. Leave it out.")
    return Audit._of(_stored_set(folder, run, model, loading), preprocess, folder)


def reopened(step: ResultStep[Any], folder: Path, is_a_part: bool) -> Result:
    """Return the step's finished result in `folder`, and restore its missing files for people.

    A set of models that `is_a_part` of a larger result has none.
    """
    result = step.load(folder)
    if not isinstance(step, SetStep):
        restore_missing(folder, result.record, None)
        return result
    run = _completed(folder, result.run)
    if not is_a_part:
        restore_missing(folder, run, read_sensitivity(folder))
    return replace(result, run=run, steps=_stored_steps(folder, run, None, step.loading))


def _completed(folder: Path, run: Run) -> Run:
    """Return a run that was just read with its findings, and a verdict that agrees with `check`."""
    findings = {name: step.load(folder, run.summary) for name, step in finding_steps().items()}
    run = replace(run, findings={name: each for name, each in findings.items() if each is not None})
    if run.other_version is not None and not run.summary[UPDATE]:
        run = _with_update(run)
    if "verdict" not in run.summary:
        run.summary["verdict"] = verdict(run)
    saved = run.summary["limits"]
    if saved and "status" not in saved["lines"][0]:  # format 3 judged by the values alone
        limit_check = judge_limits(run)
        if limit_check and limit_check.passed != saved["passed"]:
            as_saved = saved | {"verdict": run.summary["verdict"]}
            run.summary["limits"] = limit_check.facts() | {"as_saved": as_saved}
            run.summary["verdict"] = verdict(run)
            outcome = "passes" if limit_check.passed else "does not pass"
            warn(
                f"The review in {folder} {outcome} by this version's rules, but its saved page and "
                "summary files say otherwise. diverse report writes the page again."
            )
    return run


def _with_update(run: Run) -> Run:
    """Add the update to a comparison of two versions that was saved before runs had one."""
    changes = run.summary["changes"]
    versions = {
        changes["from"]: reference_version(run.rashomon_set),
        changes["to"]: Version(run.other_version, run.other_predictions),
    }
    update = measured_update(run, versions, NO_TRAINING_ROWS)
    run.summary[UPDATE] = update.facts
    return replace(run, findings=run.findings | {UPDATE: update})


def _stored_set(folder: Path, run: Run, model: Any, loading: Loading) -> MeasuredSet:
    """Return a saved run as a result, whose models are opened when one has to run."""
    models = cache(partial(open_models, folder.resolve(), run, model, loading))
    save_models = partial(copy_models, folder.resolve(), run)
    return MeasuredSet(run, models, save_models, steps=_stored_steps(folder, run, model, loading))


def _stored_steps(folder: Path, run: Run, model: Any, loading: Loading) -> dict[str, Result]:
    """Return the results in the folders inside a run's own, by name."""
    steps: dict[str, Result] = {}
    for name, step in run.steps.items():
        if isinstance(step, Record):
            steps[name] = BetterModel.stored(folder / name, step, loading)
        else:
            steps[name] = _stored_set(folder / name, step, model, loading)
    return steps
