"""Record what `improve` tried and found."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from typing import Any, cast

import numpy as np
import pandas as pd

from diverse_tf.analysis.changes import OVERALL
from diverse_tf.data.tables import records
from diverse_tf.improving.alternatives import RULED_OUT, STEERED, Alternatives
from diverse_tf.improving.fair_choice import across_groups, fair_facts, judged_across_groups
from diverse_tf.improving.goal_rows import Goal
from diverse_tf.improving.goals import GOALS
from diverse_tf.improving.standings import standings
from diverse_tf.improving.trade_off import CHOSEN, SplitResults
from diverse_tf.sets.admission import Admission
from diverse_tf.sets.rules import guard_facts, rejections

# The columns by which a strategy may describe its candidates.
_DESCRIBING = ("differs", "code", "teacher", "group_effect", "size", "refits", "val_gain_kept")


@dataclass(frozen=True, eq=False)
class Record:
    """A record holds the results of `improve`. `Improvement` describes its fields."""

    provenance: dict[str, Any]
    summary: dict[str, Any]
    table: pd.DataFrame
    trade_off: pd.DataFrame
    groups: pd.DataFrame

    @property
    def chosen(self) -> int | None:
        """The index of the chosen candidate in `trade_off`, or None."""
        return next(iter(self.trade_off.index[self.trade_off["outcome"] == CHOSEN].tolist()), None)

    @property
    def strategy(self) -> str:
        """The strategy that made the candidates."""
        return self.summary.get("way", STEERED)  # the only one in version 0.2

    @property
    def positive(self) -> int:
        """The one of two decisions that the rates count."""
        return 0 if self.summary.get("positive") == 0 else 1

    @property
    def chosen_line(self) -> dict[str, Any]:
        """The chosen candidate's row of `trade_off`."""
        return records(self.trade_off)[cast(int, self.chosen)]

    @property
    def is_goal(self) -> pd.Series:
        """Whether each row of `table` measures the goal."""
        is_grouping = self.table["grouping"] == (self.summary["grouping"] or OVERALL)
        return is_grouping & (self.table["figure"] == self.summary["goal"])

    @property
    def is_confirmed(self) -> bool:
        """Whether the test rows show the chosen model's gain too."""
        line = self.line(self.summary["goal"])
        return bool(self.summary["found"] and line and line["change_high"] < 0)

    @property
    def test_loss_rise(self) -> float | None:
        """The rise of the chosen model's test loss, in the units of ε."""
        if not self.summary["found"] or not (line := self.line("loss")):
            return None
        # For a regression, ε is a share of the loss.
        scale = (line["before"] or 1) if self.summary["task"] == "regression" else 1
        return line["change"] / scale

    @property
    def leaves_epsilon(self) -> bool:
        """Whether the loss rises by more than ε on the test rows."""
        return (self.test_loss_rise or 0) > self.summary["epsilon"]

    def line(self, figure: str, split: str = "test") -> dict[str, Any] | None:
        """Return a figure's row of `table`, or None. A group figure is over the goal's grouping."""
        matches = self.table[(self.table["figure"] == figure) & (self.table["split"] == split)]
        matches = matches[matches["grouping"].isin([OVERALL, self.summary["grouping"]])]
        return next(iter(records(matches)), None)

    @property
    def others(self) -> dict[str, dict[str, Any]]:
        """The facts on each further model that is handed over, by its role."""
        return self.summary.get("others", {})

    @property
    def model_file(self) -> str:
        """The name of the improved model's file, or "" if there can be none."""
        return model_file(self.provenance)

    @property
    def model_files(self) -> dict[int, str]:
        """The file of each model that has one, by its row of `trade_off`."""
        files = {other["candidate"]: other["file"] for other in self.others.values()}
        if self.chosen is not None:
            files[self.chosen] = self.model_file
        return {candidate: name for candidate, name in files.items() if name}


def model_file(provenance: Mapping[str, Any]) -> str:
    """Return the improved model's file name, or "" if it could be saved only as a pickle."""
    suffix = provenance["members"]["suffix"]
    return suffix and f"improved{suffix}"


