"""Set all the models that a review has tried in one table, and recommend one."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import pandas as pd

from diverse_tf.data.tables import records
from diverse_tf.improving.fair_choice import MEETS_FOR_LARGE, MEETS_LIMIT
from diverse_tf.improving.record import Record
from diverse_tf.improving.standings import OF_ALL_GROUPS
from diverse_tf.runs.default_limits import CHURN, GROUP_CHURN, RATIO, WITHDRAWN
from diverse_tf.runs.limits import Limit
from diverse_tf.runs.per_run import once_per_run
from diverse_tf.runs.run import Run
from diverse_tf.runs.stated_limits import judged_lines, stated_limits

YOURS = "your model"

_SHOWN = (
    *("loss", "auc", "accuracy", "calibration_slope"),
    *("expected_churn", "withdrawn", "group_churn", "impact_ratio"),
)
COLUMNS = (
    *("goal", "differs", *_SHOWN, "size"),
    *("meets", "fails", "not_measured", "as_good", "outcome", "recommended", "file", "code"),
)
# The column of a record's standings that each limit bounds.
_OF_DEFAULTS = {
    CHURN: "expected_churn",
    WITHDRAWN: "withdrawn",
    GROUP_CHURN: "group_churn",
    RATIO: "impact_ratio",
}
_OF_STATED = {
    CHURN.figure: "expected_churn",
    WITHDRAWN.figure: "withdrawn",
    GROUP_CHURN.figure: f"group_churn{OF_ALL_GROUPS}",
    RATIO.figure: f"impact_ratio{OF_ALL_GROUPS}",
    "gap.selection_rate": f"selection_gap{OF_ALL_GROUPS}",
    "reference_accuracy.test": "accuracy",
    "reference_loss.test": "loss",
}


class Standing(NamedTuple):
    """Holds a model's value under each limit on one split, or None where it was not measured."""

    values: dict[Limit, float | None]

    @property
    def meets(self) -> list[Limit]:
        """The limits that its values are within."""
        measured = {limit: value for limit, value in self.values.items() if value is not None}
        return [limit for limit, value in measured.items() if limit.admits(value)]

    @property
    def fails(self) -> list[Limit]:
        """The limits that its values are beyond."""
        return [limit for limit in self.values if limit not in (*self.meets, *self.not_measured)]

    @property
    def not_measured(self) -> list[Limit]:
        """The limits that only a review of this model can judge."""
        return [limit for limit, value in self.values.items() if value is None]

    @property
    def excess(self) -> float:
        """How far it is beyond the limits that it fails, in all, as shares of each."""
        return sum(map(self.beyond, self.fails))

    def beyond(self, limit: Limit) -> float:
        """Return how far it is beyond a limit that it fails, as a share of the limit."""
        return abs((self.values[limit] or 0) - limit.limit) / (abs(limit.limit) or 1)

    def or_else(self, other: "Standing") -> "Standing":
        """Return this standing, with the values of the `other` where it has none."""
        return Standing(
            {
                limit: other.values[limit] if value is None else value
                for limit, value in self.values.items()
            }
        )


class Recommendation(NamedTuple):
    """Names the recommended model: the `candidate` of the `record` that a `step` has made.

    `yours` and `its` say how the two models stand on the test rows.
    """

    step: str
    record: Record
    candidate: int
    yours: Standing
    its: Standing

    @property
    def file(self) -> str | None:
        """The model's path in the run's folder, unless it could be saved only as a pickle."""
        file = self.record.model_files.get(self.candidate)
        return file and f"{self.step}/{file}"

    @property
    def line(self) -> dict[str, Any]:
        """The model's line of the record's `trade_off`."""
        return records(self.record.trade_off)[self.candidate]

    @property
    def mends(self) -> list[Limit]:
        """The limits that it meets, and the user's model does not."""
        return [limit for limit in self.its.meets if limit in self.yours.fails]

    @property
    def narrows(self) -> list[Limit]:
        """The limits that both models fail, and that it is nearer to."""
        failed_by_both = (limit for limit in self.its.fails if limit in self.yours.fails)
        return [
            limit for limit in failed_by_both if self.its.beyond(limit) < self.yours.beyond(limit)
        ]

    def facts(self) -> dict[str, Any]:
        """Return the summary's entry."""
        limits = {"mends": self.mends, "fails": self.its.fails}
        limits["not_measured"] = self.its.not_measured
        by_name = {name: [limit.figure for limit in listed] for name, listed in limits.items()}
        differs = self.line.get("differs")
        return {"goal": self.step, "differs": differs, "file": self.file, **by_name}


