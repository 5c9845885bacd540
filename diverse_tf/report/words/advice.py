"""Recommend next steps, each only where a figure of the run supports it."""

from collections.abc import Iterator
from typing import NamedTuple, cast

import pandas as pd

from diverse_tf.analysis.changes import losing
from diverse_tf.analysis.differences import LEVEL
from diverse_tf.analysis.reference_metrics import is_majority_better, referral
from diverse_tf.report.words.comparison import failed_rule
from diverse_tf.report.words.groups import clearest_group, least_selected
from diverse_tf.report.words.recommendation import (
    costlier_models,
    recommended_name,
    what_to_try,
    why_recommended,
)
from diverse_tf.report.words.rule import reference_name
from diverse_tf.report.words.verdict import is_invalidated
from diverse_tf.runs.limits import FAILED, MET
from diverse_tf.runs.names import decision_name
from diverse_tf.runs.recommendation import recommendation
from diverse_tf.runs.run import Run, other_members
from diverse_tf.runs.sources import source_of
from diverse_tf.runs.stated_limits import LimitCheck, judge_limits

_MAX_REFERRED_SHARE = 0.5
_NEW_FOLDER = ", into a new folder"
_ANY_LIMIT = ("",)


class Advice(NamedTuple):
    """Hold a recommended next step and its reason.

    `section` is the section of the page that has more. The step addresses each limit whose figure's
    name contains one of `answers`.
    """

    step: str
    reason: str
    section: str = "method"
    answers: tuple[str, ...] = ()


def advice(run: Run) -> list[Advice]:
    """Return the next steps, the main one first.

    That is the step that addresses an unmet limit, or else the most serious one.
    """
    if is_invalidated(run):
        step = "Mend that," if run.summary["review"] else "Resolve the caveats"
        return [
            Advice(step, f"and run this again{_NEW_FOLDER}. Until then, decide nothing.", "caveats")
        ]
    if run.summary["changes"]:
        return [_before_replacing(run)]
    if other_members(run.summary):
        advisers = (
            *(_better_models, _selection, _groups, _fairer_search, _referral),
            *(_decision, _majority, _retraining, _longer_search),
        )
        steps = [step for adviser in advisers for step in adviser(run)]
    else:
        steps = [
            *_better_models(run),
            Advice("Run it again with other settings.", run.summary["message"]),
        ]
    limit_check = judge_limits(run)
    return _with_limits(run, limit_check, steps) if limit_check else steps


def _with_limits(run: Run, limit_check: LimitCheck, steps: list[Advice]) -> list[Advice]:
    """Put first the step that the limits call for: sign, wait, or address a failure.

    If none of `steps` addresses a failed limit, general advice on the failure comes first.
    """
    if limit_check.passed:
        reason = (
            "First check that the limits are the ones that you need, and read the findings below."
        )
        return [Advice("Sign this review.", reason, "signature"), *steps]
    failed_figures = " ".join(line.limit.figure for line in limit_check.having(FAILED))
    if not failed_figures:
        reason = (
            f"Settle what is undecided, as each such line says, and run this again{_NEW_FOLDER}."
        )
        return [Advice("Do not sign yet.", reason, "limits"), *steps]
    answering = [step for step in steps if any(name in failed_figures for name in step.answers)]
    rest = [step for step in steps if step not in answering]
    return [*(answering or [_before_releasing(run, limit_check)]), *rest]


def _before_releasing(run: Run, limit_check: LimitCheck) -> Advice:
    """Advise against a release, for a failed limit that no other step addresses.

    If the only unmet limit is a stated one on the ratio of selection rates, and chance could
    explain every gap in those rates, advise more test rows instead.
    """
    unmet = {line.limit.figure for line in limit_check.lines if line.status != MET}
    if not limit_check.are_defaults and unmet == {"ratio.selection_rate"}:
        p_values = run.gaps.query("measure == 'selection_rate'").get("p_value", pd.Series())
        if (p_values >= LEVEL).any() and not (p_values < LEVEL).any():
            return Advice(
                "Measure the groups on more test rows.",
                "Their rates fail the limit, but chance could explain the difference.",
                "groups",
            )
    reason = "Mend what fails, or have the limit changed."
    return Advice("Do not release the model yet.", reason, "limits")


def _before_replacing(run: Run) -> Advice:
    """Advise whether the newer of two compared versions can replace the older."""
    if failed_rule(run):
        reason = "The new one is not good enough on the validation rows."
        return Advice("Do not replace the model yet.", reason, "method")
    if not (changed := run.summary["changes"]["changed"]):
        return Advice("You can replace the model.", "No test decision changes.", "changes")
    cases = f"{changed:,} cases that change"
    favourable = run.annotations.favourable
    has_favourable = favourable is not None and run.rashomon_set.task.is_binary
    # The first line of `run.changes` covers all the test rows.
    if has_favourable and (lost := run.changes[losing(cast(int, favourable))][0]):
        cases = f"{lost:,} cases that lose {decision_name(run, favourable)!r}"
    return Advice(f"Read the {cases}", "before you replace the model.", "cases")


