"""`compare` takes its members from outside models, their predictions, or an existing set."""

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
    """This source's models have all predicted already. Their predictions identify the run."""

    data: Data
    features: Features | None
    findings: Found
    seed: int
    rule_options: dict[str, Any]

    def provenance(self) -> dict[str, Any]:
        rashomon_set = self.findings.rashomon_set
        members = self.findings.members
        settings = {"method": "compare", "reference": self.findings.facts.get("reference")}
        settings |= rule_to_json(rashomon_set.rule)
        settings |= {
            "threshold": rashomon_set.threshold,
            "top_k": rashomon_set.task.top_share,
            "seed": self.seed,
        }
        # Leave out the columns that time a baseline, since they differ from run to run.
        table = rashomon_set.candidates.filter(
            ["model", rashomon_set.rule.column, "test_loss"]
        ).to_csv()
        digest = hashlib.sha256(table.encode())
        for array in (
            rashomon_set.reference,
            *each(rashomon_set.predictions),
            self.findings.other_version,
            rashomon_set.own_decisions,
        ):
            digest.update(b"" if array is None else array.tobytes())
        return {
            "settings": settings,
            "sha256": {"model": digest.hexdigest()},
            "task": rashomon_set.task.kind,
            "asked": self.rule_options,
            "members": members.described()
            if isinstance(members, FittedMembers)
            else {"kind": "none"},
        }

    def begin(self, folder: Path | None, progress: bool | None) -> Callable[[], Found]:
        return lambda: self.findings

    def members(self, run: Run, folder: Path) -> Members:
        return self.findings.members


def among(contenders: Contenders, data: Data, reference: str, bar: Bar | None) -> Found:
    """Build the set of the candidates that reach the threshold `bar`, or of all if it is None."""
    table, rule = _score_candidates(contenders, data, reference, bar)
    labels = {name: split.labels for name, split in data.splits.items()}
    sets = {name: set_of(contenders, table, rule, reference, name, labels[name]) for name in labels}
    on_test = sets["test"]
    on_val = sets.get("val")
    pool = contenders.pool
    facts: dict[str, Any] = {"source": "models" if pool else "predictions", "reference": reference}
    facts |= {"models": contenders.names, **_reference_facts(sets, data)}
    findings = Found(on_test, Members(), facts, on_val=on_val)
    if on_val is not None and data.annotations.val_groups and on_test.task.decides:
        findings = replace(findings, val_decisions=all_decisions(on_val))
    if len(contenders.names) == 2 and on_test.task.decides:
        [other] = set(contenders.names) - {reference}
        other_decisions = contenders.decide(other, "test").astype(np.int64)
        facts["changes"] = {
            "from": reference,
            "to": other,
            **change_facts(on_test, other_decisions),
        }
        findings = replace(
            findings,
            other_version=other_decisions,
            other_predictions=contenders.predict(other, "test"),
        )
    if pool and contenders.narrowed:
        members = FittedMembers.of(pool, list(on_test.models or ()), reference)
        losses = partial(members.row_losses, contenders.narrowed)
        findings = replace(
            findings, members=members, losses_on=lambda *_: losses, ranked=len(on_test)
        )
    return findings


def as_it_is(rashomon_set: RashomonSet, data: Data) -> Found:
    """Wrap a set from `from_models` or a baseline, keeping its own rule and reference."""
    facts = {"source": "set", **_reference_facts({"test": rashomon_set}, data)}
    return Found(rashomon_set, Members(), facts)


def _score_candidates(
    candidates: Contenders, data: Data, reference: str, threshold: Bar | None
) -> tuple[pd.DataFrame, AnyRule]:
    """Return the table of the candidates' scores, and the rule that admits members from it."""
    table = pd.DataFrame({"model": candidates.names})
    table[IS_REFERENCE] = table["model"] == reference
    for name, split in data.splits.items():
        if split.labels is not None:
            score = threshold.score if threshold and name == "val" else None
            table = table.join(scores_of(candidates, name, split, score))
    table = table.drop(columns="test_score", errors="ignore")
    note_misfits(candidates, data, candidates.names)
    if threshold is None:
        caveat(
            "no_validation",
            "There are no validation rows, so all the models count as equally good. A worse "
            "one among them overstates the multiplicity.",
        )
        return table, Everyone()
    rule, best = threshold.rule(table, candidates.task.has_relative_epsilon)
    table, rule = guarded(candidates, table, rule, data.splits["val"], reference, threshold.guards)
    if not rule.admits(table[rule.column])[candidates.names.index(reference)]:
        caveat(
            "weak_reference",
            f"The reference, {reference!r}, does not meet the rule, and is a member only as the "
            f"reference. The best model on the validation rows is {candidates.names[best]!r}.",
        )
    return table, rule


def _reference_facts(sets: dict[str, RashomonSet], data: Data) -> dict[str, Any]:
    """Return the reference's loss and accuracy on each split that has labels."""
    losses, accuracies = {}, {}
    for name, rashomon_set in sets.items():
        if (y := rashomon_set.labels) is not None:
            losses[name] = rashomon_set.task.mean_loss(
                y, rashomon_set.reference, data.splits[name].weights
            )
            if rashomon_set.task.decides:
                accuracies[name] = float(
                    np.mean(rashomon_set.reference_decisions == rashomon_set.truth)
                )
    return {"reference_loss": losses, "reference_accuracy": accuracies}
