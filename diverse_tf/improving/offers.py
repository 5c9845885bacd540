"""`Offers`: the models that `improve` chooses among, however they were made."""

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

STEERED, TAUGHT, AVERAGED, DISTILLED = "steered", "taught", "averaged", "distilled"
UNTAUGHT = "no training"  # the teacher of a mean of two models


@dataclass(frozen=True, eq=False)
class Offers:
    """
    Attributes:
        way: how they were made.
        table: a line for each, with all that the rule reads.
        on: all of them on "val" or on "test".
        export: one of them as a plain model.
        rebuilt: on a split, the churn between builds: of plain retrainings, and then of each.
        facts: for the summary.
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
        found: Checkpoint,
        runs: Mapping[str, RashomonSet],
        export: Callable[[int], Any],
    ) -> Self:
        """After those that were `found` come any retrainings, whose `runs` are given by split."""
        table = steered = trial.candidates(found, is_judged=False).assign(model=0)
        if runs:
            table = among_candidates(steered, runs["val"], trial.judge.yardstick)

        def on(split: str) -> RashomonSet:
            everyone = trial.admit(found, steered, Everyone(), None, lambda _: None, split)
            if not runs:
                return everyone
            return with_runs(everyone, runs[split], np.arange(len(runs[split])), table)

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
        """`predict` gives them all on a split, and the `columns` tell them apart."""
        task, val, on_val = trial.variants.task, trial.rows["val"], predict("val")
        lines = (
            {"val_loss": task.mean_loss(val.labels, own, val.weights)}
            | trial.judge.yardstick.figures(own)
            for own in on_val
        )
        table = pd.DataFrame(lines).assign(**columns, model=0)
        table["val_loss_increase"] = trial.rule.rise(table["val_loss"])

        def on(split: str) -> RashomonSet:
            rows, labels = trial.rows[split], trial.data.splits[split].labels
            known = rows.reference, on_val if split == "val" else predict(split), labels, None
            made = RashomonSet(table, Everyone(), *known, task.threshold, task)
            return made.with_rules([rows.decisions, *[None] * len(table)])

        return cls(way, trial, table, on, export)
