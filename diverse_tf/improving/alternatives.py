"""Hold the candidate models that `improve` chooses among, however they were made."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from diverse_tf.improving.builds import Rebuilt
from diverse_tf.retraining.as_members import among_candidates, with_runs
from diverse_tf.sets.admission import Admission, Candidates
from diverse_tf.sets.rashomon_set import RashomonSet
from diverse_tf.sets.rules import Everyone

STEERED = "steered"
TAUGHT = "distil"
JOINED = "joined"
AVERAGED = "averaged"
DISTILLED = "distilled"
RACED = "raced"
UNTAUGHT = "no training"  # the teacher of a mean of two models
RULED_OUT = "ruled_out"  # a column of the table: why the strategy itself has dropped a candidate


@dataclass(frozen=True, eq=False)
class Alternatives:
    """The candidates of `improve` look the same here, whichever strategy made them.

    Attributes:
        strategy: the name of the strategy that made them.
        table: a row for each candidate, with all that the rule reads.
        on: returns all candidates on "val" or on "test".
        export: returns one candidate as a plain model.
        rebuilt: returns, on a split, each candidate's churn between builds, paired with that of
            plain retrainings.
        facts: extra entries for the summary.
        about_chosen: returns more of those for the chosen candidate, given its test predictions.
    """

    strategy: str
    admission: Admission
    table: pd.DataFrame
    on: Callable[[str], RashomonSet]
    export: Callable[[int], Any]
    rebuilt: Callable[[str], Sequence[Rebuilt]] = field(default=lambda _: ())
    facts: Mapping[str, Any] = field(default_factory=dict)
    about_chosen: Callable[[int, np.ndarray], Mapping[str, Any]] = field(default=lambda *_: {})

    def followed_by(self, others: "Alternatives") -> Self:
        """Return these candidates and then the `others`, which are judged by the same rule."""
        table = pd.concat([self.table, others.table], ignore_index=True)
        count = len(self.table)

        def on(split: str) -> RashomonSet:
            return with_runs(self.on(split), others.on(split), np.arange(len(others.table)), table)

        def export(candidate: int) -> Any:
            return self.export(candidate) if candidate < count else others.export(candidate - count)

        return replace(
            self,
            table=table,
            on=on,
            export=export,
            rebuilt=lambda split: [*self.rebuilt(split), *others.rebuilt(split)],
            facts={**others.facts, **self.facts},
        )

    @classmethod
    def steered(
        cls,
        candidates: Candidates,
        runs: Mapping[str, RashomonSet],
        export: Callable[[int], Any],
    ) -> Self:
        """Return the `candidates` that a search steered at the goal, and then any retrainings.

        `runs` gives the retrainings by split, and may be empty. `export` returns a candidate, by
        its row of the table, as a plain model.
        """
        admission = candidates.admission
        table = candidates.table.assign(model=0)
        candidates = replace(candidates, table=table)
        if runs:
            table = among_candidates(table, runs["val"], admission.reference_metrics)

        def on(split: str) -> RashomonSet:
            steered = candidates.set_on(split, Everyone())
            if not runs:
                return steered
            return with_runs(steered, runs[split], np.arange(len(runs[split])), table)

        return cls(STEERED, admission, table, on, export)

    @classmethod
    def predicting(
        cls,
        strategy: str,
        admission: Admission,
        columns: Mapping[str, Any],
        predict: Callable[[str], np.ndarray],
        export: Callable[[int], Any],
    ) -> Self:
        """Return candidates that are known by their predictions, scored on the validation rows.

        `admission` holds the data, the user's model's results and the rule. `predict` gives all the
        candidates' predictions on a split, and `columns` of the table tell them apart. `export`
        returns one as a plain model.
        """
        task = admission.data.task
        val = admission.rows["val"]
        on_val = predict("val")
        metrics = (
            {"val_loss": task.mean_loss(val.labels, predictions, val.weights)}
            | admission.reference_metrics.figures(predictions)
            for predictions in on_val
        )
        table = pd.DataFrame(metrics).assign(**columns, model=0)
        table["val_loss_increase"] = admission.rule.rise(table["val_loss"])

        def on(split: str) -> RashomonSet:
            rows = admission.rows[split]
            labels = admission.data.splits[split].labels
            arrays = rows.reference, on_val if split == "val" else predict(split), labels, None
            candidates = RashomonSet(table, Everyone(), *arrays, task.threshold, task)
            # Only the reference, which comes first, may decide by a rule of its own.
            return candidates.with_rules([rows.decisions, *[None] * len(table)])

        return cls(strategy, admission, table, on, export)
