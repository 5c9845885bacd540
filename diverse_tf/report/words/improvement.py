"""What `improve` found, in plain words."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from diverse_tf.analysis.changes import OVERALL, losing
from diverse_tf.analysis.differences import LEVEL
from diverse_tf.analysis.groups import JOINER
from diverse_tf.data.tables import key_of, records
from diverse_tf.errors import listing
from diverse_tf.improving.goals import GOALS, STABILITY
from diverse_tf.improving.offers import AVERAGED, DISTILLED, TAUGHT, UNTAUGHT
from diverse_tf.improving.record import Record
from diverse_tf.improving.trade_off import NO_GAIN, NOISE, SHORT
from diverse_tf.report.words.rule import bounds_of, loss_name, quantity
from diverse_tf.runs.names import class_name
from diverse_tf.sets.guards import in_words

_NAMED = 4
_EXCESS = 0.15
_RATES_OF = {"selection_gap": ["selection_rate"], "worst_group_error": ["error_rate"]}
_NAMED_RATES = 6
# The sign of a change for the worse. Whether being selected is good, only `favourable` tells.
_WORSE_BY = {
    "true_positive_rate": -1,
    "false_positive_rate": 1,
    "error_rate": 1,
    "selection_rate": 0,
}
_JUDGED = {1: ", worse", 0: "", -1: ", better"}


def figure_name(figure: str, grouping: str | None = None) -> str:
    words = GOALS[figure].words if figure in GOALS else figure.replace("_", " ")
    return words if grouping in (None, OVERALL) else f"{words} by {grouping}"


def points(share: float) -> str:
    return f"{100 * share:+.1f}"


def decision_names(summary: Mapping[str, Any]) -> list[str]:
    names = summary["decisions"]
    return [repr(name) for name in names] if names else [class_name(summary, k) for k in (0, 1)]


def improvement_headline(record: Record) -> str:
    summary = record.summary
    name, line = figure_name(summary["goal"], summary["grouping"]), record.line(summary["goal"])
    assert line
    need = summary.get("at_most")
    if not summary["found"]:
        whose = "plain retraining" if summary["goal"] == STABILITY else "yours"
        lacks = f"is as good as yours and has a clearly lower {name}"
        lacks = lacks if need is None else f"clearly lowers the {name} to {need:.1%} or less"
        return (
            f"None found: no model that was tried {lacks}. On the test rows, "
            f"{whose} has {line['before']:.1%} (95% interval "
            f"{line['before_low']:.1%} to {line['before_high']:.1%})."
        )
    said = f"On the test rows, the {name} goes {_moves(line)}."
    if need is not None:
        price = _beyond_the_rule(record) if summary["fails"] else "It is as good as yours there."
        return f"A model reaches {need:.1%} on the validation rows. {price} {said}"
    if record.leaves_epsilon:
        doubt = "" if record.is_confirmed else ", and its gain is not confirmed"
        return (
            "A model was chosen on the validation rows, but on the test rows its loss is past "
            f"epsilon{doubt}. {said}"
        )
    if record.is_confirmed:
        return f"{_what(record)} was found that is as good as yours on the validation rows. {said}"
    return f"A model was chosen on the validation rows, but its gain is not confirmed. {said}"


def improvement_findings(record: Record) -> list[str]:
    if not record.summary["found"]:
        return [record.summary["message"], _why_none(record), _search(record)]
    made = [_builds(record)] if record.summary["goal"] == STABILITY else _between(record)
    return [
        record.summary["message"],
        *made,
        _costs(record),
        *_side_effects(record),
        _search(record),
    ]


def _what(record: Record) -> str:
    if record.way == AVERAGED:
        return f"An ensemble of {record.chosen_line['runs']} retrainings"
    if record.chosen_line.get("teacher") == UNTAUGHT:
        return "A mean of your model and the previous one, at the cost of both,"
    return "A distilled model" if record.way == DISTILLED else "A model"


def _beyond_the_rule(record: Record) -> str:
    summary, rise = record.summary, record.chosen_line["val_loss_increase"]
    guards = [in_words(own) for own in summary["fails"].split(", ") if not own.endswith("loss")]
    costs = [f"fails the guard on {' and '.join(guards)}"] * bool(guards)
    if (beyond := rise - summary["epsilon"]) > 0:
        costs.insert(0, f"has a {loss_name(summary)} {_as_epsilon(summary, beyond)} beyond epsilon")
    costs = costs or ["is past epsilon once both models are calibrated"]
    return f"It is not as good as yours there: it {' and '.join(costs)}."


def _builds(record: Record) -> str:
    said = "That churn is between two builds that share no run: first of a plain retraining, and "
    said += "then of this kind of model."
    if record.summary["resample"]:
        said += " Each build has its own resample of the training rows, as new data would be."
    if record.way == DISTILLED:
        return f"{said} A prediction costs what yours does."
    lines = records(record.trade_off)
    sizes = "; ".join(f"{own['runs']} runs, {own[f'test_{STABILITY}']:.1%}" for own in lines)
    return (
        f"{said} By size it is: {sizes}. A prediction costs {record.chosen_line['cost']:.3g} times "
        "what yours does. For less, run diverse improve --goal stability with --size (size=) or "
        "--distil (distil=True)."
    )


def _moves(line: Mapping[str, Any]) -> str:
    return (
        f"from {line['before']:.1%} to {line['after']:.1%} ({points(line['change'])} points, 95% "
        f"interval {points(line['change_low'])} to {points(line['change_high'])})"
    )


def _costs(record: Record) -> str:
    said, [counts, *_] = [], records(record.groups)
    if line := record.line("accuracy"):
        said.append(f"Accuracy goes {_moves(line)}.")
    if (rise := record.test_loss_rise) is not None and (line := record.line("loss")):
        summary = record.summary
        said.append(
            f"The {loss_name(summary)} goes from {quantity(line['before'])} to "
            f"{quantity(line['after'])} ({'+' * (rise > 0)}{_as_epsilon(summary, rise)}, where "
            f"epsilon is {_as_epsilon(summary, summary['epsilon'])})."
        )
    names = decision_names(record.summary)
    if line := record.line("selection_rate"):
        said.append(
            f"The share decided as {names[record.positive]} goes from {line['before']:.1%} to "
            f"{line['after']:.1%}."
        )
    said.append(f"{counts['changed']:,} of the {counts['rows']:,} test decisions change.")
    if "0_to_1" in counts:
        said.append(
            f"{counts['0_to_1']:,} become {names[1]}, and {counts['1_to_0']:,} become {names[0]}."
        )
        said += _who_loses(record, names[record.positive])
    if "wrong_to_right" in counts:
        said.append(
            f"{counts['wrong_to_right']:,} become right, and {counts['right_to_wrong']:,} wrong."
        )
    return " ".join(said)


def _who_loses(record: Record, name: str) -> list[str]:
    """If one group has far more than its share."""
    [every, *groups] = records(record.groups)
    plain = [own for own in groups if JOINER not in own["grouping"] and not own["small"]]
    column = losing(record.positive)
    if not (plain and (lost := every[column])):
        return []
    most = max(plain, key=lambda own: own[column] / lost - own["rows"] / every["rows"])
    if most[column] / lost - most["rows"] / every["rows"] < _EXCESS:
        return []
    return [
        f"{most[column]:,} of the {lost:,} who lose {name} are {most['group']!r} "
        f"({most['grouping']})."
    ]


def _between(record: Record) -> list[str]:
    """The groups at the two ends of the goal's gap."""
    groups, said = record.groups, []
    own = groups[(groups["grouping"] == record.summary["grouping"]) & ~groups["small"]]
    for rate in _RATES_OF.get(record.summary["goal"], ()):
        for when, whose in (("before", "your model"), ("after", "the new one")):
            if len(rates := own.set_index("group")[f"{rate}_{when}"].dropna()) > 1:
                ends = (f"{k!r} ({rates[k]:.1%})" for k in (rates.idxmin(), rates.idxmax()))
                said.append(
                    f"Under {whose}, the {figure_name(rate)} runs from {' to '.join(ends)}."
                )
    return [" ".join(said)] * bool(said)


