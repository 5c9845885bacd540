"""What to do next. Each piece is given only where a figure of the run supports it."""

from collections.abc import Iterator
from typing import NamedTuple

from diverse_tf.analysis.differences import LEVEL
from diverse_tf.analysis.yardsticks import is_majority_better, referral
from diverse_tf.improving.goals import STABILITY
from diverse_tf.report.words.groups import clearest_group
from diverse_tf.report.words.improvement import figure_name
from diverse_tf.report.words.rule import reference_name
from diverse_tf.report.words.verdict import is_undone
from diverse_tf.runs.run import Run, other_members
from diverse_tf.runs.sources import source_of

_MOST_REFERRED = 0.5


class Advice(NamedTuple):
    step: str
    reason: str


def advice(run: Run) -> list[Advice]:
    if is_undone(run):
        return [Advice("Resolve the caveats", "and run this again. Until then, decide nothing.")]
    if run.summary["changes"]:
        changed = Advice("Read the cases that change", "before you replace the model.")
        return [changed] * bool(run.summary["changes"]["changed"])
    if not other_members(run.summary):
        return [Advice("Run it again with other settings.", run.summary["message"]), *_better(run)]
    pieces = (
        *(_groups, _better, _fairer_search, _referral),
        *(_decision, _majority, _retraining, _longer_search),
    )
    return [own for piece in pieces for own in piece(run)]


def _is_only_a_search(run: Run) -> bool:
    """A review has tried the other verbs already."""
    return source_of(run.summary).is_searched and not run.summary["review"]


def _groups(run: Run) -> Iterator[Advice]:
    if found := clearest_group(run):
        yield Advice(f"Look into {found[0]}.", found[1])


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
            )


def _fairer_search(run: Run) -> Iterator[Advice]:
    if _is_only_a_search(run) and len(run.gaps) and (run.gaps["p_value"] < LEVEL).any():
        yield Advice(
            "Look for a fairer model with diverse improve.",
            "The groups' rates differ beyond chance.",
        )


def _referral(run: Run) -> Iterator[Advice]:
    if run.summary["forecast"] or not (share := run.summary["ambiguity"]):
        return
    if share > _MOST_REFERRED:
        yield Advice(
            "Do not treat a single decision as settled.",
            "Most are contested, which is too many to refer to a person.",
        )
        return
    ways, yours = referral(run.rashomon_set), reference_name(run.summary)
    overlap = f"{ways.shared / ways.rows:.0%} of the contested decisions"
    if ways.errors is None or ways.errors_by_confidence is None:
        yield Advice(
            "Refer the contested cases to a person.",
            f"Taking as many that {yours} is least sure of would cover {overlap}.",
        )
    elif ways.is_better:
        yield Advice(
            "Refer the contested cases to a person.",
            f"They hold {ways.errors:,} errors, against {ways.errors_by_confidence:,} among as "
            f"many that {yours} is least sure of.",
        )
    else:
        is_fewer = ways.errors_by_confidence < ways.errors
        yield Advice(
            f"Refer the cases that {yours} is least sure of.",
            f"The first {ways.rows:,} hold {ways.errors_by_confidence:,} errors, against "
            f"{ways.errors:,} among the contested ones{', which is within chance' * is_fewer}. "
            f"They need no other model, and cover {overlap}.",
        )


def _decision(run: Run) -> Iterator[Advice]:
    if not run.rashomon_set.task.decides:
        yield Advice(
            "Say what is decided with the prediction.",
            "With --threshold or --top-k, this page counts the decisions that change.",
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
            "The table of cases sorts by that chance.",
        )
    elif _is_only_a_search(run):
        yield Advice("Run diverse forecast", "to learn what retraining will change.")


def _longer_search(run: Run) -> Iterator[Advice]:
    if source_of(run.summary).is_searched and run.summary["levelled_off"] is False:
        yield Advice("Try more candidates.", "The search had not levelled off, so expect more.")
