"""Explain the decision for one test row or new case in sentences."""

from collections.abc import Mapping
from typing import Any

from diverse_tf.report import cases
from diverse_tf.report.words.forecast import forecast_cause
from diverse_tf.report.words.headlines import other_model
from diverse_tf.report.words.reasons import chance_text, for_the_person, score_text
from diverse_tf.report.words.rule import allowance, quantity, reference_name
from diverse_tf.runs.names import class_name, decision_name
from diverse_tf.runs.run import Run
from diverse_tf.sets.rules import Rule

_MAX_CELLS = 6
_NO_EVIDENCE = (
    " One row hardly moves a mean loss, so such a model can be built for many firm decisions. It "
    "is no sign that this one could have gone the other way."
)


def explanation_words(run: Run, data: Mapping[str, Any]) -> list[str]:
    """Return the paragraphs that explain one case, from `data` as in `Explanation.data`.

    For a new case, all of them can be handed to the person concerned. A test row ends with the
    audit's own figures.
    """
    texts, cells, more = cases.shown_values(run, cases.own_values(run, data["row"]), _MAX_CELLS)
    details = [
        *map(repr, texts),
        *(f"{column} = {cell}" for column, cell in (data["groups"] | cells).items()),
    ]
    subject = next((f"{name} {data['id']}" for name in run.annotations.ids), None)
    subject = subject or ("This case" if data["is_new"] else f"Row {data['row']}")
    and_more = ", and more" if more else ""
    introduction = f"{subject}: {', '.join(details)}{and_more}." if details else f"{subject}."
    for_auditor = [f"For the auditor: this is test row {data['row']}. {decision_words(run, data)}"]
    return [
        introduction,
        *for_the_person(run, data),
        *([] if data["is_new"] else for_auditor + _flip(run, data)),
        *(f"Caveat: {caveat['message']}" for caveat in data["caveats"]),
    ]


def decision_words(run: Run, data: Mapping[str, Any]) -> str:
    """Say what the reference and the other models decide for a row, and what may change."""
    others = _members(run, data) if run.other_version is None else _new_version(run, data)
    return " ".join([_decision(run, data), *others, *_forecast(forecast_cause(run), data)])


def _new_version(run: Run, data: Mapping[str, Any]) -> list[str]:
    assert run.other_version is not None
    decision = decision_name(run, run.other_version[data["row"]])
    return [f"{run.summary['changes']['to']!r} decides {decision!r}."]


def _decision(run: Run, data: Mapping[str, Any]) -> str:
    """Say what the reference decides or predicts for the row, with any rank and true label."""
    reference = reference_name(run.summary)
    task = run.rashomon_set.task
    text = f"{reference[0].upper()}{reference[1:]} predicts {data['decision']}"
    # A classifier has a decision and a score. A regression's `shape` is empty.
    if task.shape:
        text = f"{reference[0].upper()}{reference[1:]} decides {data['decision']!r}"
        text += f", and its {data['score_of']} is {data['score']:.3f}"
    if data["rank"]:
        text += f", at rank {data['rank']:,}"
    label = data["truth"]
    if label is None:
        return f"{text}."
    return f"{text}. The label is {repr(label) if task.shape else label}."


def _members(run: Run, data: Mapping[str, Any]) -> list[str]:
    """Return sentences on the row's range of scores, and on how many models decide otherwise."""
    if "exact" in data:
        return _every_model(run, data)
    if data["score_range"] is None:
        return ["The audit admitted no other model, which says nothing about this decision."]
    low, high = (score_text(run, end) for end in data["score_range"])
    sentences = [
        f"Among {cases.ranged_models(run)}, the {data['score_of']} runs from {low} to {high}."
    ]
    if data["rank"]:
        sentences.append(f"The rank runs from {data['best_rank']:,} to {data['worst_rank']:,}.")
    members = f"the {data['members']:,} {other_model(run)}s"
    if share := data["disagreement"]:
        disagreeing = round(share * data["members"])
        verb = "decides" if disagreeing == 1 else "decide"
        sentences.append(f"Of {members}, {disagreeing:,} ({share:.1%}) {verb} otherwise.")
    elif share is not None:
        sentences.append(f"None of {members} decides otherwise, so this decision is not contested.")
    return sentences


def _every_model(run: Run, data: Mapping[str, Any]) -> list[str]:
    """Return sentences on the row's bounds in an exact set, and on whether its decision holds."""
    ends = (data["exact"][name] for name in ("lowest_score", "highest_score"))
    low, high = ("no known bound" if end is None else score_text(run, end) for end in ends)
    sentences = [f"Over all equally good models, the {data['score_of']} runs from {low} to {high}."]
    if data["exact"].get("flip_cost") is not None:
        is_contested = run.is_contested[data["row"]]
        sentences.append(f"{'Some decide' if is_contested else 'None decides'} otherwise.")
    return sentences


def _forecast(cause: str, data: Mapping[str, Any]) -> list[str]:
    """Say how the event `cause`, such as a retraining, would affect the row, if it was forecast."""
    if (chance := data["flip_probability"]) is not None:
        qualifier = "about " if 0.01 <= chance <= 0.99 else ""
        shown = qualifier + chance_text(chance)
        return [f"The chance that {cause} changes the decision is {shown}."]
    if (change := data["expected_change"]) is not None:
        return [f"Expect {cause} to move it by {quantity(change)}."]
    return []


def _flip(run: Run, data: Mapping[str, Any]) -> list[str]:
    """Describe the search for a model that changes this one row's decision, if one was run.

    The paragraph gives that model's cost in validation loss, and whether it is still equally good:
    within the tolerance epsilon, and passing the guards on other figures.
    """
    if not (flip := data["flip"]) or not isinstance(rule := run.rashomon_set.rule, Rule):
        return []
    rank = f"It is easier to flip than about {flip['cheaper_than']:.0%} of other rows."
    if flip["to_class"] is None:
        return [f"A search aimed at this row found no model that changes it. {rank}"]
    change = f"decides {decision_name(run, flip['to_class'])!r}"
    # With several labels per row, `to_class` says whether this label is given.
    if "label" in flip:
        label = class_name(run.summary, flip["label"])
        change = f"{'adds' if flip['to_class'] else 'drops'} {label!r}"
    rise = flip["loss_increase"]
    rise_text = f"{rise:.2%}" if rule.relative else f"{rise:.2g}"
    cost = f"a rise of {rise_text} in"
    text = f"A model that is built to change this one row {change}, at "
    text += cost if rise > 0 else "no cost in"
    caveat = "" if data["disagreement"] or run.is_exact else _NO_EVIDENCE
    too_costly = f"That is past epsilon ({allowance(rule)})"
    verdicts = {
        "flipped": f"That is within epsilon ({allowance(rule)}).{caveat}",
        "not found within the guards": "But it fails a guard.",
        "impossible within epsilon": f"{too_costly}, and none is cheaper.",
    }
    past_epsilon = f"{too_costly}, and no cheaper one was found."
    return [f"{text} validation loss. {verdicts.get(flip['status'], past_epsilon)} {rank}"]