def _side_effects(record: Record) -> list[str]:
    summary, table = record.summary, record.table
    others = table[(table["split"] == "test") & table["figure"].isin(list(GOALS)) & ~record.is_goal]
    has_gaps = (others["grouping"] != OVERALL).any()
    worse = others[others["change_low"] > 0].sort_values("change", ascending=False)
    said = []
    if len(worse):
        named = (
            f"the {figure_name(line['figure'], line['grouping'])}, from {line['before']:.1%} to "
            f"{line['after']:.1%} ({points(line['change'])} points)"
            for line in records(worse.head(_NAMED))
        )
        more = f"; and {len(worse) - _NAMED} more" * (len(worse) > _NAMED)
        said.append(f"These get clearly worse: {'; '.join(named)}{more}.")
    elif has_gaps:
        said.append("No other gap between the groups gets clearly wider.")
    said += _moved_rates(record)
    if summary["group_columns"]:
        said.append(_needs(summary))
    return [" ".join(said)] if said else []


def _moved_rates(record: Record) -> list[str]:
    """What is worse comes first. A record of version 0.2 has no such tests."""
    tested = [rate for rate in _WORSE_BY if f"{rate}_p_value" in record.groups]
    worse_by = _WORSE_BY | {"selection_rate": -1} if record.summary.get("favourable") else _WORSE_BY
    moved = [
        (
            np.sign(change := line[f"{rate}_after"] - line[f"{rate}_before"]) * worse_by[rate],
            change,
            rate,
            line,
        )
        for line in records(record.groups)[1:]
        for rate in tested
        if line[f"{rate}_p_value"] is not None and line[f"{rate}_p_value"] < LEVEL
    ]
    if not moved:
        return ["No group's rate changes beyond chance."] * bool(tested and len(record.groups) > 1)
    moved.sort(key=lambda own: (-own[0], JOINER in own[3]["grouping"], -abs(own[1])))
    named = (
        f"the {figure_name(rate)} of {line['group']!r} ({line['grouping']}) from "
        f"{line[f'{rate}_before']:.1%} to {line[f'{rate}_after']:.1%} ({points(change)} points"
        f"{_JUDGED[worse]})"
        for worse, change, rate, line in moved[:_NAMED_RATES]
    )
    more = f"; and {len(moved) - _NAMED_RATES} more" * (len(moved) > _NAMED_RATES)
    return [f"These rates change beyond chance: {'; '.join(named)}{more}."]


