"""Tell the person concerned a decision, its reasons and what would change it."""

from collections.abc import Mapping
from typing import Any

from diverse_tf.errors import and_list
from diverse_tf.reasons.shared import leading_on_side
from diverse_tf.report.cases import cell_text
from diverse_tf.report.words.rule import quantity
from diverse_tf.runs.run import Run

_NO_PROMISE = (
    "This describes how the model works. It is no promise of a decision, and no advice on what "
    "would happen if you made a change."
)


def for_the_person(run: Run, data: Mapping[str, Any]) -> list[str]:
    """Return paragraphs on the decision, its stability, its reasons and what would change it."""
    details = [*_reasons(run, data), *_counterfactual(data)]
    return [
        " ".join([_decision(run, data), *_stability(data)]),
        *details,
        *([_NO_PROMISE] if data["reasons"] else []),
    ]


def score_text(run: Run, score: float) -> str:
    """Format a score: a regression's as a quantity, and any other with three decimals."""
    return f"{score:.3f}" if run.rashomon_set.task.shape else quantity(score)


def effect_text(run: Run, effect: float) -> str:
    """Say what an effect does to the score, as in "lowers it by 0.12"."""
    size = abs(effect)
    shown = f"{size:.2g}" if run.rashomon_set.task.shape else quantity(float(f"{size:.3g}"))
    return f"{'raises' if effect > 0 else 'lowers'} it by {shown}"


def chance_text(chance: float) -> str:
    """Format a probability as a whole percentage that never claims certainty."""
    if chance < 0.01:
        return "under 1%"
    if chance > 0.99:
        return "over 99%"
    return f"{chance:.0%}"


def _decision(run: Run, data: Mapping[str, Any]) -> str:
    if not run.rashomon_set.task.shape:
        return f"The model predicts {data['decision']}."
    score = score_text(run, data["score"])
    return f"The decision is {data['decision']!r}. The model's {data['score_of']} is {score}."


def _stability(data: Mapping[str, Any]) -> list[str]:
    """Tell the person how firm the decision is: under retraining, or else among other models."""
    if (chance := data["flip_probability"]) is not None:
        qualifier = "about " if 0.01 <= chance <= 0.99 else ""
        shown = qualifier + chance_text(chance)
        return [f"If the model is trained again, the chance of another decision is {shown}."]
    if (change := data["expected_change"]) is not None:
        return [f"If the model is trained again, expect that to move by about {quantity(change)}."]
    # For a test row, the auditor's paragraph gives the other models' votes.
    if (share := data["disagreement"]) is None or not data["is_new"]:
        return []
    disagreeing = round(share * data["members"]) or "none"
    return [
        f"Of {data['members']:,} other models that were as good, {disagreeing} decided otherwise."
    ]


def _reasons(run: Run, data: Mapping[str, Any]) -> list[str]:
    """Return paragraphs on the features that weigh most for the decision, and against it.

    `data["reasons"]` is empty if no feature sets the case apart. It is None if reasons were not
    asked for, or could not be computed, in which case "why_no_reasons" says why.
    """
    if not (reasons := data["reasons"]):
        no_detail = reasons is not None and "No detail sets this case apart from a typical one."
        why_none = data["why_no_reasons"] and f"No reasons can be given. {data['why_no_reasons']}"
        return [sentence for sentence in (no_detail, why_none) if sentence]
    leading, against = (leading_on_side(reasons, is_for) for is_for in (True, False))
    if not leading and not against:
        return ["No reason is clear: the largest effect is within the error of its estimate."]

    def bullet(reason: Mapping[str, Any]) -> str:
        features = data["features"] or {}
        name = reason["feature"]
        # The ellipsis marks a feature with no value to show, since None is a missing value.
        value = features.get(name, ...)
        if value is ...:
            shown = ""
        elif value is None:
            shown = " is missing, which"
        else:
            shown = f" is {cell_text(value)}, which"
        models = data["reasons_from"]
        agreeing = round(reason["agreement"] * models)
        agree = f" {agreeing} of {models} models agree." if models > 1 else ""
        return f"- {name}{shown} {effect_text(run, reason['effect'])}.{agree}"

    paragraphs = [f"Against a typical case, these weigh most on the {data['score_of']}:"]
    paragraphs += (
        map(bullet, leading) if leading else ["- None clearly weighs toward this outcome."]
    )
    if not data["reasons_are_shared"]:
        paragraphs.append(
            "The models decide this case for different reasons, so those above are not firm."
        )
    return paragraphs + (["On the other side:", *map(bullet, against)] if against else [])


def _counterfactual(data: Mapping[str, Any]) -> list[str]:
    """Say which change of features would turn the decision, or that none was found.

    There is nothing to say unless the user named columns that may change, `data["changeable"]`.
    """
    if not data["changeable"]:
        return []
    if not (change := data["change"]):
        return [
            f"No change in {and_list(data['changeable'])} was found that would turn the decision "
            "and still do so once the model is trained again."
        ]
    current = data["features"] or {}
    moves = []
    for name, value in change["values"].items():
        move = f"{name} were {cell_text(value)}"
        if current.get(name) is not None:
            move += f" in place of {cell_text(current.get(name))}"
        moves.append(move)
    count = change["tested_on"]
    held = round(change["holds"] * count)
    return [
        f"The decision would be {change['decision']!r} if {and_list(moves)}. That held in {held} "
        f"of {count} new trainings of the model that had no part in finding it."
    ]
