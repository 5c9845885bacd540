"""`improve`: search the set on purpose, for a model that is as good and better in one respect."""

import hashlib
import os
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import keras
import numpy as np
import pandas as pd

from diverse_tf.data.checks.overlap import note_shared_rows
from diverse_tf.data.goal_roles import GoalRoles
from diverse_tf.data.prepare import Parts, prepare_parts
from diverse_tf.errors import check_integer, checked_path, noted, noting, options_of
from diverse_tf.improving.goal_rows import Goal, check_goal
from diverse_tf.improving.goals import GOALS
from diverse_tf.improving.search import Improving
from diverse_tf.improving.trade_off import CHOSEN, Tried
from diverse_tf.models.keras.model import KerasReader
from diverse_tf.models.varied import FilmMembers
from diverse_tf.report.words.improvement import improvement_headline
from diverse_tf.runs.record import Record, claim_folder
from diverse_tf.runs.summary import guard_facts
from diverse_tf.search.settings import Settings
from diverse_tf.search.trial import Trial
from diverse_tf.sets.rules import Everyone, rejections
from diverse_tf.workflows import clock
from diverse_tf.workflows.progress import progress_bar
from diverse_tf.workflows.results.improvement import Improvement
from diverse_tf.workflows.sources.measure import provenance_of
from diverse_tf.workflows.sources.search import Searched

MAX_STRENGTHS = 100


def improve(
    model: keras.Model,
    train: Any,
    val: Any = None,
    test: Any = None,
    *,
    goal: str,
    previous: Any = None,
    strengths: int = 12,
    target: str | None = None,
    features: Sequence[str] | None = None,
    split: str | None = None,
    ids: Any = None,
    groups: Any = None,
    val_groups: Any = None,
    train_groups: Any = None,
    classes: Sequence[Any] | None = None,
    preprocess: Any = None,
    image_size: int | Sequence[int] | None = None,
    divide_by: float | None = None,
    weights: str | None = None,
    class_weight: Mapping[Any, float] | None = None,
    bins: Mapping[str, Any] | None = None,
    threshold: float | None = None,
    top_k: float | None = None,
    epsilon: float | str = 0.01,
    guards: str | Mapping[str, Any] | None = "auto",
    sites: str | Iterable[str] | None = None,
    output: str | int | None = None,
    output_kind: str = "auto",
    task: str = "auto",
    loss: str | None = None,
    compile: str = "auto",
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
) -> Improvement:
    """Look for a model that fits as well as `model`, and has less of `goal`.

    It is steered on train, chosen on val and reported on test. The options that are not listed
    here are those of `audit`.

    Args:
        goal: "selection_gap", "tpr_gap", "fpr_gap", "equalized_odds" or "worst_group_error", across
            the `groups` and, for several columns, their intersections; or "churn".
        previous: what churn is measured against: a fitted model of any library, the column with its
            predictions, or a dict of those by split, {"train": ..., "val": ..., "test": ...}.
        strengths: how many to try, from a light pull at the goal to a hard one.
        train_groups: the training rows' groups, if `groups` holds values and not names.
        guards: as for `audit`, but on by default.
        out: a folder for the model and the record of the search.
    """
    options, began = dict(locals()), clock.start()
    check_goal(options)
    count = check_integer("strengths", strengths, 2, MAX_STRENGTHS)
    settings = Settings.of(options | {"method": "rays", "candidates": count, "latent_dim": None})
    reader, folder = options_of(KerasReader, options), None if out is None else checked_path(out)
    with noting():
        given = {"train": train, "val": val, "test": test}
        parts = Parts.of(given, options_of(GoalRoles, options), reader.read_images)
        data, network = prepare_parts(reader, parts, seed)
        note_shared_rows(data.splits)
        aim = Goal.of(goal, parts, data, network.task, seed)
        search = Improving(candidates=count, seed=settings.search.seed, goal=aim.on_train())
        provenance = _provenance(Searched(data, None, network, settings), aim)
        if folder:
            claim_folder(folder, provenance)
        trial = Trial.load(network, data, replace(settings, search=search), None)
        trial.check_validation_rows()
        record, modulations = _tried(trial, aim, provenance, progress)
        better = None
        if record.chosen is not None:
            better = FilmMembers(network, modulations, compile).export(record.chosen)
        record.summary["caveats"] = [doubt._asdict() for doubt in noted()]

    def stop_the_clock() -> None:
        record.summary["seconds"] = time.perf_counter() - began

    stop_the_clock()
    result = Improvement(record, lambda: better)
    if folder:
        result._save(folder, stop_the_clock)
    return result


