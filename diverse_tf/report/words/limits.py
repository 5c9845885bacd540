"""Say in plain words whether a review meets its limits."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from diverse_tf.analysis.groups import JOINER, LEAST_SHARE, is_large
from diverse_tf.data.annotations import SMALL
from diverse_tf.errors import listing
from diverse_tf.report.words.forecast import forecast_cause
from diverse_tf.report.words.rule import quantity
from diverse_tf.runs.limits import FAILED, MET, UNDECIDED, Judgement, Line
from diverse_tf.runs.named_figures import ReviewFigures
from diverse_tf.runs.names import decision_name
from diverse_tf.runs.run import Run
from diverse_tf.runs.stated_limits import LimitCheck

_ORDER = (FAILED, UNDECIDED, MET)
_NO_GROUPS = "Fairness was not checked, since no groups were named."
_PRIVATE = f"That concerns a group of under {SMALL} test rows, which only the full report names."


class LimitLine(NamedTuple):
    """Hold a limit as it is shown.

    `notes` say whom the value is about, and what would decide it.
    """

    status: str
    what: str
    value: str
    interval: str
    limit: str
    notes: str


def outcome(limit_check: LimitCheck) -> str:
    """Say in a sentence whether the model meets its limits."""
    count = len(limit_check.lines)
    failed, undecided = (len(limit_check.having(status)) for status in (FAILED, UNDECIDED))
    limits = "default limit" if limit_check.are_defaults else "limit"
    if count > 1:
        limits += "s"
    are_undecided = f"{'is' if undecided == 1 else 'are'} undecided"
    if failed:
        which = f"{failed} of its {count}" if count > 1 else "its"
        rest = f", and {undecided} {are_undecided}" if undecided else ""
        return f"The model fails {which} {limits}{rest}."
    if undecided:
        which = f"{undecided} of the {count} {are_undecided}" if count > 1 else "it is undecided"
        return f"This review cannot show that the model meets its {limits}: {which}."
    all_of_its = {1: "its", 2: "both of its"}.get(count, f"all {count} of its")
    return f"The model meets {all_of_its} {limits}."


def unchecked(run: Run, limit_check: LimitCheck | None) -> list[str]:
    """Return sentences on what the review holds to no limit, lest a pass be read as covering it.

    That is mostly fairness. `limit_check` is None if no limit applies at all.
    """
    if limit_check is None:
        return [
            "No default limit applies, since the model makes no decision, so this review neither "
            "passes nor fails it.",
            *([] if run.annotations.groups else [_NO_GROUPS]),
        ]
    sentences = (
        []
        if limit_check.are_defaults
        else ["Only the limits that were stated count, and no default."]
    )
    if not run.annotations.groups:
        return [*sentences, _NO_GROUPS]
    if any(line.limit.figure.startswith(("ratio.", "gap.")) for line in limit_check.lines):
        return sentences
    if not limit_check.are_defaults:
        return [*sentences, "None of them is on the groups' rates, so fairness was not checked."]
    if run.summary["by_label"]:
        return [
            "The groups' rates were not held to a limit, since some labels are too rare for it."
        ]
    return ["The groups' rates were not held to a limit, since no class was named favourable."]


def small_groups(run: Run, limit_check: LimitCheck | None, with_rows: bool = True) -> list[str]:
    """Return a sentence on the groups that are too small to have to meet the limits, if any.

    Stated limits leave them out, and they are only counted. Under the default limits they are
    named, except that without `with_rows` a group of under `SMALL` rows stays private.
    """
    if limit_check is None:
        return []
    if not limit_check.are_defaults:
        left_out = int(run.groups["small"].sum()) if len(run.groups) else 0
        sentence = (
            f"Stated limits leave out each group of under {SMALL} test rows: {left_out:,} here."
        )
        return [sentence] if left_out else []
    names = []
    unnamed = 0
    for grouping, codes, groups in run.groupings:
        rows = np.bincount(codes)
        for code in np.flatnonzero(~is_large(rows, len(codes))):
            if with_rows or rows[code] >= SMALL:
                is_single_column = JOINER not in grouping
                names.append(f"{grouping}: {groups[code]}" if is_single_column else groups[code])
            else:
                unnamed += 1
    parts = [listing(names)] if names else []
    if unnamed:
        parts.append(f"{unnamed:,} with under {SMALL} rows, which only the full report names")
    if not parts:
        return []
    return [
        f"A group with under {LEAST_SHARE:.0%} of the test rows can fail a limit, but need not "
        f"meet it, so nothing here clears these: {'; and '.join(parts)}."
    ]


def limit_lines(run: Run, limit_check: LimitCheck, with_rows: bool = True) -> list[LimitLine]:
    """Return the lines to show: those that fail, then the undecided ones, then the rest."""
    lines = []
    remedies_seen = set()
    for line in sorted(limit_check.lines, key=lambda line: _ORDER.index(line.status)):
        formatter = formatter_for(line.limit.figure)
        detail = _PRIVATE if line.is_private and not with_rows else line.detail
        remedy = (
            "The same would decide this." if line.to_decide in remedies_seen else line.to_decide
        )
        remedies_seen |= {line.to_decide} - {""}
        lines.append(
            LimitLine(
                line.status,
                _figure_title(run, line.limit.figure),
                "not measured" if line.value is None else formatter(line.value),
                " to ".join(map(formatter, line.interval or ())),
                f"{'at most' if line.limit.side == 'max' else 'at least'} "
                f"{formatter(line.limit.limit)}",
                f"{detail} {remedy}".strip(),
            )
        )
    return lines


def check_line(line: Judgement) -> Line:
    """Return a limit of a review as a line of `check`."""
    sentences = []
    if line.value is not None:
        ends = " to ".join(f"{end:.4g}" for end in line.interval or ())
        sentences.append(f"It is {line.value:.4g}{f' (95% interval {ends})' if ends else ''}.")
    message = " ".join(filter(None, [*sentences, line.detail, line.to_decide]))
    passed = line.status == MET
    return Line(str(line.limit), passed, message, line.value, line.limit.limit, line.status)


def formatter_for(figure: str) -> Callable[[float], str]:
    """Return the function that writes a value of a limit's figure."""
    if figure.startswith("ratio."):
        return "{:.2f}".format
    return "{:.1%}".format if ReviewFigures().is_share(figure) else quantity


