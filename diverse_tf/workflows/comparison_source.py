"""The sources of `compare`: models or predictions from elsewhere, or a set that is made already."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.analysis.changes import change_facts
from diverse_tf.data.files.spill import each
from diverse_tf.data.prepared import Data
from diverse_tf.errors import caveat
from diverse_tf.models.fitted.contenders import Contenders
from diverse_tf.models.fitted.members import FittedMembers
from diverse_tf.models.members import Members
from diverse_tf.ranking.members import Features
from diverse_tf.runs.run import Run, all_decisions
from diverse_tf.sets.contenders import Bar, guarded, note_misfits, scores_of, set_of
from diverse_tf.sets.rashomon_set import RashomonSet
from diverse_tf.sets.rules import IS_REFERENCE, AnyRule, Everyone, rule_to_json
from diverse_tf.workflows.measure import Found, Source


@dataclass(frozen=True, eq=False)
class Compared(Source):
    """The models have all predicted by now, and their predictions are what identifies the run."""

    data: Data
    features: Features | None
    found: Found
    seed: int
    asked: dict[str, Any]

    def provenance(self) -> dict[str, Any]:
        found, members = self.found.rashomon_set, self.found.members
        settings = {"method": "compare", "reference": self.found.facts.get("reference")}
        settings |= rule_to_json(found.rule)
        settings |= {"threshold": found.threshold, "top_k": found.task.top_share, "seed": self.seed}
        # Without the columns that time a baseline, which differ from one making to the next.
        table = found.candidates.filter(["model", found.rule.column, "test_loss"]).to_csv()
        digest = hashlib.sha256(table.encode())
        for array in (
            found.reference,
            *each(found.predictions),
            self.found.other_version,
            found.own_decisions,
        ):
            digest.update(b"" if array is None else array.tobytes())
        return {
            "settings": settings,
            "sha256": {"model": digest.hexdigest()},
            "task": found.task.kind,
            "asked": self.asked,
            "members": members.described()
            if isinstance(members, FittedMembers)
            else {"kind": "none"},
        }

    def begin(self, folder: Path | None, progress: bool | None) -> Callable[[], Found]:
        return lambda: self.found

    def members(self, run: Run, folder: Path) -> Members:
        return self.found.members


def among(contenders: Contenders, data: Data, reference: str, bar: Bar | None) -> Found:
    """The set of the contenders that reach the `bar`, or of all if there is none."""
    table, rule = _judged(contenders, data, reference, bar)
    labels = {name: split.labels for name, split in data.splits.items()}
    sets = {name: set_of(contenders, table, rule, reference, name, labels[name]) for name in labels}
    found, on_val, pool = sets["test"], sets.get("val"), contenders.pool
    facts: dict[str, Any] = {"source": "models" if pool else "predictions", "reference": reference}
    facts |= {"models": contenders.names, **_reference_facts(sets, data)}
    result = Found(found, Members(), facts, on_val=on_val)
    if on_val is not None and data.annotations.val_groups and found.task.decides:
        result = replace(result, val_decisions=all_decisions(on_val))
    if len(contenders.names) == 2 and found.task.decides:
        [other] = set(contenders.names) - {reference}
        after = contenders.decide(other, "test").astype(np.int64)
        facts["changes"] = {"from": reference, "to": other, **change_facts(found, after)}
        result = replace(
            result, other_version=after, other_predictions=contenders.predict(other, "test")
        )
    if pool and contenders.narrowed:
        members = FittedMembers.of(pool, list(found.models or ()), reference)
        losses = partial(members.row_losses, contenders.narrowed)
        result = replace(result, members=members, losses_on=lambda *_: losses, ranked=len(found))
    return result


def as_it_is(found: RashomonSet, data: Data) -> Found:
    """A set from `from_models` or a baseline, with its own rule and reference."""
    facts = {"source": "set", **_reference_facts({"test": found}, data)}
    return Found(found, Members(), facts)


def _judged(
    contenders: Contenders, data: Data, reference: str, bar: Bar | None
) -> tuple[pd.DataFrame, AnyRule]:
    table = pd.DataFrame({"model": contenders.names})
    table[IS_REFERENCE] = table["model"] == reference
    for name, split in data.splits.items():
        if split.labels is not None:
            score = bar.score if bar and name == "val" else None
            table = table.join(scores_of(contenders, name, split, score))
    table = table.drop(columns="test_score", errors="ignore")
    note_misfits(contenders, data, contenders.names)
    if bar is None:
        caveat(
            "no_validation",
            "There are no validation rows, so all the models count as equally good. A worse "
            "one among them overstates the multiplicity.",
        )
        return table, Everyone()
    rule, best = bar.rule(table, contenders.task.has_relative_epsilon)
    table, rule = guarded(contenders, table, rule, data.splits["val"], reference, bar.guards)
    if not rule.admits(table[rule.column])[contenders.names.index(reference)]:
        caveat(
            "weak_reference",
            f"The reference, {reference!r}, does not meet the rule, and is a member only as the "
            f"reference. The best model on the validation rows is {contenders.names[best]!r}.",
        )
    return table, rule


def _reference_facts(sets: dict[str, RashomonSet], data: Data) -> dict[str, Any]:
    losses, accuracies = {}, {}
    for name, found in sets.items():
        if (y := found.labels) is not None:
            losses[name] = found.task.mean_loss(y, found.reference, data.splits[name].weights)
            if found.task.decides:
                accuracies[name] = float(np.mean(found.reference_decisions == found.truth))
    return {"reference_loss": losses, "reference_accuracy": accuracies}
