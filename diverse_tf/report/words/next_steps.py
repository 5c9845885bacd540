"""Say what has to be done next about a review's limits."""

from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from diverse_tf.analysis.differences import LEVEL
from diverse_tf.report.words.disparity import leading_columns
from diverse_tf.report.words.limit_names import Concern, figure_words
from diverse_tf.report.words.recommendation import (
    fairer_models,
    recommended_name,
    what_it_mends,
    what_to_try,
)
from diverse_tf.report.words.release import deciding_lines
from diverse_tf.runs.action import RELEASE, REPLACE, action_for
from diverse_tf.runs.default_limits import RATIO
from diverse_tf.runs.judging import with_more_data
from diverse_tf.runs.limits import FAILED, UNDECIDED, Judgement
from diverse_tf.runs.recommendation import recommendation
from diverse_tf.runs.run import Run
from diverse_tf.runs.stated_limits import LimitCheck

_OWN_LIMITS = (
    "write down why, and run this review again with limits that allow it (the options --min and "
    "--max)"
)


class Advice(NamedTuple):
    """Hold a recommended step and its reason.

    `section` is the target of its link, as `report.links` describes: the part that has more.
    """

    step: str
    reason: str
    section: str = "method"

    def __str__(self) -> str:
        return f"{self.step} {self.reason}"


def required_steps(run: Run, limit_check: LimitCheck) -> list[Advice]:
    """Return the steps that stand between the model and its release. There is at least one."""
    action = action_for(run, limit_check)
    if action == RELEASE:
        return [_signing(run, limit_check)]
    if action == REPLACE:
        return [
            _review_the_recommended(
                run, "Run this review on {}, and release that model if it passes."
            )
        ]
    if not limit_check.having(FAILED):
        return list(settling_steps(limit_check))
    steps = [
        _answer_to(run, limit_check, concern, line)
        for concern, line in deciding_lines(run, limit_check).items()
    ]
    return list(dict.fromkeys(steps))


def settling_steps(limit_check: LimitCheck) -> Iterator[Advice]:
    """Yield what would decide the undecided limits. One step covers all that need more data."""
    undecided = limit_check.having(UNDECIDED)
    needs: dict[str, int] = {}
    for line in undecided:
        for option, count in (line.needs or {}).items():
            needs[option] = max(count, needs.get(option, 0))
    if others := dict.fromkeys(line.to_decide for line in undecided if line.needs is None):
        yield Advice(
            "Settle what is undecided, and run this review again.", " ".join(others), "limits"
        )
    if needs:
        yield Advice("Run this review again with more evidence.", with_more_data(needs), "limits")
    if any(line.needs == {} for line in undecided):
        yield Advice(
            "Have the model's owner decide whether to accept a figure this near its limit.",
            f"No realistic amount of data would settle it. If so, {_OWN_LIMITS}. If not, treat the "
            "limit as failed, and do not release the model.",
            "limits",
        )


def _signing(run: Run, limit_check: LimitCheck) -> Advice:
    """Ask for a signature, after what the limits leave to the reader."""
    reason = "Before you do, judge whether the limits below suit the model's use"
    if limit_check.are_defaults:
        reason += ", and whether it is accurate enough, which they do not cover"
    if not run.annotations.groups:
        reason += (
            ". If it could treat some group of people unfairly, first run this review again with "
            "those groups named (the option --group)"
        )
    return Advice("Sign this review.", f"{reason}.", "signature")


def _answer_to(run: Run, limit_check: LimitCheck, concern: Concern, line: Judgement) -> Advice:
    """Return the step for the failed limit that stands for a concern."""
    if line.value is None:  # a stated limit fails where its figure is missing
        reason = "or drop its limit, and run this review again."
        return Advice("Supply what the missing figure needs,", reason, "limits")
    recommended = recommendation(run)
    mended = recommended.mends if recommended else []
    if concern in (figure_words(run, limit.figure).concern for limit in mended):
        return _review_the_recommended(run, "Run this review on {} instead.")
    if concern == Concern.UPDATE:
        return Advice(
            "Stay with the old model, the one that is in use now.",
            "Find out what differs in the new one's data, columns or settings, put that right, and "
            "run this review again.",
            "changes",
        )
    if concern == Concern.FAIRNESS:
        return _about_a_gap(run, limit_check, line)
    if concern == Concern.STEADINESS:
        if recommended and line.limit in recommended.narrows:
            return _review_the_recommended(run, "Start from the steadier model {}.")
        return Advice(
            "Train a steadier model, and run this review on that.", what_to_try(run), "better"
        )
    return Advice(
        "Mend what fails,", "or have the limit changed, and run this review again.", "limits"
    )


def _review_the_recommended(run: Run, step: str) -> Advice:
    """Return a `step` that names the recommended model, with what that mends."""
    recommended = recommendation(run)
    assert recommended
    reason = what_it_mends(run, recommended)
    return Advice(step.format(recommended_name(recommended)), reason, "better")


def _about_a_gap(run: Run, limit_check: LimitCheck, line: Judgement) -> Advice:
    """Ask for a decision on a gap between groups, and say what follows from either answer.

    Where chance could explain every gap that fails a stated ratio, ask for more test rows instead.
    """
    if not limit_check.are_defaults and line.limit.figure == RATIO.figure:
        p_values = run.gaps.query("measure == 'selection_rate'").get("p_value", pd.Series())
        if (p_values >= LEVEL).any() and not (p_values < LEVEL).any():
            return Advice(
                "Measure the groups on more test rows.",
                "Their rates fail the limit, but chance could explain the difference.",
                "groups",
            )
    # A page without rows gives no columns for a group that it may not name.
    has_columns = line.disparity and not line.is_private and leading_columns(run, line.disparity)
    question = "those columns are a fair ground for" if has_columns else "anything justifies"
    remedy = "train it again without them." if has_columns else "train a fairer model."
    if fairer := next(fairer_models(run), None):
        verb = "start from" if fairer.is_short else "run this review on"
        remedy = f"{verb} the fairer model {fairer.name} instead. {fairer.effects}"
    return Advice(
        f"Have the model's owner decide whether {question} that gap.",
        f"If so, {_OWN_LIMITS}. If not, {remedy}",
        "groups",
    )
