"""Recommend next steps, each only where a figure of the run supports it."""

from collections.abc import Iterator
from typing import NamedTuple

from diverse_tf.analysis.differences import LEVEL
from diverse_tf.analysis.reference_metrics import is_majority_better, referral
from diverse_tf.report.case_filters import LIKELY, POSSIBLE
from diverse_tf.report.links import Chance, to_cases, to_referral
from diverse_tf.report.words.comparison import failed_rule
from diverse_tf.report.words.disparity import why_uneven
from diverse_tf.report.words.groups import clearest_group
from diverse_tf.report.words.next_steps import Advice, required_steps, settling_steps
from diverse_tf.report.words.recommendation import (
    fairer_models,
    recommended_name,
    why_recommended,
)
from diverse_tf.report.words.rule import reference_name
from diverse_tf.report.words.verdict import is_invalidated, is_of_two_versions
from diverse_tf.runs.default_limits import NO_OTHER_MODEL
from diverse_tf.runs.names import decision_name
from diverse_tf.runs.per_run import once_per_run
from diverse_tf.runs.recommendation import recommendation
from diverse_tf.runs.run import Run, other_members
from diverse_tf.runs.sources import source_of
from diverse_tf.runs.stated_limits import judge_limits
from diverse_tf.runs.uneven import clearly_uneven_pairs, has_pair_beyond_a_limit
from diverse_tf.runs.update import UPDATE

_MAX_REFERRED_SHARE = 0.5


class Steps(NamedTuple):
    """Holds the steps that come `first`, and the `further` ones."""

    first: list[Advice]
    further: list[Advice]


def advice(run: Run) -> list[Advice]:
    """Return all the next steps, the main one first."""
    first, further = steps_for(run)
    return [*first, *further]


@once_per_run
def steps_for(run: Run) -> Steps:
    """Return the next steps.

    In a review, the first are those that its limits call for. Otherwise it is the most serious one.
    """
    if is_invalidated(run):
        step = "Mend that," if run.summary["review"] else "Resolve the caveats"
        reason = "and run this again, into a new folder. Until then, decide nothing."
        return Steps([Advice(step, reason, "caveats")], [])
    if is_of_two_versions(run):
        main_step, *further = _before_replacing(run)
        return Steps([main_step], further)
    advisers = (
        *(_selection, _groups, _fairer_search, _referral),
        *(_decision, _majority, _retraining, _longer_search),
    )
    has_others = other_members(run.summary)
    steps = [step for adviser in advisers for step in adviser(run)] if has_others else []
    if (limit_check := judge_limits(run)) is None:
        if not has_others:
            steps = [Advice("Run it again with other settings.", NO_OTHER_MODEL)]
        return Steps(steps[:1], steps[1:])
    first = required_steps(run, limit_check)
    steps = [*_better_models(run, first), *settling_steps(limit_check), *steps]
    return Steps(first, [step for step in steps if step not in first])


def _before_replacing(run: Run) -> Iterator[Advice]:
    """Advise whether the newer of two compared versions can replace the older, and what to read."""
    facts = run.summary[UPDATE]
    hold = "Do not replace the model yet."
    if failed_rule(run):
        yield Advice(hold, "The new one is not good enough on the validation rows.")
    elif not facts["changed"]:
        yield Advice("You can replace the model.", "Nothing changes for any test case.", "changes")
    elif facts["worse"] and not facts["better"]:
        yield Advice(hold, "The new one is clearly less accurate.", "changes")
    elif facts["unjustified"]:
        reason = "It changes more than retraining would, and is not clearly more accurate."
        yield Advice(hold, reason, "changes")
    elif facts["unjustified"] is False:
        reason = "The change is no more than retraining makes."
        reason = "The new one is clearly more accurate." if facts["better"] else reason
        yield Advice("You can replace the model.", reason, "changes")
    if facts["changed"]:
        cases, target = _changed_cases(run)
        yield Advice(f"Read the {cases}", "before you replace the model.", target)


