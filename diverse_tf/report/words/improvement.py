"""Say in plain words what `improve` found."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from diverse_tf.analysis.changes import OVERALL, losing
from diverse_tf.analysis.differences import LEVEL
from diverse_tf.analysis.groups import JOINER
from diverse_tf.data.tables import key_of, records
from diverse_tf.errors import listing
from diverse_tf.improving.alternatives import AVERAGED, DISTILLED, TAUGHT, UNTAUGHT
from diverse_tf.improving.goals import GOALS, STABILITY
from diverse_tf.improving.record import Record
from diverse_tf.improving.trade_off import NO_GAIN, NOISE, SHORT
from diverse_tf.report.words.rule import bounds_of, loss_name, quantity
from diverse_tf.runs.names import class_name
from diverse_tf.sets.guards import in_words

_MAX_FIGURES_NAMED = 4
_MIN_EXCESS_SHARE = 0.15
_RATES_OF = {"selection_gap": ["selection_rate"], "worst_group_error": ["error_rate"]}
_MAX_RATES_NAMED = 6
# The sign of a change for the worse. Whether being selected is good, only `favourable` tells.
_WORSE_BY = {
    "true_positive_rate": -1,
    "false_positive_rate": 1,
    "error_rate": 1,
    "selection_rate": 0,
}
_JUDGED = {1: ", worse", 0: "", -1: ", better"}


def figure_name(figure: str, grouping: str | None = None) -> str:
    """Return a figure's name in words, with its grouping unless it is an overall figure."""
    words = GOALS[figure].words if figure in GOALS else figure.replace("_", " ")
    return words if grouping in (None, OVERALL) else f"{words} by {grouping}"


def points(share: float) -> str:
    """Format a change in a share as signed percentage points."""
    return f"{100 * share:+.1f}"


def decision_names(summary: Mapping[str, Any]) -> list[str]:
    """Return the names of decisions 0 and 1, as sentences show them."""
    names = summary["decisions"]
    return (
        [repr(name) for name in names]
        if names
        else [class_name(summary, index) for index in (0, 1)]
    )


def improvement_headline(record: Record) -> str:
    """Say whether a better model was found, and how the goal's figure moves on the test rows."""
    summary = record.summary
    name = figure_name(summary["goal"], summary["grouping"])
    goal_row = record.line(summary["goal"])
    assert goal_row
    # The value that the user asked the goal's figure to reach, if any.
    target = summary.get("at_most")
    if not summary["found"]:
        baseline = "plain retraining" if summary["goal"] == STABILITY else "yours"
        requirement = f"is as good as yours and has a clearly lower {name}"
        requirement = (
            requirement if target is None else f"clearly lowers the {name} to {target:.1%} or less"
        )
        return (
            f"None found: no model that was tried {requirement}. On the test rows, "
            f"{baseline} has {goal_row['before']:.1%} (95% interval "
            f"{goal_row['before_low']:.1%} to {goal_row['before_high']:.1%})."
        )
    test_result = f"On the test rows, the {name} goes {_change_text(goal_row)}."
    if target is not None:
        price = _beyond_the_rule(record) if summary["fails"] else "It is as good as yours there."
        return f"A model reaches {target:.1%} on the validation rows. {price} {test_result}"
    if record.leaves_epsilon:
        caveat = "" if record.is_confirmed else ", and its gain is not confirmed"
        return (
            "A model was chosen on the validation rows, but on the test rows its loss is past "
            f"epsilon{caveat}. {test_result}"
        )
    if record.is_confirmed:
        return (
            f"{_kind_of_model(record)} was found that is as good as yours "
            f"on the validation rows. {test_result}"
        )
    return (
        f"A model was chosen on the validation rows, but its gain is not confirmed. {test_result}"
    )


def improvement_findings(record: Record) -> list[str]:
    """Return paragraphs on the result, its costs and side effects, and the search behind it."""
    if not record.summary["found"]:
        return [record.summary["message"], _why_none(record), _search(record)]
    goal_details = (
        [_builds(record)] if record.summary["goal"] == STABILITY else _gap_extremes(record)
    )
    return [
        record.summary["message"],
        *goal_details,
        _costs(record),
        *_side_effects(record),
        _search(record),
    ]


