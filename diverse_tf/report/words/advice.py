"""What to do next. Each piece is given only where a figure of the run supports it."""

from collections.abc import Iterator
from typing import NamedTuple, cast

import pandas as pd

from diverse_tf.analysis.changes import losing
from diverse_tf.analysis.differences import LEVEL
from diverse_tf.analysis.yardsticks import is_majority_better, referral
from diverse_tf.improving.goals import STABILITY
from diverse_tf.report.words.comparison import failed_rule
from diverse_tf.report.words.groups import clearest_group, least_selected
from diverse_tf.report.words.improvement import figure_name
from diverse_tf.report.words.rule import reference_name
from diverse_tf.report.words.verdict import is_undone
from diverse_tf.runs.limits import FAILED, MET
from diverse_tf.runs.names import decision_name
from diverse_tf.runs.run import Run, other_members
from diverse_tf.runs.sources import source_of
from diverse_tf.runs.stated_limits import Held, held_to_its_limits

_MOST_REFERRED = 0.5
_ANEW = ", into a new folder"
_ANSWERED_BY = {STABILITY: ("expected_churn", "withdrawn"), "selection_gap": ("selection_rate",)}


class Advice(NamedTuple):
    """`section` is that of the page which has more. It `answers` the limits with any of these in
    their figure's name."""

    step: str
    reason: str
    section: str = "method"
    answers: tuple[str, ...] = ()


def advice(run: Run) -> list[Advice]:
    """Return the next steps. The main one comes first: the one that answers a limit which is not
    met, or else the gravest."""
    if is_undone(run):
        step = "Mend that," if run.summary["review"] else "Resolve the caveats"
        return [Advice(step, f"and run this again{_ANEW}. Until then, decide nothing.", "caveats")]
    if run.summary["changes"]:
        return [_before_replacing(run)]
    if other_members(run.summary):
        pieces = (
            *(_selection, _groups, _better, _fairer_search, _referral),
            *(_decision, _majority, _retraining, _longer_search),
        )
        found = [step for piece in pieces for step in piece(run)]
    else:
        found = [Advice("Run it again with other settings.", run.summary["message"]), *_better(run)]
    held = held_to_its_limits(run)
    return _with_limits(run, held, found) if held else found


def _with_limits(run: Run, held: Held, found: list[Advice]) -> list[Advice]:
    if held.passed:
        said = (
            "First check that the limits are the ones that you need, and read the findings below."
        )
        return [Advice("Sign this review.", said, "signature"), *found]
    failed = " ".join(line.limit.figure for line in held.having(FAILED))
    if not failed:
        said = f"Settle what is undecided, as each such line says, and run this again{_ANEW}."
        return [Advice("Do not sign yet.", said, "limits"), *found]
    answering = [step for step in found if any(name in failed for name in step.answers)]
    rest = [step for step in found if step not in answering]
    return [*(answering or [_before_releasing(run, held)]), *rest]


def _before_releasing(run: Run, held: Held) -> Advice:
    unmet = {line.limit.figure for line in held.lines if line.status != MET}
    if not held.are_defaults and unmet == {"ratio.selection_rate"}:
        tests = run.gaps.query("measure == 'selection_rate'").get("p_value", pd.Series())
        if (tests >= LEVEL).any() and not (tests < LEVEL).any():
            return Advice(
                "Measure the groups on more test rows.",
                "Their rates fail the limit, but chance could explain the difference.",
                "groups",
            )
    said = "Mend what fails, or have the limit changed."
    return Advice("Do not release the model yet.", said, "limits")


def _before_replacing(run: Run) -> Advice:
    if failed_rule(run):
        said = "The new one is not good enough on the validation rows."
        return Advice("Do not replace the model yet.", said, "method")
    if not (changed := run.summary["changes"]["changed"]):
        return Advice("You can replace the model.", "No test decision changes.", "changes")
    cases, favourable = f"{changed:,} cases that change", run.annotations.favourable
    is_known = favourable is not None and run.rashomon_set.task.is_binary
    if is_known and (lost := run.changes[losing(cast(int, favourable))][0]):
        cases = f"{lost:,} cases that lose {decision_name(run, favourable)!r}"
    return Advice(f"Read the {cases}", "before you replace the model.", "cases")


