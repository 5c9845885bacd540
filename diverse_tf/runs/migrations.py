"""Migrate runs of earlier formats as they are read. No file is changed."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.analysis.intervals import intervals
from diverse_tf.analysis.risk_metrics import risk_metrics
from diverse_tf.errors import Caveat
from diverse_tf.models.refits import REFITTED
from diverse_tf.retraining.withdrawn import withdrawn_facts
from diverse_tf.runs.run import Run
from diverse_tf.runs.sources import source_of
from diverse_tf.runs.summary import FROM_THE_SOURCE, task_facts
from diverse_tf.runs.validity import constant_model
from diverse_tf.sets.guarded_figures import FIGURES, Outcome
from diverse_tf.sets.guards import PASSES_GUARDS, guards_for
from diverse_tf.sets.rashomon_set import RashomonSet
from diverse_tf.sets.rules import Rule, rule_to_json
from diverse_tf.tasks import Classification, task_to_json

FORMAT = 4

_FORMER_NAMES = {1: {"members.npz": "film.npz"}}
# Format 3 recorded these for a set of refits too, which has no use for them.
_OF_A_SEARCH = ("search_rows", "precision", "latent_dim", "sigma0", "z0", "lam", "covariance")
_UNRECORDED = Caveat(
    "unrecorded",
    "This run was saved before warnings were stored with it, so any that it gave are missing "
    "here. Audit again into a new folder to see them.",
)


def file_name(name: str, version: int) -> str:
    """Return the name that a file had in this format version."""
    return _FORMER_NAMES.get(version, {}).get(name, name)


def provenance_from(stored: Mapping[str, Any], version: int) -> dict[str, Any]:
    """Return the content of a run.json of the format `version` in the current format.

    A set of refits loses the settings that only a search uses, and a comparison of Keras models
    gets the list of its files. Damaged sections are left for the caller to refuse.
    """
    if version == 1:  # every run was a search around a classifier
        stored = {**stored, "task": "classification"}
    settings = stored.get("settings")
    if isinstance(settings, dict) and settings.get("method") == "refits":
        used = {name: value for name, value in settings.items() if name not in _OF_A_SEARCH}
        stored = {**stored, "settings": used}
    members = stored.get("members")
    if isinstance(members, dict) and members.get("kind") == "keras" and "files" not in members:
        files = [["film", ".keras"]] * len(members.get("forms", ()))
        stored = {**stored, "members": members | {"files": files}}
    return with_members(stored) if version == 1 or "members" in stored else dict(stored)


def with_members(provenance: Mapping[str, Any]) -> dict[str, Any]:
    """Return the provenance with "members" filled in, if it predates adapters.

    Before there were adapters, every search was around a Keras model.
    """
    is_keras = provenance.get("members", {"kind": "film"}) == {"kind": "film"}
    if is_keras:
        return {**provenance, "members": {"kind": "film", "suffix": ".keras"}}
    return dict(provenance)


def set_from(stored: dict[str, Any], version: int) -> dict[str, Any]:
    """Return the arrays of set.npz in the current format.

    Format 1 stored neither a rule nor a task: it always had a classifier, and a loss with an ε.
    """
    if version > 1:
        return stored
    rule = Rule(stored["reference_loss"].item(), stored["epsilon"].item())
    task = Classification(stored["reference"].shape[1])
    return stored | {"rule": json.dumps(rule_to_json(rule)), "task": json.dumps(task_to_json(task))}


def ranking_table_from(table: pd.DataFrame) -> pd.DataFrame:
    """Return a ranking's table in the current format. The first ones had no sampling error."""
    return table if "importance_error" in table else table.assign(importance_error=0.0)


def run_from(stored: Run, version: int) -> Run:
    """Return the run in the current format."""
    # Format 1 lacks what format 2 lacks, so it takes this step too.
    if version < 3:
        stored = _from_format_2(stored)
    if version < 2:
        stored = _from_format_1(stored)
    if version < 4:
        stored = _from_format_3(stored)
    stored = replace(
        stored, summary=stored.summary | _absent(stored, "folds", "learning_curve", "update")
    )
    return stored if "risk_metrics" in stored.summary else _with_risk_metrics(stored)


