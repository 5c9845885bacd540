"""Hold the candidate models that `improve` chooses among, however they were made."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd

from diverse_tf.improving.goals import Paired
from diverse_tf.retraining.as_members import among_candidates, with_runs
from diverse_tf.search.checkpoint import Checkpoint
from diverse_tf.search.trial import Trial
from diverse_tf.sets.rashomon_set import RashomonSet
from diverse_tf.sets.rules import Everyone

STEERED, TAUGHT, AVERAGED, DISTILLED = "steered", "distil", "averaged", "distilled"
UNTAUGHT = "no training"  # the teacher of a mean of two models


@dataclass(frozen=True, eq=False)
class Offers:
    """The candidates of `improve` look the same here, whichever strategy made them.

    Attributes:
        way: the strategy that made them.
        table: a row for each candidate, with all that the rule reads.
        on: returns all candidates on "val" or on "test".
        export: returns one candidate as a plain model.
        rebuilt: returns, on a split, each candidate's churn between builds, paired with that of
            plain retrainings.
        facts: extra entries for the summary.
    """

    way: str
    trial: Trial
    table: pd.DataFrame
    on: Callable[[str], RashomonSet]
    export: Callable[[int], Any]
    rebuilt: Callable[[str], Sequence[Paired]] = field(default=lambda _: ())
    facts: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def steered(
        cls,
        trial: Trial,
        checkpoint: Checkpoint,
        runs: Mapping[str, RashomonSet],
        export: Callable[[int], Any],
    ) -> Self:
        """Return the candidates in the search's `checkpoint`, followed by any retrainings.

        `runs` gives the retrainings by split.
        """
        table = steered = trial.candidates(checkpoint, is_judged=False).assign(model=0)
        if runs:
            table = among_candidates(steered, runs["val"], trial.judge.reference_metrics)

        def on(split: str) -> RashomonSet:
            candidates = trial.admit(checkpoint, steered, Everyone(), None, lambda _: None, split)
            if not runs:
                return candidates
            return with_runs(candidates, runs[split], np.arange(len(runs[split])), table)

        return cls(STEERED, trial, table, on, export)

    @classmethod
    def predicting(
        cls,
        way: str,
        trial: Trial,
        columns: Mapping[str, Any],
        predict: Callable[[str], np.ndarray],
        export: Callable[[int], Any],
    ) -> Self:
        """Return candidates that are known by their predictions.

        `predict` gives those of all candidates on a split, and `columns` tells them apart.
        """
        task = trial.variants.task
        val = trial.rows["val"]
        on_val = predict("val")
        metrics = (
            {"val_loss": task.mean_loss(val.labels, predictions, val.weights)}
            | trial.judge.reference_metrics.figures(predictions)
            for predictions in on_val
        )
        table = pd.DataFrame(metrics).assign(**columns, model=0)
        table["val_loss_increase"] = trial.rule.rise(table["val_loss"])

        def on(split: str) -> RashomonSet:
            rows = trial.rows[split]
            labels = trial.data.splits[split].labels
            arrays = rows.reference, on_val if split == "val" else predict(split), labels, None
            candidates = RashomonSet(table, Everyone(), *arrays, task.threshold, task)
            return candidates.with_rules([rows.decisions, *[None] * len(table)])

        return cls(way, trial, table, on, export)