def _selection(run: Run) -> Iterator[Advice]:
    if found := least_selected(run):
        yield Advice(f"Find out why {found[0]}.", found[1], "groups", ("selection_rate",))


def _is_only_a_search(run: Run) -> bool:
    """A review has tried the other verbs already."""
    return source_of(run.summary).is_searched and not run.summary["review"]


def _groups(run: Run) -> Iterator[Advice]:
    if found := clearest_group(run):
        yield Advice(f"Look into {found[0]}.", found[1], "groups")


def _better(run: Run) -> Iterator[Advice]:
    for step, record in run.records.items():
        line, accuracy = record.line(record.summary["goal"]), record.line("accuracy")
        if line and record.is_confirmed:
            cost = (
                accuracy and f", and accuracy {accuracy['before']:.1%} to {accuracy['after']:.1%}"
            )
            kind = "steadier" if step == STABILITY else "better"
            figure = figure_name(record.summary["goal"], record.summary["grouping"])
            name = f"{step}/{record.model_file}" if record.model_file else "It"
            yield Advice(
                f"Weigh a {kind} model against its side effects.",
                f"{name} takes the {figure} from {line['before']:.1%} to {line['after']:.1%}"
                f"{cost or ''}."
                + " On the test rows its loss is past epsilon."
                * record.leaves_epsilon,
                step,
                _ANSWERED_BY.get(step, ()),
            )


def _fairer_search(run: Run) -> Iterator[Advice]:
    if _is_only_a_search(run) and len(run.gaps) and (run.gaps["p_value"] < LEVEL).any():
        yield Advice(
            "Look for a fairer model.",
            "The groups' rates differ beyond chance, and a review tries to narrow that.",
            "groups",
        )


def _referral(run: Run) -> Iterator[Advice]:
    if run.summary["forecast"] or not (share := run.summary["ambiguity"]):
        return
    if share > _MOST_REFERRED:
        yield Advice(
            "Do not treat a single decision as settled.",
            "Most are contested, which is too many to refer to a person.",
            "cases",
        )
        return
    ways, yours = referral(run.rashomon_set), reference_name(run.summary)
    overlap = f"{ways.shared / ways.rows:.0%} of the contested decisions"
    if ways.errors is None or ways.errors_by_confidence is None:
        yield Advice(
            "Refer the contested cases to a person.",
            f"Taking as many that {yours} is least sure of would cover {overlap}.",
            "referral",
        )
    elif ways.is_better:
        yield Advice(
            "Refer the contested cases to a person.",
            f"They hold {_errors(ways.errors)}, against {ways.errors_by_confidence:,} among as "
            f"many that {yours} is least sure of.",
            "referral",
        )
    else:
        is_fewer = ways.errors_by_confidence < ways.errors
        yield Advice(
            f"Refer the cases that {yours} is least sure of.",
            f"The {share:.0%} that are least sure hold "
            f"{_errors(ways.errors_by_confidence)}, against "
            f"{ways.errors:,} among the contested ones{', which is within chance' * is_fewer}. "
            f"They need no other model, and cover {overlap}.",
            "referral",
        )


def _decision(run: Run) -> Iterator[Advice]:
    if not run.rashomon_set.task.decides:
        yield Advice(
            "Say what is decided with the prediction.",
            "Given a threshold or a number to select, this page counts the decisions that change.",
        )


def _majority(run: Run) -> Iterator[Advice]:
    """Never for a search, whose members were made to disagree."""
    summary = run.summary
    if not source_of(summary).is_searched and is_majority_better(run.rashomon_set):
        yield Advice(
            "Consider the models' majority vote.",
            f"It is {summary['majority_accuracy']:.1%} accurate, where {reference_name(summary)} "
            f"is {summary['reference_accuracy']['test']:.1%}, and the gain is beyond chance.",
        )


def _retraining(run: Run) -> Iterator[Advice]:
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
        said = "It was still finding more. Raise --candidates (candidates=)."
        yield Advice("Give the search more candidates.", said)


def _errors(count: int) -> str:
    return f"{count:,} error{'s' * (count != 1)}"