@once_per_run
def recommendation(run: Run) -> Recommendation | None:
    """Return the model that meets the most limits, of those that the goals hand over.

    Those are as good as the user's, and gain beyond chance among all that were tried. Only the
    validation figures count. A tie goes to the one that is nearest to the limits that it fails, and
    none is recommended that meets fewer than the user's model.
    """
    limits = limits_of(run)
    yours = _your_figures(run)
    on_val = _standing(yours, limits, "val")
    ranked = []
    for step, record in run.records.items():
        for candidate in _as_good_and_better(record):
            line = records(record.trade_off)[candidate]
            # What was not measured for it counts as unchanged, so that it decides nothing.
            standing = _standing(line, limits, "val").or_else(on_val)
            if len(standing.meets) >= len(on_val.meets):
                on_test = (_standing(figures, limits, "test") for figures in (yours, line))
                rank = -len(standing.meets), standing.excess
                ranked.append((rank, Recommendation(step, record, candidate, *on_test)))
    return min(ranked, key=lambda pair: pair[0])[1] if ranked else None


def _as_good_and_better(record: Record) -> Iterator[int]:
    """Yield the record's models that meet the rule, and whose gain chance does not explain."""
    if record.chosen is not None and not record.summary.get("fails"):
        yield record.chosen
    for role in (MEETS_LIMIT, MEETS_FOR_LARGE):
        if (other := record.others.get(role)) and not other["fails"]:
            yield other["candidate"]


def alternatives_table(run: Run) -> pd.DataFrame:
    """Return the user's model and every model that was tried, with their test figures."""
    if not run.records:
        return pd.DataFrame(columns=COLUMNS)
    limits = limits_of(run)
    recommended = recommendation(run)
    yours = _your_figures(run) | {"differs": YOURS, "size": 1.0}
    lines = [_line(yours, limits) | {"as_good": True, "recommended": False}]
    for step, record in run.records.items():
        best = recommended.candidate if recommended and recommended.step == step else None
        for number, line in enumerate(_lines_of(step, record, limits)):
            lines.append(line | {"recommended": number == best})
    table = pd.DataFrame(lines).reindex(columns=COLUMNS)
    return table.astype(dict.fromkeys([*_SHOWN, "size"], float))


def _lines_of(step: str, record: Record, limits: Mapping[Limit, str]) -> Iterator[dict[str, Any]]:
    """Yield the table's line for each candidate of one record."""
    files = record.model_files
    for number, figures in enumerate(records(record.trade_off)):
        file = files.get(number)
        yield _line(figures, limits) | {
            "goal": step,
            "as_good": not (figures.get("fails") or figures["outcome"].startswith("fails")),
            "outcome": figures["outcome"],
            "file": file and f"{step}/{file}",
            "code": figures.get("code"),
        }


def _line(figures: Mapping[str, Any], limits: Mapping[Limit, str]) -> dict[str, Any]:
    """Return what the table says of any model, from its figures in a record."""
    standing = _standing(figures, limits, "test")
    line = {name: figures.get(f"test_{name}") for name in _SHOWN}
    for name in ("meets", "fails", "not_measured"):
        line[name] = ", ".join(limit.figure for limit in getattr(standing, name))
    # An ensemble's size is that of its runs together.
    return line | {
        "differs": figures.get("differs"),
        "size": figures.get("size") or figures.get("cost"),
    }


def limits_of(run: Run) -> dict[Limit, str]:
    """Return the review's limits, each with its column of the standings, or "" if it has none."""
    if stated := stated_limits(run):
        return {limit: _OF_STATED.get(limit.figure, "") for limit in stated}
    lines = judged_lines(run).values()
    limits = (Limit(line["figure"], line["side"], line["limit"]) for line in lines)
    return {limit: _OF_DEFAULTS.get(limit, "") for limit in limits}


def _your_figures(run: Run) -> dict[str, Any]:
    """Return the figures of the user's model that any record has."""
    figures: dict[str, Any] = {}
    for record in run.records.values():
        measured = record.summary.get("yours", {})
        figures = {name: value for name, value in measured.items() if value is not None} | figures
    # The review's own churn rests on all its refits, and a record's on only the first few.
    judged = {figure: line["value"] for figure, line in judged_lines(run).items()}
    for limit, column in limits_of(run).items():
        if column and judged.get(limit.figure) is not None:
            figures[f"test_{column}"] = judged[limit.figure]
    return figures


def _standing(figures: Mapping[str, Any], limits: Mapping[Limit, str], split: str) -> Standing:
    return Standing({limit: figures.get(f"{split}_{column}") for limit, column in limits.items()})
