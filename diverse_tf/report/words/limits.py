"""Say in plain words whether a review meets its limits."""

from typing import NamedTuple

import numpy as np

from diverse_tf.analysis.groups import JOINER, is_large
from diverse_tf.data.annotations import SMALL
from diverse_tf.errors import listing
from diverse_tf.report.words.forecast import is_another_training
from diverse_tf.report.words.limit_names import (
    bound_of,
    figure_words,
    formatter_for,
    what_retraining_is,
)
from diverse_tf.runs.default_limits import UNJUSTIFIED
from diverse_tf.runs.limits import FAILED, MET, UNDECIDED, Judgement, Line
from diverse_tf.runs.run import Run
from diverse_tf.runs.stated_limits import LimitCheck

_ORDER = (FAILED, UNDECIDED, MET)
_NO_GROUPS = (
    "Fairness was not checked. If the cases concern people, ask the model's builder for a review "
    "that compares groups, such as women and men."
)
_JUSTIFIED = "An update must change no more than retraining does, or else be clearly more accurate"
_APART = "Only this limit compares the two models. The others are on the new one alone."
_PRIVATE = f"That concerns a group of under {SMALL} test rows, which only the full report names."


class LimitLine(NamedTuple):
    """Hold a limit as it is shown.

    `notes` say whom the value is about.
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
    limits = "standard limit" if limit_check.are_defaults else "limit"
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


def covers_fairness(limit_check: LimitCheck) -> bool:
    """Return whether some limit is on the groups' rates."""
    return any(line.limit.figure.startswith(("ratio.", "gap.")) for line in limit_check.lines)


def unchecked(run: Run, limit_check: LimitCheck) -> list[str]:
    """Return sentences on what the review holds to no limit, lest a pass be read as covering it.

    That is mostly fairness.
    """
    sentences = (
        []
        if limit_check.are_defaults
        else ["Only the limits that were stated count, and no default."]
    )
    if not run.annotations.groups:
        return [*sentences, _NO_GROUPS]
    if covers_fairness(limit_check):
        return sentences
    if not limit_check.are_defaults:
        return [*sentences, "None of them is on the groups' rates, so fairness was not checked."]
    if not run.rashomon_set.task.decides:
        return ["Fairness was held to no limit, since the model makes no decision."]
    if run.summary["by_label"]:
        return [
            "The groups' rates were not held to a limit, since some labels are too rare for it."
        ]
    return ["The groups' rates were not held to a limit, since no class was named favourable."]


def small_groups(run: Run, limit_check: LimitCheck, with_rows: bool = True) -> list[str]:
    """Return a sentence on the groups that are too small to have to meet the limits, if any.

    Stated limits leave them out, and they are only counted. Under the default limits they are
    named, except that without `with_rows` a group of under `SMALL` rows stays private.
    """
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
        "These groups have too few cases for this review to show that they are treated fairly: "
        f"{'; and '.join(parts)}."
    ]


def limit_lines(run: Run, limit_check: LimitCheck, with_rows: bool = True) -> list[LimitLine]:
    """Return the lines to show: those that fail, then the undecided ones, then the rest."""
    lines = []
    for line in sorted(limit_check.lines, key=lambda line: _ORDER.index(line.status)):
        if line.limit == UNJUSTIFIED:  # it reads better as a demand than as a figure
            lines.append(LimitLine(line.status, _JUSTIFIED, "", "", "", _APART))
            continue
        formatter = formatter_for(line.limit.figure)
        lines.append(
            LimitLine(
                line.status,
                figure_words(run, line.limit.figure).title,
                "not measured" if line.value is None else formatter(line.value),
                " to ".join(map(formatter, line.interval or ())),
                bound_of(line.limit),
                detail_of(line, with_rows),
            )
        )
    return lines


def detail_of(line: Judgement, with_rows: bool) -> str:
    """Return whom a limit's value is about. Without `with_rows`, a small group is not named."""
    return _PRIVATE if line.is_private and not with_rows else line.detail


def is_too_close(line: Judgement) -> bool:
    """Return whether a limit is undecided with its interval on both sides of it."""
    if line.status != UNDECIDED or line.interval is None:
        return False
    return line.interval[0] <= line.limit.limit <= line.interval[1]


def how_to_read(run: Run, limit_check: LimitCheck) -> list[str]:
    """Say what the table of limits means by its terms, and where its limits come from."""
    sentences = []
    if run.retrained and not is_another_training(run):
        sentences.append(f"Retraining means {what_retraining_is(run).rstrip(',')}.")
    sentences.append("An equally good model is a different one that is about as accurate.")
    if any(JOINER in line.detail for line in limit_check.lines):
        sentences.append(f"A group 'A{JOINER}B' has the cases that are both A and B.")
    if not limit_check.are_defaults:
        return sentences
    sentences.append("Each figure is an estimate, and its likely range shows the margin of error.")
    if any(map(is_too_close, limit_check.lines)):
        sentences.append("A result is undecided if the limit lies inside that range.")
    sentences.append(
        "These limits are this tool's, and not law. Whoever is responsible for the model's use may "
        "set others."
    )
    return sentences


def check_line(line: Judgement) -> Line:
    """Return a limit of a review as a line of `check`."""
    sentences = []
    if line.value is not None:
        ends = " to ".join(f"{end:.4g}" for end in line.interval or ())
        sentences.append(f"It is {line.value:.4g}{f' (95% interval {ends})' if ends else ''}.")
    message = " ".join(filter(None, [*sentences, line.detail, line.to_decide]))
    passed = line.status == MET
    return Line(str(line.limit), passed, message, line.value, line.limit.limit, line.status)