def _provenance(source: Searched, goal: Goal) -> dict[str, Any]:
    whole, settings, digest = provenance_of(source), source.settings, hashlib.sha256()
    for cases in goal.cases.values():
        for known in (cases.previous, cases.groups):
            digest.update(b"-" if known is None else known.astype(np.int64).tobytes())
    own = {"goal": goal.name, "strengths": settings.search.candidates, "seed": settings.search.seed}
    own |= {name: getattr(settings, name) for name in ("epsilon", "guards", "compile")}
    hashes = {name: whole["sha256"][name] for name in ("model", *source.data.splits)}
    return {
        "settings": own | source.network.options,
        "sha256": hashes | {"groups_and_previous": digest.hexdigest()},
        **{name: whole[name] for name in ("versions", "devices")},
    }


def _tried(
    trial: Trial, goal: Goal, provenance: dict[str, Any], progress: bool | None
) -> tuple[Record, np.ndarray]:
    """The choice is made before any candidate has seen a test row."""
    with progress_bar("Steering", trial.settings.search.candidates, progress) as advance:
        found = trial.search(None, advance)
    table, seed = trial.candidates(found, is_judged=False), trial.settings.search.seed

    def on(split: str) -> Tried:
        everyone = trial.admit(
            found, table.assign(model=0), Everyone(), None, lambda _: None, split
        )
        known = trial.data.splits[split], goal.cases[split], goal.groupings[split]
        return Tried(everyone, *known, seed)

    val = on("val")
    judged = val.outcomes(goal.name, rejections(trial.rule, table))
    chosen = next(iter(np.flatnonzero(judged["outcome"] == CHOSEN).tolist()), None)
    splits = {"val": val, "test": on("test")}
    figures = [own.by_candidate(goal.name).add_prefix(f"{k}_") for k, own in splits.items()]
    trade_off = table[["strength"]].join([judged, table["val_loss_increase"]])
    lines = [
        {"split": k} | line for k, own in splits.items() for line in own.before_and_after(chosen)
    ]
    tables = pd.DataFrame(lines), trade_off.join(figures), splits["test"].by_group(chosen)
    record = Record(provenance, _summary(trial, goal, table, chosen), *tables)
    record.summary["message"] = improvement_headline(record)
    return record, found.columns["modulation"]


def _summary(trial: Trial, goal: Goal, table: pd.DataFrame, chosen: int | None) -> dict[str, Any]:
    data, task, rule = trial.data, trial.engine.task, trial.rule
    notes, grouped = data.annotations, goal.groupings["test"] if GOALS[goal.name].across else []
    return {
        "message": None,
        "found": chosen is not None,
        "goal": goal.name,
        "grouping": grouped[-1][0] if grouped else None,
        "strength": None if chosen is None else float(table["strength"][chosen]),
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "task": task.kind,
        "loss": task.loss_name,
        "epsilon": rule.epsilon,
        "guards": guard_facts(rule, table),
        "weighted": [name for name, split in data.splits.items() if split.weights is not None],
        "target": data.target,
        "classes": notes.classes,
        "decisions": task.decision_names or notes.classes,
        "columns": notes.columns,
        "group_columns": list(notes.groups),
        "rows": {name: len(split) for name, split in data.splits.items()},
    }