def _with_risk_metrics(stored: Run) -> Run:
    """Add the figures for a risk threshold, which the first runs of format 4 lack too."""
    forecast = stored.retrained
    metrics = risk_metrics((forecast or stored).rashomon_set, is_forecast=forecast is not None)
    return replace(stored, summary=stored.summary | {"risk_metrics": metrics})


def _from_format_3(stored: Run) -> Run:
    """Add the summary keys of format 4, computing those that follow from the predictions.

    It also adds the caveat for a constant model, and renames the array of the refits' numbers.
    """
    summary: dict[str, Any] = stored.summary | _absent(stored, "limits", "varied")
    summary |= {"favourable": None, "withdrawn": None, "withdrawn_interval": None}
    if stored.retrained:
        summary |= withdrawn_facts(stored.retrained.rashomon_set)
    if caveat := constant_model(stored):
        summary["caveats"] = [*summary["caveats"], caveat._asdict()]
    arrays = dict(stored.member_arrays)
    # Format 3 kept the refits' numbers under the name of a search's modulations.
    if stored.provenance.get("network", {}).get(REFITTED):
        arrays["numbers"] = arrays.pop("modulations").ravel()
    return replace(stored, summary=summary, member_arrays=arrays)


def _from_format_2(stored: Run) -> Run:
    """Add the summary keys of format 3 that the run lacks, computing its intervals if need be."""
    stored = replace(stored, summary=stored.summary | _absent(stored, "target", "review"))
    if "levelled_off" not in stored.summary:
        spans = intervals(stored.rashomon_set, source_of(stored.summary).is_drawn)
        stored = replace(stored, summary=stored.summary | spans)
    if "ranking_measured" not in stored.summary:  # every ranking was exhaustive
        measured = 1.0 if stored.summary["ranking"] else None
        stored = replace(stored, summary=stored.summary | {"ranking_measured": measured})
    return stored


def _from_format_1(stored: Run) -> Run:
    """Add the summary keys of format 2, and the column of the members that pass the guards.

    Every such run was an unweighted search. It gets a caveat that its warnings were not stored.
    """
    added = {
        "source": "search",
        **task_facts(stored.rashomon_set, None),
        "weighted": [],
        "prediction_range": None,
        "distinct_members": stored.rashomon_set.distinct_members(),
        "pairwise_disagreement": stored.rashomon_set.pairwise_disagreement(),
        "caveats": [_UNRECORDED._asdict()],
    }
    summary = dict.fromkeys(FROM_THE_SOURCE) | stored.summary | added
    return replace(stored, summary=summary, rashomon_set=_with_guard_column(stored))


def _absent(stored: Run, *keys: str) -> dict[str, None]:
    """Map each of these keys that the summary lacks to None."""
    return {key: None for key in keys if key not in stored.summary}


def _with_guard_column(stored: Run) -> RashomonSet:
    """Return the set with a column that says which members pass the default guards.

    A guard keeps a validation figure near the reference's, and only members that pass may be
    offered as fairer. Format 1 kept only their decisions on the validation rows, so AUC is not
    guarded. Without those decisions, the set is returned as it is.
    """
    rashomon_set = stored.rashomon_set
    truth = stored.rows["validation"].labels
    if stored.val_decisions is None or truth is None:
        return rashomon_set
    reference, *members = (Outcome(decisions, truth, None) for decisions in stored.val_decisions)
    passes = np.isin(np.arange(len(rashomon_set.candidates)), rashomon_set.members)
    for guard in guards_for("auto", reference, rashomon_set.task.is_binary, None):
        member_figures = [FIGURES[guard.figure](member)[0] for member in members]
        passes[rashomon_set.members] &= guard.holds(member_figures)
    return replace(
        rashomon_set, candidates=rashomon_set.candidates.assign(**{PASSES_GUARDS: passes})
    )