def _figure_title(run: Run, figure: str) -> str:
    """Return a plain title for a limit's figure, such as "worst_group.ambiguity"."""
    root, _, rest = figure.partition(".")
    if root == "worst_group":
        return f"{_figure_title(run, rest)}, in the worst group"
    if root == "ratio":
        return _ratio_title(run)
    is_top_k = run.rashomon_set.task.top_share is not None
    names = {
        "expected_churn": f"Decisions that {forecast_cause(run)} changes",
        "expected_change": f"How far {forecast_cause(run)} moves a prediction",
        "withdrawn": f"Selected rows that {forecast_cause(run)} replaces"
        if is_top_k
        else f"Of the rarer decision, the share that {forecast_cause(run)} takes back",
        "discrepancy": "The most that one equally good model changes",
        "ambiguity": "Decisions that some equally good model changes",
        "reference_accuracy.test": "Accuracy",
    }
    fallback = figure.replace("gap.", "gap in ").replace("_", " ").replace(".", ", ")
    return names.get(figure, fallback.capitalize())


def _ratio_title(run: Run) -> str:
    """Name the ratio of selection rates.

    Without `favourable`, a stated limit is on class 1, and the default on every decision.
    """
    is_stated = bool(run.provenance["settings"].get("min") or run.provenance["settings"].get("max"))
    decision = run.positive if is_stated else run.annotations.favourable
    name = "a decision" if decision is None else repr(decision_name(run, decision))
    return f"The lowest rate of {name} in a group, divided by the highest"
