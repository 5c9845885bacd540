"""Say in plain words what `improve` found."""

from diverse_tf.data.tables import records
from diverse_tf.improving.alternatives import AVERAGED, DISTILLED, RACED, TAUGHT, UNTAUGHT
from diverse_tf.improving.goals import STABILITY
from diverse_tf.improving.race import BEHIND, LESS_ACCURATE, LITTLE_GAIN
from diverse_tf.improving.record import Record
from diverse_tf.improving.trade_off import NO_GAIN, NOISE, READS_GROUP, SHORT
from diverse_tf.report.words.fairer import models_within_the_limit, reading_the_group
from diverse_tf.report.words.group_effects import gap_extremes, side_effects, who_loses
from diverse_tf.report.words.record_figures import (
    as_epsilon,
    change_text,
    decision_names,
    figure_name,
    on_the_test_rows,
)
from diverse_tf.report.words.rule import bounds_of, loss_name, quantity
from diverse_tf.report.words.update import update_details
from diverse_tf.sets.guards import in_words

_RULED_OUT = {
    LESS_ACCURATE: "cost accuracy",
    LITTLE_GAIN: "removed under a fifth of the churn",
    BEHIND: "fell behind steadier ones",
}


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
            f"None found: no model that was tried {requirement}. {on_the_test_rows(summary)}, "
            f"{baseline} has {goal_row['before']:.1%} (95% interval "
            f"{goal_row['before_low']:.1%} to {goal_row['before_high']:.1%})."
        )
    where = "in cross-validation" if summary.get("is_cross_validated") else "on the validation rows"
    test_result = f"{on_the_test_rows(summary)}, the {name} goes {change_text(goal_row)}."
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
        return f"{_kind_of_model(record)} was found that is as good as yours {where}. {test_result}"
    return (
        f"A model was chosen on the validation rows, but its gain is not confirmed. {test_result}"
    )


def improvement_findings(record: Record) -> list[str]:
    """Return paragraphs on the result, its costs and side effects, and the search behind it."""
    if not record.summary["found"]:
        return [
            *reading_the_group(record),
            record.summary["message"],
            _why_none(record),
            *models_within_the_limit(record),
            *update_details(record),
            _search(record),
        ]
    goal_details = (
        [_builds(record)] if record.summary["goal"] == STABILITY else gap_extremes(record)
    )
    return [
        *reading_the_group(record),
        record.summary["message"],
        *goal_details,
        *update_details(record),
        _costs(record),
        *side_effects(record),
        *models_within_the_limit(record),
        _search(record),
    ]


def _kind_of_model(record: Record) -> str:
    """Name the chosen model by how it was made, as the subject of a sentence."""
    if record.strategy != DISTILLED and (runs := record.chosen_line.get("runs")):
        return f"An ensemble of {runs:.0f} retrainings"
    if record.strategy == RACED:
        differs = record.chosen_line["differs"]
        return (
            "A model with other settings" if record.chosen_line["code"] else f"A model by {differs}"
        )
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
        costs.insert(0, f"has a {loss_name(summary)} {as_epsilon(summary, beyond)} beyond epsilon")
    # The only check left to have failed is that of the loss after calibration.
    costs = costs or ["is past epsilon once both models are calibrated"]
    return f"It is not as good as yours there: it {' and '.join(costs)}."


def _builds(record: Record) -> str:
    """Say how the churn of a steadier model was measured, and what its predictions cost.

    A build is one making of the model, from retrainings ("runs") of its own. Churn is the share of
    the decisions in which two builds differ.
    """
    if record.strategy == RACED and not record.chosen_line["runs"]:
        return _other_training(record)
    text = (
        "That churn is the share of the decisions that change if the whole model is made again "
        "from the start: first for your model, and then for this kind."
    )
    if record.summary["resample"]:
        text += " Each making has its own resample of the training rows, as new data would be."
    elif share := record.summary.get("new_rows"):
        text += f" The two differ as much as {100 * share:.3g}% new rows would make them."
    if record.strategy == DISTILLED:
        return f"{text} A prediction costs what yours does."
    ensembles = [row for row in records(record.trade_off) if row["runs"]]
    sizes = "; ".join(
        f"{row['runs']:.0f} runs, {row[f'test_{STABILITY}']:.1%}" for row in ensembles
    )
    return (
        f"{text} By size it is: {sizes}. A prediction costs {record.chosen_line['cost']:.3g} times "
        "what yours does. For less, run diverse improve --goal stability with --size (size=) or "
        "--distil (distil=True)."
    )


