"""`compare` takes its members from outside models, their predictions, or an existing set."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.analysis.changes import change_facts
from diverse_tf.analysis.versions import Version
from diverse_tf.data.files.spill import each
from diverse_tf.data.prepared import Data
from diverse_tf.errors import caveat
from diverse_tf.models.fitted.candidates import CandidateModels
from diverse_tf.models.fitted.members import ComparedModels
from diverse_tf.runs.folder import read_run
from diverse_tf.runs.run import all_decisions
from diverse_tf.sets.comparison import AdmissionOptions, guarded, note_misfits, scores_of, set_of
from diverse_tf.sets.rashomon_set import RashomonSet
from diverse_tf.sets.rules import IS_REFERENCE, AnyRule, Everyone, rule_to_json
from diverse_tf.steps.measured import MeasuredSet, SetStep
from diverse_tf.steps.step import Work


@dataclass(frozen=True, eq=False)
class Comparison:
    """Holds the set of a comparison. `Run` describes the fields from `on_val` on.

    If there are just two models, `versions` has the reference and then the other, by name.
    """

    rashomon_set: RashomonSet
    facts: dict[str, Any]
    models: ComparedModels | None = None
    on_val: RashomonSet | None = None
    val_decisions: np.ndarray | None = None
    other_version: np.ndarray | None = None
    other_predictions: np.ndarray | None = None
    versions: Mapping[str, Version] = field(default_factory=dict)


class ComparisonStep(SetStep):
    """Measures models that have all predicted already. Their predictions identify the run."""

    name = "comparison"

    def __init__(
        self, data: Data, comparison: Comparison, seed: int, rule_options: dict[str, Any]
    ) -> None:
        super().__init__(data)
        self.comparison = comparison
        self.seed = seed
        self.rule_options = rule_options

    def run(self, work: Work) -> MeasuredSet:
        """Wrap the finished comparison in a run, with its summary. No model predicts here."""
        comparison = self.comparison
        run = self._run_of(
            work,
            comparison.rashomon_set,
            comparison.facts,
            {},
            on_val=comparison.on_val,
            val_decisions=comparison.val_decisions,
            other_version=comparison.other_version,
            other_predictions=comparison.other_predictions,
        )
        return MeasuredSet.of(run, comparison.models, to_rank=comparison.models)

    def load(self, folder: Path) -> MeasuredSet:
        return MeasuredSet.of(read_run(folder), self.comparison.models)

    def _set_provenance(self) -> dict[str, Any]:
        """Return the comparison's settings, and a hash of its models' scores and predictions."""
        rashomon_set = self.comparison.rashomon_set
        models = self.comparison.models
        settings = {"method": "compare", "reference": self.comparison.facts.get("reference")}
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
            self.comparison.other_version,
            rashomon_set.own_decisions,
        ):
            digest.update(b"" if array is None else array.tobytes())
        return {
            "settings": settings,
            "sha256": {"model": digest.hexdigest()},
            "task": rashomon_set.task.kind,
            "asked": self.rule_options,
            "members": {"kind": "none"} if models is None else models.described(),
        }


def among(
    candidates: CandidateModels, data: Data, reference: str, admission: AdmissionOptions | None
) -> Comparison:
    """Compare the candidates: build the set of those that meet `admission`, or of all if None.

    `reference` names the model from which the others' differences are measured. Of exactly two
    models, it also records what changes from the reference to the other.
    """
    table, rule = _score_candidates(candidates, data, reference, admission)
    labels = {name: split.labels for name, split in data.splits.items()}
    sets = {name: set_of(candidates, table, rule, reference, name, labels[name]) for name in labels}
    on_test = replace(sets["test"], clusters=data.splits["test"].clusters)
    on_val = sets.get("val")
    # This is empty if the user passed only predictions.
    adapted = candidates.adapted
    source = "models" if adapted else "predictions"
    facts: dict[str, Any] = {"source": source, "reference": reference}
    facts |= {"models": candidates.names, **_reference_facts(sets, data)}
    comparison = Comparison(on_test, facts, on_val=on_val)
    if on_val is not None and data.annotations.val_groups and on_test.task.decides:
        comparison = replace(comparison, val_decisions=all_decisions(on_val))
    if len(candidates.names) == 2:
        [other] = set(candidates.names) - {reference}
        versions = {name: _version(candidates, name) for name in (reference, other)}
        other_decisions = versions[other].decisions
        if other_decisions is not None:
            changes = change_facts(on_test, other_decisions)
            facts["changes"] = {"from": reference, "to": other, **changes}
        comparison = replace(
            comparison,
            other_version=other_decisions,
            other_predictions=candidates.predict(other, "test"),
            versions=versions,
        )
    if adapted:
        members = [adapted[name] for name in on_test.models or ()]
        models = ComparedModels.of(adapted[reference], members, candidates.narrowed)
        comparison = replace(comparison, models=models)
    return comparison


def _version(candidates: CandidateModels, name: str) -> Version:
    """Return what one of the candidates decides and predicts on the test rows."""
    decides = candidates.task.decides
    return Version(
        candidates.decide(name, "test").astype(np.int64) if decides else None,
        None if name in candidates.only_decisions else candidates.predict(name, "test"),
    )


def as_it_is(rashomon_set: RashomonSet, data: Data) -> Comparison:
    """Wrap a set from `from_models` or a baseline, keeping its own rule and reference."""
    facts = {"source": "set", **_reference_facts({"test": rashomon_set}, data)}
    return Comparison(replace(rashomon_set, clusters=data.splits["test"].clusters), facts)


def _score_candidates(
    candidates: CandidateModels, data: Data, reference: str, admission: AdmissionOptions | None
) -> tuple[pd.DataFrame, AnyRule]:
    """Return the table of the candidates' scores, and the rule that admits members from it.

    `admission` is None if there are no validation rows, and then all are admitted. That gets a
    caveat, and so does a reference that fails the rule.
    """
    table = pd.DataFrame({"model": candidates.names})
    table[IS_REFERENCE] = table["model"] == reference
    for name, split in data.splits.items():
        if split.labels is not None:
            score = admission.score if admission and name == "val" else None
            table = table.join(scores_of(candidates, name, split, score))
    table = table.drop(columns="test_score", errors="ignore")
    note_misfits(candidates, data, candidates.names)
    if admission is None:
        caveat(
            "no_validation",
            "There are no validation rows, so all the models count as equally good. A worse "
            "one among them overstates the multiplicity.",
        )
        return table, Everyone()
    rule, best = admission.rule(table, candidates.task.has_relative_epsilon)
    table, rule = guarded(candidates, table, rule, data.splits["val"], reference, admission.guards)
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