def _changed_cases(run: Run) -> tuple[str, str]:
    """Name the cases that matter most in an update, and return the target that shows them."""
    facts = run.summary[UPDATE]
    task = run.rashomon_set.task
    if not task.decides:
        return "cases that move most", to_cases(run)
    favourable = run.annotations.favourable
    if favourable is not None and task.is_binary and facts["lost"]:
        cases = f"{facts['lost']:,} cases that lose {decision_name(run, favourable)!r}"
        return cases, to_cases(run, change=(favourable, 1 - favourable))
    return f"{facts['changed_rows']:,} cases that change", to_cases(run, change="changed")


def _selection(run: Run) -> Iterator[Advice]:
    """Ask for a decision on the widest gap between groups, unless a limit covers it."""
    if not (pairs := clearly_uneven_pairs(run)) or has_pair_beyond_a_limit(run):
        return
    disparity = pairs[0]
    sentences = [str(disparity), *why_uneven(run, disparity)]
    if run.annotations.favourable is None:
        sentences.append("Which of the two is worse off depends on the decision that people want.")
    step = f"Decide whether it is justified that {disparity.gets} less often."
    yield Advice(step, " ".join(sentences), "groups")


def _is_only_a_search(run: Run) -> bool:
    """Return whether the run is a search outside a review, which has tried the other steps."""
    return source_of(run.summary).is_searched and not run.summary["review"]


def _groups(run: Run) -> Iterator[Advice]:
    if worst_off := clearest_group(run):
        (grouping, group), reason = worst_off
        target = to_cases(run, group=(grouping, group))
        yield Advice(f"Look into the group {group!r} ({grouping}).", reason, target)


def _better_models(run: Run, first: list[Advice]) -> Iterator[Advice]:
    """Name the recommended model, and any that costs more, unless the `first` steps have."""
    told = " ".join(map(str, first))
    recommended = recommendation(run)
    if recommended and (name := recommended_name(recommended)) not in told:
        step = f"Consider {name}, the best other model that was found."
        yield Advice(step, why_recommended(run, recommended), "better")
    named = recommended and (recommended.step, recommended.candidate)
    for model in fairer_models(run):
        if model.place != named and model.name not in told:
            reason = f"It was made to meet the limit between groups{model.scope}. {model.effects}"
            yield Advice(f"Weigh the fairer model {model.name}.", reason, "better")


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
            to_cases(run, contested=True),
        )
        return
    strategies = referral(run.rashomon_set, run.is_contested)
    reference = reference_name(run.summary)
    overlap = f"{strategies.shared / strategies.rows:.0%} of the contested decisions"
    if strategies.errors is None or strategies.errors_by_confidence is None:
        yield Advice(
            "Refer the contested cases to a person.",
            f"Taking as many that {reference} is least sure of would cover {overlap}.",
            to_referral(run, "contested"),
        )
    elif strategies.is_better:
        yield Advice(
            "Refer the contested cases to a person.",
            f"They hold {_errors(strategies.errors)}, "
            f"against {strategies.errors_by_confidence:,} among as "
            f"many that {reference} is least sure of.",
            to_referral(run, "contested"),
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
            to_referral(run, "least sure"),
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
            to_cases(run, chance=_highest_chance(run)),
        )
    elif run.summary["expected_change"]:
        yield Advice(
            "Before you retrain, read the cases that will move most.",
            "They are listed first.",
            to_cases(run),
        )
    elif _is_only_a_search(run):
        yield Advice("Run a forecast", "to learn what retraining will change.")


def _highest_chance(run: Run) -> Chance | None:
    """Return the highest band of the chance of a change that has any case, above the lowest."""
    highest = max(run.by_row.measured_rows.get("flip_probability", [0]))
    return "likely" if highest >= LIKELY else "possible" if highest >= POSSIBLE else None


def _longer_search(run: Run) -> Iterator[Advice]:
    if source_of(run.summary).is_searched and run.summary["levelled_off"] is False:
        reason = "It was still finding more. Raise --candidates (candidates=)."
        yield Advice("Give the search more candidates.", reason)


def _errors(count: int) -> str:
    return f"{count:,} error{'' if count == 1 else 's'}"
