"""Describe a comparison of models that were fitted elsewhere."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from diverse_tf.analysis.changes import OVERALL
from diverse_tf.analysis.groups import JOINER
from diverse_tf.data.annotations import SMALL
from diverse_tf.report.words.rule import allowance, loss_name, quantity
from diverse_tf.runs.names import decision_name
from diverse_tf.runs.run import Run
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
    new_name = run.summary["changes"]["to"]
    candidates = run.candidates
    [new] = candidates[candidates["model"] == new_name].to_dict("records")
    if new["member"]:
        return []
    [old] = candidates[candidates["model"] != new_name].to_dict("records")
    causes = []
    for criterion in new["rejected_by"].split(", "):
        figure = loss_name(run.summary) if criterion == "loss" else in_words(criterion)
        column = f"val_{criterion}"
        causes.append(f"its {figure} is {quantity(new[column])} against {quantity(old[column])}")
    return [
        f"On the validation rows, {new_name!r} does not count as good enough: {'; '.join(causes)}."
    ]


def describe_changes(run: Run) -> list[str]:
    """Return paragraphs on the test decisions that change between two model versions."""
    changes = run.summary["changes"]
    rows = run.summary["rows"]["test"]
    by_group = run.changes
    from_to = f"From {changes['from']!r} to {changes['to']!r}"
    if not (changed := changes["changed"]):
        return [f"{from_to}, none of the {rows:,} test decisions changes."]
    transitions = [
        f"{transition['rows']:,} from {decision_name(run, transition['from_class'])} to "
        f"{decision_name(run, transition['to_class'])}"
        for transition in changes["transitions"][:_MAX_TRANSITIONS]
    ]
    if others := changed - sum(
        transition["rows"] for transition in changes["transitions"][:_MAX_TRANSITIONS]
    ):
        transitions.append(f"{others:,} in other ways")
    text = f"{from_to}, {changed:,} of {rows:,} test decisions ({changed / rows:.1%}) change: "
    text += f"{', '.join(transitions)}."
    if changes["right_to_wrong"] is not None:
        text += (
            f" Of them, {changes['right_to_wrong']:,} go from right to wrong, and "
            f"{changes['wrong_to_right']:,} from wrong to right."
        )
    return [text, *_changes_by_group(by_group[by_group["rows"] >= SMALL])]


def _changes_by_group(table: pd.DataFrame) -> list[str]:
    """Return a paragraph on the groups whose decisions change least and most, for each column.

    Intersections are left out, as is a column whose groups all change alike.
    """
    sentences = []
    for grouping, groups in table.groupby("grouping", sort=False):
        if grouping != OVERALL and JOINER not in str(grouping) and groups["share"].nunique() > 1:
            low, *_, high = groups.sort_values("share").to_dict("records")
            sentences.append(
                f"By {grouping}, the share that changes runs from {low['share']:.1%} for "
                f"{low['group']} to {high['share']:.1%} for {high['group']}."
            )
    return [" ".join(sentences)] if sentences else []