def _kind_of_model(record: Record) -> str:
    """Name the chosen model by how it was made, as the subject of a sentence."""
    if record.strategy == AVERAGED:
        return f"An ensemble of {record.chosen_line['runs']} retrainings"
    if record.chosen_line.get("teacher") == UNTAUGHT:
        return "A mean of your model and the previous one, at the cost of both,"
    return "A distilled model" if record.strategy == DISTILLED else "A model"


def _beyond_the_rule(record: Record) -> str:
    """Say why a model that reaches the user's target is not as good on the validation rows.

    Its loss may rise by more than epsilon, or it may fail a guard, which bounds another figure.
    """
    summary = record.summary
    rise = record.chosen_line["val_loss_increase"]
    guards = [
        in_words(check) for check in summary["fails"].split(", ") if not check.endswith("loss")
    ]
    costs = [f"fails the guard on {' and '.join(guards)}"] if guards else []
    if (beyond := rise - summary["epsilon"]) > 0:
        costs.insert(0, f"has a {loss_name(summary)} {_as_epsilon(summary, beyond)} beyond epsilon")
    # The only check left to have failed is that of the loss after calibration.
    costs = costs or ["is past epsilon once both models are calibrated"]
    return f"It is not as good as yours there: it {' and '.join(costs)}."


def _builds(record: Record) -> str:
    """Say how the churn of a steadier model was measured, and what its predictions cost.

    A build is one making of the model, from retrainings ("runs") of its own. Churn is the share of
    the decisions in which two builds differ.
    """
    text = "That churn is between two builds that share no run: first of a plain retraining, and "
    text += "then of this kind of model."
    if record.summary["resample"]:
        text += " Each build has its own resample of the training rows, as new data would be."
    elif share := record.summary.get("new_rows"):
        text += f" The two builds differ as much as {100 * share:.3g}% new rows would make them."
    if record.strategy == DISTILLED:
        return f"{text} A prediction costs what yours does."
    ensembles = records(record.trade_off)
    sizes = "; ".join(f"{row['runs']} runs, {row[f'test_{STABILITY}']:.1%}" for row in ensembles)
    return (
        f"{text} By size it is: {sizes}. A prediction costs {record.chosen_line['cost']:.3g} times "
        "what yours does. For less, run diverse improve --goal stability with --size (size=) or "
        "--distil (distil=True)."
    )


def _change_text(row: Mapping[str, Any]) -> str:
    return (
        f"from {row['before']:.1%} to {row['after']:.1%} ({points(row['change'])} points, 95% "
        f"interval {points(row['change_low'])} to {points(row['change_high'])})"
    )


def _costs(record: Record) -> str:
    """Say how accuracy, loss and the decisions change on the test rows."""
    sentences = []
    # The first line of the groups covers all the test rows.
    [counts, *_] = records(record.groups)
    if row := record.line("accuracy"):
        sentences.append(f"Accuracy goes {_change_text(row)}.")
    if (rise := record.test_loss_rise) is not None and (row := record.line("loss")):
        summary = record.summary
        sentences.append(
            f"The {loss_name(summary)} goes from {quantity(row['before'])} to "
            f"{quantity(row['after'])} "
            f"({'+' if rise > 0 else ''}{_as_epsilon(summary, rise)}, where "
            f"epsilon is {_as_epsilon(summary, summary['epsilon'])})."
        )
    names = decision_names(record.summary)
    if row := record.line("selection_rate"):
        sentences.append(
            f"The share decided as {names[record.positive]} goes from {row['before']:.1%} to "
            f"{row['after']:.1%}."
        )
    sentences.append(f"{counts['changed']:,} of the {counts['rows']:,} test decisions change.")
    if "0_to_1" in counts:
        sentences.append(
            f"{counts['0_to_1']:,} become {names[1]}, and {counts['1_to_0']:,} become {names[0]}."
        )
        sentences += _who_loses(record, names[record.positive])
    if "wrong_to_right" in counts:
        sentences.append(
            f"{counts['wrong_to_right']:,} become right, and {counts['right_to_wrong']:,} wrong."
        )
    return " ".join(sentences)