def _as_epsilon(summary: Mapping[str, Any], rise: float) -> str:
    return f"{100 * rise:.3g}%" if summary["task"] == "regression" else f"{rise:.3g}"


def _needs(summary: Mapping[str, Any]) -> str:
    groups = [*map(key_of, summary["group_columns"])]
    if read := [name for name in summary["columns"] or () if key_of(name) in groups]:
        return f"The new model takes the same inputs as yours, which include {listing(read)}."
    return "The new model takes the same inputs as yours. The groups served only to find it."


def _why_none(record: Record) -> str:
    table = record.trade_off
    failing, said = table[table["outcome"].str.startswith("fails")], []
    if len(noisy := table[table["outcome"] == NOISE]):
        [best] = records(noisy.nlargest(1, "val_gain"))
        said.append(
            f"{len(noisy)} gained no more than noise explains: at best "
            f"{100 * best['val_gain']:.1f} points, where it takes "
            f"{100 * best['val_gain_needed']:.1f}. More validation rows would lower that bar."
        )
    if level := (table["outcome"] == NO_GAIN).sum():
        said.append(f"{level} gained nothing on the validation rows.")
    if len(short := table[table["outcome"] == SHORT]):
        least = short[f"val_{record.summary['goal']}"].min()
        said.append(f"{len(short)} fell short: the nearest has {least:.1%} on the validation rows.")
    if len(failing):
        said.append(f"{len(failing)} were not as good as yours.")
        if (failing["val_gain"] > failing["val_gain_needed"]).any():
            said.append(
                "Some of those gain clearly, so loosening both epsilon and the guards may find one."
            )
    return f"Of the {len(table)} models, {' '.join(said)} That does not show that none exists."


def _search(record: Record) -> str:
    summary, rows = record.summary, record.summary["rows"]
    rise = _as_epsilon(summary, summary["epsilon"])
    guards = ", ".join(bounds_of(guard, decision_names(summary)[1]) for guard in summary["guards"])
    why = summary.get("why_untaught")
    instead = f"No model could be trained for this goal. {why} So " if why else ""
    return (
        f"{instead}{_made(record)} on {rows['train']:,} training rows, and "
        f"judged on {rows['val']:,} validation rows. There, as good means a {loss_name(summary)} "
        f"at most {rise} above your model's{guards and f', with {guards}'}."
    )


def _made(record: Record) -> str:
    table, runs = record.trade_off, record.summary.get("retrainings")
    if record.way == AVERAGED:
        return f"{len(table)} ensembles were made of {runs} retrainings"
    if record.way == DISTILLED:
        return f"One model learnt from an ensemble of {table['runs'][0]} retrainings"
    if record.way == TAUGHT:
        return f"{len(table)} models were made of the previous one, yours and {runs} retrainings"
    steered, runs = (count := table["strength"].count()), len(table) - count
    made = [f"{steered} strengths were steered"] * bool(steered)
    return " and ".join(made + [f"{runs} retrainings were fitted"] * bool(runs))