def _selection(run: Run) -> Iterator[Advice]:
    if least_favoured := least_selected(run):
        disparity, reason = least_favoured
        yield Advice(f"Find out why {disparity}.", reason, "groups", ("selection_rate",))


def _is_only_a_search(run: Run) -> bool:
    """Return whether the run is a search outside a review, which has tried the other steps."""
    return source_of(run.summary).is_searched and not run.summary["review"]


def _groups(run: Run) -> Iterator[Advice]:
    if worst_off := clearest_group(run):
        group, reason = worst_off
        yield Advice(f"Look into {group}.", reason, "groups")


def _better_models(run: Run) -> Iterator[Advice]:
    """Name the recommended model or say that there is none, and then any that costs more."""
    if recommended := recommendation(run):
        step = f"Review {recommended_name(recommended)}, the best model that was found."
        yield Advice(step, why_recommended(run, recommended), "better", _ANY_LIMIT)
    if costlier := costlier_models(run, recommended):
        step = "Weigh the model that meets the limit between groups."
        yield Advice(step, " ".join(costlier), "better", ("selection_rate",))
    limits = run.summary["limits"]
    if run.records and not recommended and limits and not limits["passed"]:
        yield Advice("Look further for a better model.", what_to_try(run), "better")


def _fairer_search(run: Run) -> Iterator[Advice]:
    """Suggest looking for a fairer model, if a plain search finds a gap beyond chance."""
    if _is_only_a_search(run) and len(run.gaps) and (run.gaps["p_value"] < LEVEL).any():
        yield Advice(
            "Look for a fairer model.",
            "The groups' rates differ beyond chance, and a review tries to narrow that.",
            "groups",
        )


def _referral(run: Run) -> Iterator[Advice]:
    """Advise which cases to send to a person: the contested ones, or the least confident.

    A case is contested if some equally good model decides it otherwise. Referring those is advised
    if they hold more of the model's errors beyond chance, or if there are no labels to tell.
    """
    if run.summary.get("folds"):  # the rows that are contested there are not the model's own
        return
    if run.summary["forecast"] or not (ambiguity := run.summary["ambiguity"]):
        return
    if ambiguity > _MAX_REFERRED_SHARE:
        yield Advice(
            "Do not treat a single decision as settled.",
            "Most are contested, which is too many to refer to a person.",
            "cases",
        )
        return
    strategies = referral(run.rashomon_set, run.is_contested)
    reference = reference_name(run.summary)
    overlap = f"{strategies.shared / strategies.rows:.0%} of the contested decisions"
    if strategies.errors is None or strategies.errors_by_confidence is None:
        yield Advice(
            "Refer the contested cases to a person.",
            f"Taking as many that {reference} is least sure of would cover {overlap}.",
            "referral",
        )
    elif strategies.is_better:
        yield Advice(
            "Refer the contested cases to a person.",
            f"They hold {_errors(strategies.errors)}, "
            f"against {strategies.errors_by_confidence:,} among as "
            f"many that {reference} is least sure of.",
            "referral",
        )
    else:
        within_chance = (
            ", which is within chance"
            if strategies.errors_by_confidence < strategies.errors
            else ""
        )
        yield Advice(
            f"Refer the cases that {reference} is least sure of.",
            f"The {ambiguity:.0%} that are least sure hold "
            f"{_errors(strategies.errors_by_confidence)}, against "
            f"{strategies.errors:,} among the contested ones{within_chance}. "
            f"They need no other model, and cover {overlap}.",
            "referral",
        )


def _decision(run: Run) -> Iterator[Advice]:
    """Ask for a decision rule if the model only predicts a quantity."""
    if not run.rashomon_set.task.decides:
        yield Advice(
            "Say what is decided with the prediction.",
            "Given a threshold or a number to select, this page counts the decisions that change.",
        )


def _majority(run: Run) -> Iterator[Advice]:
    """Suggest the majority vote, but never for a search, whose members were made to disagree."""
    summary = run.summary
    if not source_of(summary).is_searched and is_majority_better(run.rashomon_set):
        yield Advice(
            "Consider the models' majority vote.",
            f"It is {summary['majority_accuracy']:.1%} accurate, where {reference_name(summary)} "
            f"is {summary['reference_accuracy']['test']:.1%}, and the gain is beyond chance.",
        )


def _retraining(run: Run) -> Iterator[Advice]:
    """Point to the cases that retraining would change, or suggest a forecast after a search."""
    if run.summary["expected_churn"]:
        yield Advice(
            "Before you retrain, read the cases that are likely to change.",
            "The table of cases lists them first.",
            "cases",
        )
    elif run.summary["expected_change"]:
        yield Advice(
            "Before you retrain, read the cases that will move most.",
            "They are listed first.",
            "cases",
        )
    elif _is_only_a_search(run):
        yield Advice("Run a forecast", "to learn what retraining will change.")


def _longer_search(run: Run) -> Iterator[Advice]:
    if source_of(run.summary).is_searched and run.summary["levelled_off"] is False:
        reason = "It was still finding more. Raise --candidates (candidates=)."
        yield Advice("Give the search more candidates.", reason)


def _errors(count: int) -> str:
    return f"{count:,} error{'' if count == 1 else 's'}"