def _who_loses(record: Record, name: str) -> list[str]:
    """Name a group that has far more than its share of those who lose the positive decision.

    `name` is that decision's name. A group's excess is its share of the losers less its share of
    the rows.
    """
    [overall, *groups] = records(record.groups)
    eligible = [group for group in groups if JOINER not in group["grouping"] and not group["small"]]
    column = losing(record.positive)
    if not (eligible and (lost := overall[column])):
        return []
    hardest_hit = max(
        eligible, key=lambda group: group[column] / lost - group["rows"] / overall["rows"]
    )
    if hardest_hit[column] / lost - hardest_hit["rows"] / overall["rows"] < _MIN_EXCESS_SHARE:
        return []
    return [
        f"{hardest_hit[column]:,} of the {lost:,} who lose {name} are {hardest_hit['group']!r} "
        f"({hardest_hit['grouping']})."
    ]


def _gap_extremes(record: Record) -> list[str]:
    """Name the groups at the two ends of the goal's gap, before and after."""
    groups = record.groups
    sentences = []
    goal_groups = groups[(groups["grouping"] == record.summary["grouping"]) & ~groups["small"]]
    for rate in _RATES_OF.get(record.summary["goal"], ()):
        for when, model in (("before", "your model"), ("after", "the new one")):
            if len(rates := goal_groups.set_index("group")[f"{rate}_{when}"].dropna()) > 1:
                ends = (
                    f"{group!r} ({rates[group]:.1%})" for group in (rates.idxmin(), rates.idxmax())
                )
                sentences.append(
                    f"Under {model}, the {figure_name(rate)} runs from {' to '.join(ends)}."
                )
    return [" ".join(sentences)] if sentences else []


def _side_effects(record: Record) -> list[str]:
    """Say which other figures and group rates change, and which inputs the new model needs."""
    summary = record.summary
    table = record.table
    others = table[(table["split"] == "test") & table["figure"].isin(list(GOALS)) & ~record.is_goal]
    has_gaps = (others["grouping"] != OVERALL).any()
    # Every goal's figure is better when lower, so an interval above 0 is clearly worse.
    worse = others[others["change_low"] > 0].sort_values("change", ascending=False)
    sentences = []
    if len(worse):
        named = (
            f"the {figure_name(row['figure'], row['grouping'])}, from {row['before']:.1%} to "
            f"{row['after']:.1%} ({points(row['change'])} points)"
            for row in records(worse.head(_MAX_FIGURES_NAMED))
        )
        more = (
            f"; and {len(worse) - _MAX_FIGURES_NAMED} more"
            if len(worse) > _MAX_FIGURES_NAMED
            else ""
        )
        sentences.append(f"These get clearly worse: {'; '.join(named)}{more}.")
    elif has_gaps:
        sentences.append("No other gap between the groups gets clearly wider.")
    sentences += _moved_rates(record)
    if summary["group_columns"]:
        sentences.append(_required_inputs(summary))
    return [" ".join(sentences)] if sentences else []


def _moved_rates(record: Record) -> list[str]:
    """List the group rates that change beyond chance, those that get worse first.

    A record of version 0.2 has no such tests.
    """
    tested = [rate for rate in _WORSE_BY if f"{rate}_p_value" in record.groups]
    worse_by = _WORSE_BY | {"selection_rate": -1} if record.summary.get("favourable") else _WORSE_BY
    moved = []
    # Skip the first line, which covers all the rows.
    for group in records(record.groups)[1:]:
        for rate in tested:
            if group[f"{rate}_p_value"] is not None and group[f"{rate}_p_value"] < LEVEL:
                change = group[f"{rate}_after"] - group[f"{rate}_before"]
                # The first entry is 1 for worse, -1 for better, and 0 if that is not known.
                moved.append((np.sign(change) * worse_by[rate], change, rate, group))
    if not moved:
        if tested and len(record.groups) > 1:
            return ["No group's rate changes beyond chance."]
        return []
    # Worse before better, then single columns before intersections, then the largest change.
    moved.sort(key=lambda move: (-move[0], JOINER in move[3]["grouping"], -abs(move[1])))
    named = (
        f"the {figure_name(rate)} of {group['group']!r} ({group['grouping']}) from "
        f"{group[f'{rate}_before']:.1%} to {group[f'{rate}_after']:.1%} ({points(change)} points"
        f"{_JUDGED[worse]})"
        for worse, change, rate, group in moved[:_MAX_RATES_NAMED]
    )
    more = f"; and {len(moved) - _MAX_RATES_NAMED} more" if len(moved) > _MAX_RATES_NAMED else ""
    return [f"These rates change beyond chance: {'; '.join(named)}{more}."]


