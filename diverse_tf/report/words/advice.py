"""What to do next. Each piece is given only where a figure of the run supports it."""

from collections.abc import Iterator
from typing import NamedTuple

from diverse_tf.analysis.differences import LEVEL
from diverse_tf.analysis.yardsticks import is_majority_better, referral
from diverse_tf.improving.goals import STABILITY
from diverse_tf.report.words.groups import clearest_group, least_selected
from diverse_tf.report.words.improvement import figure_name
from diverse_tf.report.words.rule import decision_name, reference_name
from diverse_tf.report.words.verdict import is_undone
from diverse_tf.runs.run import Run, other_members
from diverse_tf.runs.sources import source_of
from diverse_tf.runs.stated_limits import Held, held_to_its_limits

_MOST_REFERRED = 0.5


class Advice(NamedTuple):
    """`section` is that of the page which has more. It `answers` the limits with this in their
    figure's name."""

    step: str
    reason: str
    section: str = "method"
    answers: str | None = None


def advice(run: Run) -> list[Advice]:
    """The main step comes first: one that answers a failed limit, or else the gravest."""
    if is_undone(run):
        return [
            Advice(
                "Resolve the caveats", "and run this again. Until then, decide nothing.", "caveats"
            )
        ]
    if run.summary["changes"]:
        return [_before_replacing(run)]
    if not other_members(run.summary):
        return [Advice("Run it again with other settings.", run.summary["message"]), *_better(run)]
    pieces = (
        *(_selection, _groups, _better, _fairer_search, _referral),
        *(_decision, _majority, _retraining, _longer_search),
    )
    found, held = [own for piece in pieces for own in piece(run)], held_to_its_limits(run)
    if not held:
        return found
    if held.passed:
        said = (
            "First check that the limits are the ones that you need, and read the findings below."
        )
        return [Advice("Sign this review.", said, "signature"), *found]
    failed = " ".join(limit.figure for limit in held.failed)
    found.sort(key=lambda own: not (own.answers and own.answers in failed))
    if found and found[0].answers and found[0].answers in failed:
        return found
    return [_before_releasing(run, held), *found]


def _before_releasing(run: Run, held: Held) -> Advice:
    if not held.faults and {limit.figure for limit in held.failed} == {"ratio.selection_rate"}:
        tests = run.gaps.query("measure == 'selection_rate'")["p_value"]
        if (tests >= LEVEL).any() and not (tests < LEVEL).any():
            return Advice(
                "Measure the groups on more test rows.",
                "Their rates fail the limit, but chance could explain the difference.",
                "groups",
            )
    return Advice("Do not release the model yet.", "Mend what fails, or have the limit changed.")


def _before_replacing(run: Run) -> Advice:
    if not (changed := run.summary["changes"]["changed"]):
        return Advice("You can replace the model.", "No test decision changes.", "changes")
    lost = run.changes["1_to_0"][0] if "1_to_0" in run.changes else 0
    cases = (
        f"{lost:,} cases that lose {decision_name(run, 1)!r}"
        if lost
        else f"{changed:,} cases that change"
    )
    return Advice(f"Read the {cases}", "before you replace the model.", "cases")


def _selection(run: Run) -> Iterator[Advice]:
    if found := least_selected(run):
        yield Advice(f"Find out why {found[0]}.", found[1], "groups", "selection_rate")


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
                "expected_churn"
                if step == STABILITY
                else "selection_rate"
                if step == "selection_gap"
                else None,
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
        yield Advice("Give the search more time.", "It was still finding contested cases.")


def _errors(count: int) -> str:
    return f"{count:,} error{'s' * (count != 1)}"
