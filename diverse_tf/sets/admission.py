"""Judge candidate models against the user's, however they were made, and build their set."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from diverse_tf.data.files import spill
from diverse_tf.data.prepared import Data
from diverse_tf.models.rows import Advance, Columns, Predicted, Rows, Scored, Scores
from diverse_tf.sets.guards import ReferenceMetrics
from diverse_tf.sets.held_out import check_held_out
from diverse_tf.sets.rashomon_set import RashomonSet
from diverse_tf.sets.rules import AnyRule, Rule, admitted
from diverse_tf.tasks import Task

SCORE_COLUMNS = tuple(f"val_{name}" for name in Scores._fields)


def rule_around(
    task: Task, val: Rows, epsilon: float | str, guards: Any
) -> tuple[Rule, ReferenceMetrics]:
    """Return the rule that admits candidates near the user's model, and its guards' metrics.

    `val` has the model's results on the validation rows, and `guards` is the user's option. An
    `epsilon` of "auto" is one standard error of the loss, or that as a share of the loss if the
    task's ε is relative.
    """
    is_relative = task.has_relative_epsilon
    if isinstance(epsilon, str):
        epsilon = val.loss_error / (val.loss if is_relative and val.loss else 1)
    metrics = ReferenceMetrics.of(
        task, val.labels, val.weights, val.reference, guards, val.decisions
    )
    return Rule(val.loss, epsilon, relative=is_relative).under(metrics), metrics


def validation_columns(metrics: ReferenceMetrics, on_val: Iterable[Scored]) -> Columns:
    """Return the candidates' validation scores, and the figures that the guards read."""
    lines = []
    for scores, predictions, decisions in on_val:
        line = dict(zip(SCORE_COLUMNS, scores, strict=True))
        # Passing `line` skips the figures that it already has, such as the accuracy.
        lines.append(line | metrics.figures(predictions, line, decisions))
    names = dict.fromkeys([*SCORE_COLUMNS, *metrics.columns])
    return {name: np.array([line[name] for line in lines]) for name in names}


@dataclass(frozen=True, eq=False)
class Admission:
    """Holds the user's model's results on each split, `rows`, and the rule that they set."""

    data: Data
    rows: Mapping[str, Rows]
    rule: Rule
    reference_metrics: ReferenceMetrics

    @classmethod
    def of(cls, data: Data, rows: Mapping[str, Rows], epsilon: float | str, guards: Any) -> Self:
        """Set the rule on the validation rows."""
        return cls(data, rows, *rule_around(data.task, rows["val"], epsilon, guards))

    def check_validation_rows(self) -> None:
        """Check that the validation rows are held out, before they decide who is admitted."""
        if self.data.val_source in ("cross-validation", "unseen"):
            return
        predictions = {name: rows.reference for name, rows in self.rows.items()}
        check_held_out(self.data.task, self.data.splits, predictions)

    def table(self, columns: Mapping[str, Any], notes_guards: bool) -> pd.DataFrame:
        """Return the table of candidates, with the rise of their loss and room for test scores.

        `columns` have their validation scores. The guards, such as that on accuracy, are measured
        even where the user's rule does not apply them. Pass `notes_guards` where the set is the
        result: a caveat then says how many members would fail them.
        """
        table = pd.DataFrame(columns)
        table["val_loss_increase"] = self.rule.rise(table["val_loss"])
        if notes_guards:
            self.reference_metrics.note_failing_members(table, admitted(self.rule, table))
        table = self.reference_metrics.with_guard_column(table)
        return table.assign(test_loss=np.nan, test_accuracy=np.nan)

    def facts(self) -> dict[str, Any]:
        """Return the model's loss and accuracy on each split that has labels, for a summary."""
        splits = self.data.splits
        labelled = [name for name in self.rows if splits[name].labels is not None]
        deciding = labelled if self.data.task.decides else []
        return {
            "reference_loss": {name: self.rows[name].loss for name in labelled},
            "reference_accuracy": {name: self.rows[name].accuracy for name in deciding},
        }

    def holding_on_test(self, members: RashomonSet) -> float | None:
        """Return the share of the members that are within ε on the test rows too, if known."""
        if not len(members) or members.labels is None:
            return None
        on_test = replace(self.rule, reference_loss=self.rows["test"].loss)
        return float(on_test.admits(members.candidates["test_loss"].iloc[members.members]).mean())