def _as_epsilon(summary: Mapping[str, Any], rise: float) -> str:
    """Format a rise of the loss in epsilon's units, which are relative for a regression."""
    return f"{100 * rise:.3g}%" if summary["task"] == "regression" else f"{rise:.3g}"


def _required_inputs(summary: Mapping[str, Any]) -> str:
    """Say whether the new model reads any of the columns that define the groups."""
    groups = [*map(key_of, summary["group_columns"])]
    if group_inputs := [name for name in summary["columns"] or () if key_of(name) in groups]:
        return (
            f"The new model takes the same inputs as yours, which include {listing(group_inputs)}."
        )
    return "The new model takes the same inputs as yours. The groups served only to find it."


def _why_none(record: Record) -> str:
    """Say why no candidate was chosen, by counting those that were turned down for each cause."""
    table = record.trade_off
    failing = table[table["outcome"].str.startswith("fails")]
    sentences = []
    if len(noisy := table[table["outcome"] == NOISE]):
        [best] = records(noisy.nlargest(1, "val_gain"))
        sentences.append(
            f"{len(noisy)} gained no more than noise explains: at best "
            f"{100 * best['val_gain']:.1f} points, where it takes "
            f"{100 * best['val_gain_needed']:.1f}. More validation rows would lower that bar."
        )
    if without_gain := (table["outcome"] == NO_GAIN).sum():
        sentences.append(f"{without_gain} gained nothing on the validation rows.")
    if len(short := table[table["outcome"] == SHORT]):
        least = short[f"val_{record.summary['goal']}"].min()
        sentences.append(
            f"{len(short)} fell short: the nearest has {least:.1%} on the validation rows."
        )
    if len(failing):
        sentences.append(f"{len(failing)} were not as good as yours.")
        if (failing["val_gain"] > failing["val_gain_needed"]).any():
            sentences.append(
                "Some of those gain clearly, so loosening both epsilon and the guards may find one."
            )
    return f"Of the {len(table)} models, {' '.join(sentences)} That does not show that none exists."


def _search(record: Record) -> str:
    """Say how the candidates were made, where they were judged, and what "as good" means."""
    summary = record.summary
    rows = record.summary["rows"]
    rise = _as_epsilon(summary, summary["epsilon"])
    guards = ", ".join(bounds_of(guard, decision_names(summary)[1]) for guard in summary["guards"])
    why = summary.get("why_untaught")
    instead = f"No model could be trained for this goal. {why} So " if why else ""
    judged = f"on {rows['val']:,} validation rows"
    handed_over = ""
    if summary.get("is_cross_validated"):
        judged = "by cross-validation, which stands for both the validation and the test rows"
        handed_over = " A model that is handed over draws on all the rows."
    return (
        f"{instead}{_candidates_made(record)} on {rows['train']:,} training rows, and judged "
        f"{judged}. There, as good means a {loss_name(summary)} at most {rise} above your "
        f"model's{guards and f', with {guards}'}.{handed_over}"
    )


def _candidates_made(record: Record) -> str:
    """Say how many candidates the strategy made and from what, as the start of a sentence."""
    table = record.trade_off
    runs = record.summary.get("retrainings")
    if record.strategy == AVERAGED:
        return f"{len(table)} ensembles were made of {runs} retrainings"
    if record.strategy == DISTILLED:
        return f"One model learnt from an ensemble of {table['runs'][0]} retrainings"
    if record.strategy == TAUGHT:
        return f"{len(table)} models were made of the previous one, yours and {runs} retrainings"
    # A steered candidate is the user's model, moved toward the goal with some strength. The
    # candidates that have no strength are retrainings.
    steered = table["strength"].count()
    runs = len(table) - steered
    clauses = []
    if steered:
        clauses.append(f"{steered} strengths were steered")
    if runs:
        clauses.append(f"{runs} retrainings were fitted")
    return " and ".join(clauses)
