"""Describe a comparison of models that were fitted elsewhere."""

from collections.abc import Mapping
from typing import Any

from diverse_tf.errors import and_list
from diverse_tf.report.words.replacement import (
    beside_retraining,
    how_much_changes,
    which_is_better,
    who_loses_most,
    who_moves_most,
)
from diverse_tf.report.words.rule import allowance, loss_name, quantity
from diverse_tf.runs.names import decision_name
from diverse_tf.runs.run import Run
from diverse_tf.runs.update import UPDATE
from diverse_tf.sets.guards import in_words
from diverse_tf.sets.rules import AnyRule, Rule, Threshold

_MAX_TRANSITIONS = 4


def comparison_headline(summary: Mapping[str, Any], rule: AnyRule) -> str:
    """Say how many of the compared models count as equally good, and by which rule."""
    members = summary["members"]
    models = summary["candidates"]
    reference = summary["reference"]
    if isinstance(rule, Rule):
        anchor = "the best one's" if reference else f"{rule.reference_loss:.3g}"
        criterion = f"a validation {loss_name(summary)} at most {allowance(rule)} above {anchor}"
    elif isinstance(rule, Threshold):
        criterion = f"a validation score of at least {rule.alpha:.4g}"
    else:
        return f"{models:,} models are compared, with {reference!r} as the reference."
    text = f"{members:,} of the {models:,} models {'counts' if members == 1 else 'count'} as "
    text += f"equally good. The rule is {criterion}."
    return f"{text} The reference, {reference!r}, always counts." if reference else text


def failed_rule(run: Run) -> list[str]:
    """Say why the newer of two versions is not good enough on the validation rows, if so."""
    new_name = run.summary[UPDATE]["to"]
    candidates = run.candidates
    [new] = candidates[candidates["model"] == new_name].to_dict("records")
    if new["member"]:
        return []
    [old] = candidates[candidates["model"] != new_name].to_dict("records")
    causes = []
    for criterion in new["rejected_by"].split(", "):
        figure = loss_name(run.summary) if criterion == "loss" else in_words(criterion)
        figure = "error score" if figure == "loss" else figure
        column = f"val_{criterion}"
        causes.append(f"its {figure} is {quantity(new[column])} against {quantity(old[column])}")
    return [f"On the validation cases, {new_name!r} is not good enough: {'; '.join(causes)}."]


def describe_changes(run: Run) -> list[str]:
    """Return paragraphs on what changes from one of two compared versions to the other."""
    facts = run.summary[UPDATE]
    why_unjudged = facts["why_unjudged"] if facts["changed"] else None
    paragraphs = (
        (how_much_changes(run), beside_retraining(run), why_unjudged),
        (_transitions(run), which_is_better(run)),
        (who_loses_most(run), who_moves_most(run)),
    )
    return [" ".join(filter(None, sentences)) for sentences in paragraphs if any(sentences)]


def _transitions(run: Run) -> str:
    """Count the commonest changes among several classes, and those from right to wrong and back."""
    changes = run.summary["changes"]
    if not (changes and changes["changed"]):
        return ""
    sentences = []
    if not run.rashomon_set.task.is_binary:
        commonest = [
            f"{transition['rows']:,} from {decision_name(run, transition['from_class'])!r} to "
            f"{decision_name(run, transition['to_class'])!r}"
            for transition in changes["transitions"][:_MAX_TRANSITIONS]
        ]
        sentences.append(f"The commonest changes are {and_list(commonest)}.")
    if changes["right_to_wrong"] is not None:
        sentences.append(
            f"{changes['right_to_wrong']:,} decisions go from right to wrong, and "
            f"{changes['wrong_to_right']:,} from wrong to right."
        )
    return " ".join(sentences)
