"""Say whether a model reads a group, and what the further fairer models gain and cost."""

from collections.abc import Mapping, Sequence
from typing import Any

from diverse_tf.improving.counted_groups import LARGE_SHARE
from diverse_tf.improving.fair_choice import (
    GROUP_EFFECT,
    MEETS_FOR_LARGE,
    MEETS_LIMIT,
    WITHOUT_GROUP,
)
from diverse_tf.improving.record import Record
from diverse_tf.improving.trade_off import READS_GROUP
from diverse_tf.report.words.record_figures import change_text, decision_names, figure_name

_TELLS_THE_GROUP = 0.65  # an AUC


def reading_the_group(record: Record) -> list[str]:
    """Return the paragraphs that come first, if the user's model reads a group column."""
    if not (effects := record.summary.get("reads")):
        return []
    unit = "" if record.summary["task"] == "regression" else " points"
    sentences = [
        f"Your model reads {name!r}: shuffling it moves a score by "
        f"{effect * (100 if unit else 1):.2g}{unit} on average."
        for name, effect in effects.items()
    ]
    sentences.append(
        "No model is offered here that leans on a group more than yours, or the other way."
    )
    if barred := (record.trade_off["outcome"] == READS_GROUP).sum():
        sentences.append(f"That rules out {barred} of the {len(record.trade_off)} that were tried.")
    if other := record.others.get(WITHOUT_GROUP):
        name = _name(record, WITHOUT_GROUP)
        sentences.append(f"{name} is yours, {_differs(record, other)}.")
        sentences += _standing(record, other)
    else:
        sentences.append("To have none of that effect, train it without, and search again.")
    return [" ".join(sentences)]


def models_within_the_limit(record: Record) -> list[str]:
    """Describe the least costly models that meet a failed limit, or say that none does."""
    limit = record.summary.get("limit")
    if not limit:
        return []
    if not limit["is_failed"]:
        on_test = record.summary.get("yours", {}).get("test_impact_ratio")
        if not limit["is_ratio"] or on_test is None or on_test >= limit["bound"]:
            return []
        return [
            f"No model was chosen to meet the limit, since the {record.summary['rows']['val']:,} "
            "validation rows do not show beyond chance that yours fails it. More of them may."
        ]
    bound = f"a {figure_name(record.summary['goal'])} of {limit['bound']:.1%}"
    if limit["is_ratio"]:
        bound = f"a ratio of {limit['bound']:g} between selection rates"
        bound += " of either decision" if limit["counts_both"] else ""
    paragraphs = []
    scopes = {
        MEETS_LIMIT: "in all the groups that count",
        MEETS_FOR_LARGE: f"among the groups with {LARGE_SHARE:.0%} of the rows or more",
    }
    for role, scope in scopes.items():
        if other := record.others.get(role):
            lead = (
                f"{_name(record, role)} is the least costly of those tried that meets the limit, "
                f"{bound}, {scope} on the validation rows. It was {_differs(record, other)}."
            )
            paragraphs.append(" ".join([lead, *_standing(record, other), *_reveals(record, other)]))
        elif role == MEETS_LIMIT:
            paragraphs.append(
                f"No model that was tried meets the limit, {bound}, {scope} on the validation rows."
            )
    return paragraphs


def what_scores_reveal(record: Record) -> list[str]:
    """Return sentences on how far the chosen model reads a group, or proxies for it."""
    sentences = []
    if record.summary.get("reads") and record.chosen is not None:
        sentences += _effect(record, record.chosen)
    return sentences + _reveals(record, record.summary)


def _name(record: Record, role: str) -> str:
    return f"The model {role!r}" + (f" ({file})" if (file := record.others[role]["file"]) else "")


def _differs(record: Record, other: Mapping[str, Any]) -> str:
    return record.trade_off["differs"][other["candidate"]]


def _effect(record: Record, candidate: int) -> list[str]:
    if GROUP_EFFECT not in record.trade_off:
        return []
    if (multiple := record.trade_off[GROUP_EFFECT][candidate]) < 1e-3:
        return ["The group inputs have no effect on its scores."]
    return [f"The group inputs have at most {multiple:.0%} of the effect that they have in yours."]


def _standing(record: Record, other: Mapping[str, Any]) -> list[str]:
    """Say whether a further model is as good as the user's, and give its test figures."""
    sentences = [
        f"It is {'not ' if other['fails'] else ''}as good as yours by epsilon and the guards."
    ]
    name = "ratio" if other["is_ratio"] else figure_name(record.summary["goal"])
    form = "{:.2f}".format if other["is_ratio"] else "{:.1%}".format
    lines: Sequence[Mapping[str, Any]] = other["groupings"]
    moves = (
        f"from {form(line['before'])} to {form(line['after'])} by {line['grouping']}"
        for line in lines
    )
    sentences.append(f"On the test rows, the {name} goes {', '.join(moves)}.")
    if smaller := [line for line in lines if line["with_smaller"] not in (None, line["after"])]:
        values = (f"{form(line['with_smaller'])} by {line['grouping']}" for line in smaller)
        sentences.append(f"With the smaller groups it is {' and '.join(values)}.")
    if other["accuracy"]:
        sentences.append(f"Accuracy goes {change_text(other['accuracy'])}.")
    if selected := other["selection_rate"]:
        sentences.append(
            f"The share decided as {decision_names(record.summary)[record.positive]} goes from "
            f"{selected['before']:.1%} to {selected['after']:.1%}."
        )
    return sentences + _effect(record, other["candidate"])


def _reveals(record: Record, facts: Mapping[str, Any]) -> list[str]:
    """Say how well a new model's scores, and their change, tell the groups."""
    if not (lines := facts.get("reveals")):
        return []
    named = (
        f"{line['group']!r} ({line['grouping']}) with an AUC of {line['after']:.2f}, where yours "
        f"have {line['before']:.2f} and the change between the two has {line['change']:.2f}"
        for line in lines
    )
    sentences = [f"Its scores tell {'; and '.join(named)}."]
    if max(line["change"] for line in lines) >= _TELLS_THE_GROUP:
        cause = "inputs that are proxies for a group"
        if record.summary.get("reads"):
            cause += ", or by dropping the effect that yours gives the group itself"
        sentences.append(f"Chance is 0.5, so it moves scores by {cause}.")
    return sentences