@dataclass(frozen=True, eq=False)
class Candidates:
    """Holds models that have been scored on the validation rows.

    Attributes:
        table: a line for each, from `Admission.table`.
        evaluate: yields the results, on a named split, of the candidates with these numbers.
    """

    admission: Admission
    table: pd.DataFrame
    evaluate: Callable[[str, np.ndarray], Iterator[Scored]]

    @classmethod
    def none(cls, admission: Admission, notes_guards: bool) -> Self:
        """Return no candidates, with the columns that a forecast's refits will fill."""
        columns = validation_columns(admission.reference_metrics, [])
        table = admission.table({"generation": np.zeros(0, int)} | columns, notes_guards)
        return cls(admission, table, lambda *_: iter(()))

    def set_on(
        self,
        split: str,
        rule: AnyRule,
        folder: Path | None = None,
        advance: Advance = lambda _: None,
    ) -> RashomonSet:
        """Return the set of the candidates that `rule` admits, with their predictions on `split`.

        Each member is evaluated there, which fills in its loss and accuracy in the set's table and
        calls `advance` for the progress bar. Predictions that are too large for memory go to a
        temporary file in `folder`.
        """
        task = self.admission.data.task
        rows = self.admission.rows[split]
        labels = self.admission.data.splits[split].labels
        members = np.flatnonzero(admitted(rule, self.table))
        loss_and_accuracy = np.full((2, len(self.table)), np.nan)
        # The reference's and then each member's, or None for a model without a rule of its own.
        decisions = [rows.decisions]

        def each_member() -> Iterator[np.ndarray]:
            for member, scored in zip(members, self.evaluate(split, members), strict=True):
                if labels is not None:
                    loss_and_accuracy[:, member] = scored.scores[:2]
                decisions.append(scored.decisions)
                advance(1)
                yield scored.predictions[None]

        predictions = spill.stacked(each_member(), (len(members), *rows.reference.shape), folder)
        losses, accuracies = loss_and_accuracy
        table = self.table.assign(**{f"{split}_loss": losses, f"{split}_accuracy": accuracies})
        if not task.decides:
            table = table.drop(columns=table.filter(regex="_accuracy$|_disagreement$").columns)
        rashomon_set = RashomonSet(
            table, rule, rows.reference, predictions, labels, None, task.threshold, task
        )
        clusters = self.admission.data.splits[split].clusters
        return replace(rashomon_set, clusters=clusters).with_rules(decisions)

    def val_decisions(self, members: np.ndarray) -> np.ndarray | None:
        """Return the validation decisions of the model and the members, (1 + members, rows).

        Only the gaps between groups read them, so without groups this returns None.
        """
        data = self.admission.data
        if not (data.annotations.val_groups and data.task.decides):
            return None

        def decide(results: Predicted | Scored) -> np.ndarray:
            by_task = data.task.compact_decisions(results.predictions)
            return by_task if results.decisions is None else results.decisions.astype(by_task.dtype)

        val = self.admission.rows["val"]
        of_the_model = decide(Predicted(val.reference, val.decisions))
        return np.array([of_the_model, *map(decide, self.evaluate("val", members))])


def on_other_rows(
    members: RashomonSet, results: Iterator[Predicted], labels: np.ndarray | None
) -> RashomonSet:
    """Return the same set of `members`, with its predictions and `labels` on other rows.

    `results` yields the reference's predictions on those rows, and then each member's. Membership
    is not judged again.
    """
    reference = next(results)
    decisions = [reference.decisions]

    def each_member() -> Iterator[np.ndarray]:
        for predicted in results:
            decisions.append(predicted.decisions)
            yield predicted.predictions[None]

    predictions = spill.stacked(each_member(), (len(members), *reference.predictions.shape), None)
    moved = replace(
        members,
        reference=reference.predictions,
        predictions=predictions,
        labels=labels,
        own_decisions=None,
        clusters=None,
    )
    return moved.with_rules(decisions)
