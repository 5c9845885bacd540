"""`Record`: what `improve` tried and found."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, cast

import numpy as np
import pandas as pd

from diverse_tf.analysis.changes import OVERALL
from diverse_tf.data.tables import records
from diverse_tf.improving.goal_rows import Goal
from diverse_tf.improving.goals import GOALS
from diverse_tf.improving.offers import STEERED, Offers
from diverse_tf.improving.trade_off import CHOSEN, Tried
from diverse_tf.search.trial import Trial
from diverse_tf.sets.rules import guard_facts, rejections


@dataclass(frozen=True, eq=False)
class Record:
    """`Improvement` describes its parts."""

    provenance: dict[str, Any]
    summary: dict[str, Any]
    table: pd.DataFrame
    trade_off: pd.DataFrame
    groups: pd.DataFrame

    @property
    def chosen(self) -> int | None:
        return next(iter(self.trade_off.index[self.trade_off["outcome"] == CHOSEN].tolist()), None)

    @property
    def way(self) -> str:
        return self.summary.get("way", STEERED)  # the only one in version 0.2

    @property
    def positive(self) -> int:
        """Of two decisions, the one that the rates count."""
        return 0 if self.summary.get("positive") == 0 else 1

    @property
    def chosen_line(self) -> dict[str, Any]:
        """Of `trade_off`."""
        return records(self.trade_off)[cast(int, self.chosen)]

    @property
    def is_goal(self) -> pd.Series:
        """For each line of `table`."""
        is_grouping = self.table["grouping"] == (self.summary["grouping"] or OVERALL)
        return is_grouping & (self.table["figure"] == self.summary["goal"])

    @property
    def is_confirmed(self) -> bool:
        """Whether the test rows show the chosen model's gain too."""
        line = self.line(self.summary["goal"])
        return bool(self.summary["found"] and line and line["change_high"] < 0)

    @property
    def test_loss_rise(self) -> float | None:
        """The chosen model's, in the terms of ε."""
        if not self.summary["found"] or not (line := self.line("loss")):
            return None
        return line["change"] / (
            (line["before"] or 1) if self.summary["task"] == "regression" else 1
        )

    @property
    def leaves_epsilon(self) -> bool:
        """On the test rows."""
        return (self.test_loss_rise or 0) > self.summary["epsilon"]

    def line(self, figure: str, split: str = "test") -> dict[str, Any] | None:
        """Of `table`; for a figure of groups, over those of the goal."""
        own = self.table[(self.table["figure"] == figure) & (self.table["split"] == split)]
        own = own[own["grouping"].isin([OVERALL, self.summary["grouping"]])]
        return next(iter(records(own)), None)

    @property
    def model_file(self) -> str:
        return model_file(self.provenance)


def model_file(provenance: Mapping[str, Any]) -> str:
    """Empty for a model that could be saved only as a pickle."""
    return (suffix := provenance["members"]["suffix"]) and f"improved{suffix}"


def record_of(
    offers: Offers, goal: Goal, at_most: float | None, provenance: dict[str, Any]
) -> Record:
    """The choice is made before any candidate has seen a test row."""
    trial, table = offers.trial, offers.table

    def on(split: str) -> Tried:
        known = trial.data.splits[split], goal.cases[split], goal.groupings[split]
        return Tried(offers.on(split), *known, trial.settings.search.seed, offers.rebuilt(split))

    val, failed = on("val"), rejections(trial.rule, table)
    judged = val.outcomes(goal.name, failed, at_most)
    chosen = next(iter(np.flatnonzero(judged["outcome"] == CHOSEN).tolist()), None)
    splits = {"val": val, "test": on("test")}
    figures = [own.by_candidate(goal.name).add_prefix(f"{k}_") for k, own in splits.items()]
    settings = table.reindex(columns=["runs", "cost"] if val.rebuilt else ["strength"])
    trade_off = settings.join(
        [table.filter(["teacher"]), judged, table["val_loss_increase"], *figures]
    )
    lines = [
        {"split": k} | line for k, own in splits.items() for line in own.before_and_after(chosen)
    ]
    summary = _summary(trial, goal, table, chosen) | {"way": offers.way, **offers.facts}
    if at_most is not None:
        summary |= {"at_most": at_most, "fails": None if chosen is None else failed[chosen]}
        trade_off["fails"] = failed
    return Record(
        provenance, summary, pd.DataFrame(lines), trade_off, splits["test"].by_group(chosen)
    )


def _summary(trial: Trial, goal: Goal, table: pd.DataFrame, chosen: int | None) -> dict[str, Any]:
    data, task, rule = trial.data, trial.data.task, trial.rule
    notes, grouped = data.annotations, goal.groupings["test"] if GOALS[goal.name].across else []
    return {
        "message": None,
        "found": chosen is not None,
        "goal": goal.name,
        "grouping": grouped[-1][0] if grouped else None,
        "strength": None
        if chosen is None
        else records(table.reindex(columns=["strength"]))[chosen]["strength"],
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "task": task.kind,
        "loss": task.loss_name,
        "epsilon": rule.epsilon,
        "guards": guard_facts(rule, table),
        "weighted": [name for name, split in data.splits.items() if split.weights is not None],
        "target": data.target,
        "classes": notes.classes,
        "decisions": task.decision_names or notes.classes,
        "favourable": notes.favourable_name(task),
        "positive": goal.cases["test"].positive,
        "columns": notes.columns,
        "group_columns": list(notes.groups),
        "rows": {name: len(split) for name, split in data.splits.items()},
    }