def _other_training(record: Record) -> str:
    """Say how the winner of a race is trained, and what its churn means."""
    line = record.chosen_line
    retraining = "with another seed"
    if record.summary["resample"]:
        retraining = "on a bootstrap sample of the rows"
    elif share := record.summary["new_rows"]:
        retraining = f"with {100 * share:.3g}% new rows"
    sentences = [f"It has {line['differs']}."] if line["code"] else []
    sentences.append(
        f"The churn is the share of its decisions that change when it is retrained {retraining}. "
        f"It is the mean of {line['refits']:.0f} such retrainings, on the same rows as yours."
    )
    if line["code"]:
        sentences.append(f"To train it yourself: {line['code']}")
    return " ".join(sentences)


def _costs(record: Record) -> str:
    """Say how accuracy, loss and the decisions change on the test rows."""
    sentences = []
    # The first line of the groups covers all the test rows.
    [counts, *_] = records(record.groups)
    if row := record.line("accuracy"):
        sentences.append(f"Accuracy goes {change_text(row)}.")
    if (rise := record.test_loss_rise) is not None and (row := record.line("loss")):
        summary = record.summary
        sentences.append(
            f"The {loss_name(summary)} goes from {quantity(row['before'])} to "
            f"{quantity(row['after'])} "
            f"({'+' if rise > 0 else ''}{as_epsilon(summary, rise)}, where "
            f"epsilon is {as_epsilon(summary, summary['epsilon'])})."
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
        sentences += who_loses(record, names[record.positive])
    if "wrong_to_right" in counts:
        sentences.append(
            f"{counts['wrong_to_right']:,} become right, and {counts['right_to_wrong']:,} wrong."
        )
    return " ".join(sentences)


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
    if barred := (table["outcome"] == READS_GROUP).sum():
        sentences.append(f"{barred} leaned on a group more than yours does.")
    if len(short := table[table["outcome"] == SHORT]):
        least = short[f"val_{record.summary['goal']}"].min()
        sentences.append(
            f"{len(short)} fell short: the nearest has {least:.1%} on the validation rows."
        )
    for reason, words in _RULED_OUT.items():
        if count := (table["outcome"] == reason).sum():
            sentences.append(f"{count} {words}.")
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
    rise = as_epsilon(summary, summary["epsilon"])
    guards = ", ".join(bounds_of(guard, decision_names(summary)[1]) for guard in summary["guards"])
    why = summary.get("why_untaught")
    instead = f"No model could be trained for this goal. {why} So " if why else ""
    if why := summary.get("why_not_retrained"):
        instead = f"Your model could not be retrained toward equal rates. {why} So "
    judged = f"on {rows['val']:,} validation rows"
    handed_over = ""
    if summary.get("is_cross_validated"):
        judged = "by cross-validation, which stands for both the validation and the test rows"
        handed_over = " A model that is handed over draws on all the rows."
    elif summary.get("val_source") == "cross-validation":
        judged = "by cross-validation of those"
        handed_over = " A model that is handed over draws on all of train, and is tested as it is."
    elif summary.get("val_source") == "drawn":
        judged = f"on {rows['val']:,} other rows of train, which your model may have been fitted to"
    return (
        f"{instead}{_candidates_made(record)} on {rows['train']:,} training rows, and judged "
        f"{judged}. There, as good means a {loss_name(summary)} at most {rise} above your "
        f"model's{guards and f', with {guards}'}.{handed_over}"
    )


def _candidates_made(record: Record) -> str:
    """Say how many candidates the strategy made and from what, as the start of a sentence."""
    if made := record.summary.get("made"):
        return made
    table = record.trade_off
    runs = record.summary.get("retrainings")
    if record.strategy == AVERAGED:
        return f"{len(table)} ensembles were made of {runs} retrainings"
    if record.strategy == DISTILLED:
        return f"One model learnt from an ensemble of {table['runs'][0]} retrainings"
    if record.strategy == TAUGHT:  # a record from before strategies said so themselves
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