def record_of(
    alternatives: Alternatives,
    goal: Goal,
    at_most: float | None,
    seed: int,
    provenance: dict[str, Any],
) -> Record:
    """Choose a candidate on the validation rows, and record how all of them fare.

    The choice is made before any candidate has seen a test row. `at_most` is a value of the goal
    that the user needs, if any. Reaching it then takes the place of the rule, whose verdict is only
    recorded.
    """
    admission = alternatives.admission
    table = alternatives.table
    rebuilt = cache(alternatives.rebuilt)

    def on(split: str) -> SplitResults:
        split_data = admission.data.splits[split], goal.cases[split], goal.groupings[split]
        paired = [churn.paired for churn in rebuilt(split)]
        return SplitResults(alternatives.on(split), *split_data, seed, paired)

    val = on("val")
    failed = rejections(admission.rule, table)
    grouping = None
    if GOALS[goal.name].across:
        grouping, judged = judged_across_groups(val, goal, table, failed, at_most)
    else:
        ruled_out = [line.get(RULED_OUT) for line in records(table)]
        judged = val.outcomes(goal.name, failed, at_most, ruled_out)
    chosen = next(iter(np.flatnonzero(judged["outcome"] == CHOSEN).tolist()), None)
    splits = {"val": val, "test": on("test")}
    facts = dict(alternatives.facts)
    if grouping is not None:
        facts |= fair_facts(splits, goal, table, failed, chosen, at_most)
        facts["grouping"] = goal.groupings["test"][grouping][0]
        splits = {name: across_groups(splits[name], goal, name, grouping) for name in splits}
    figures = [
        tried.by_candidate(goal.name).add_prefix(f"{split}_") for split, tried in splits.items()
    ]
    facts["yours"] = {}
    for split, tried in splits.items():
        standing = standings(tried, admission.data, rebuilt(split)).add_prefix(f"{split}_")
        facts["yours"] |= records(standing)[0]
        figures.append(standing[1:].reset_index(drop=True).drop(columns=f"{split}_accuracy"))
    # Candidates with a churn between builds are made of runs. The others differ in strength.
    settings = table.reindex(columns=["runs", "cost"] if val.rebuilt else ["strength"])
    trade_off = settings.join(
        [
            table.filter(_DESCRIBING),
            judged,
            table["val_loss_increase"],
            *figures,
        ]
    )
    lines = [
        {"split": split} | line
        for split, tried in splits.items()
        for line in tried.before_and_after(chosen)
    ]
    summary = _summary(admission, goal, table, chosen) | {"way": alternatives.strategy, **facts}
    trade_off["fails"] = failed
    if chosen is not None:
        on_test = splits["test"].rashomon_set.predictions[chosen]
        summary |= alternatives.about_chosen(chosen, on_test)
    if at_most is not None:
        summary |= {"at_most": at_most, "fails": None if chosen is None else failed[chosen]}
    return Record(
        provenance, summary, pd.DataFrame(lines), trade_off, splits["test"].by_group(chosen)
    )


def _summary(
    admission: Admission, goal: Goal, table: pd.DataFrame, chosen: int | None
) -> dict[str, Any]:
    """Return the summary of a result: the goal, the rule, the data, and whether a model was found.

    `table` has a row for each candidate, and `chosen` is the row of the chosen one, or None.
    """
    data = admission.data
    task = data.task
    rule = admission.rule
    annotations = data.annotations
    return {
        "message": None,
        "found": chosen is not None,
        "goal": goal.name,
        "grouping": None,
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
        "classes": annotations.classes,
        "decisions": task.decision_names or annotations.classes,
        "favourable": annotations.favourable_name(task),
        "positive": goal.cases["test"].positive,
        "columns": annotations.columns,
        "group_columns": list(annotations.groups),
        "rows": {name: len(split) for name, split in data.splits.items()},
        **({"is_cross_validated": True} if data.is_one_table else {}),
        **({"val_source": data.val_source} if data.val_source else {}),
    }
