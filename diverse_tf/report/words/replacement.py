"""Say what replacing one version of a model by another changes, and for whom."""

from typing import NamedTuple

from diverse_tf.analysis.groups import JOINER
from diverse_tf.data.tables import records
from diverse_tf.errors import and_list
from diverse_tf.report.words.headlines import shown
from diverse_tf.report.words.rule import amount, capitalized
from diverse_tf.runs.names import decision_name
from diverse_tf.runs.run import Run
from diverse_tf.runs.update import UPDATE, update_of

_MOST_GROUPS_NAMED = 3
# For each figure that is tested: what a better and a worse version does, and how it is measured.
_TESTED = {
    "accuracy": ("is clearly {} accurate", ("more", "less"), "{} of its decisions are right"),
    "auc": ("ranks the cases clearly {}", ("better", "worse"), "its AUC is {}"),
    "mean_absolute_error": (
        "is clearly {} accurate",
        ("more", "less"),
        "it is off by {} on average",
    ),
}


class Names(NamedTuple):
    """These are what a sentence calls the two versions."""

    old: str
    new: str


def version_names(run: Run) -> Names:
    """Return the user's names for two compared versions, or a review's words for them."""
    facts = run.summary[UPDATE]
    if run.summary["review"]:
        return Names("the model in use", "this model")
    return Names(repr(facts["from"]), repr(facts["to"]))


def update_sentences(run: Run) -> list[str]:
    """Return the first screen's sentences on the run's update, or none if it has no update.

    They say how much changes, whether ordinary retraining explains that, which version is more
    accurate, and which group loses most.
    """
    if not run.summary[UPDATE]:
        return []
    parts = (how_much_changes, beside_retraining, which_is_better, who_loses_most)
    return [text for part in parts if (text := part(run))]


def what_is_lost(run: Run) -> str:
    """Name the decision that the rates count, as something that a case gains or loses."""
    if run.rashomon_set.task.top_share is not None and run.positive == 1:
        return "a place on the list"
    return repr(decision_name(run, run.positive))


def how_much_changes(run: Run) -> str:
    """Say how many decisions the update changes and which way, or how far it moves a prediction."""
    facts = run.summary[UPDATE]
    old, new = version_names(run)
    replacing = f"Replacing {old} with {new}"
    if not run.rashomon_set.task.decides:
        if not facts["changed"]:
            return f"{replacing} changes no prediction."
        way = "up" if facts["shift"] > 0 else "down"
        return (
            f"{replacing} raises {facts['rises']:.0%} of the predictions and lowers "
            f"{facts['falls']:.0%}, and their mean goes {way} by {amount(abs(facts['shift']))}. "
            f"A single prediction moves by {amount(facts['changed'])} on average."
        )
    if not facts["changed"]:
        return f"{replacing} changes none of {facts['rows']:,} decisions."
    text = (
        f"{replacing} changes {facts['changed_rows']:,} of {facts['rows']:,} decisions "
        f"({facts['changed']:.1%})"
    )
    if facts["lost"] is None:
        return f"{text}."
    return (
        f"{text}: {facts['lost']:,} of the {facts['had']:,} cases that had {what_is_lost(run)} "
        f"lose it, and {facts['gained']:,} gain it."
    )


def ordinary_retraining(run: Run) -> str:
    """Say which retraining the update is set beside."""
    retraining = run.summary[UPDATE]["retraining"]
    rows = "on the same data"
    if retraining["resample"]:
        rows = "on a random resample of its data"
    elif retraining["new_rows"]:
        rows = f"with {100 * retraining['new_rows']:.3g}% new data"
    return f"training {version_names(run).new} again {rows}"


def beside_retraining(run: Run) -> str:
    """Say whether the change is beyond ordinary retraining: overall, or else for some groups."""
    facts = run.summary[UPDATE]
    if not facts["changed"]:
        return ""
    if facts["retraining"] is None:
        return "It is not known whether ordinary retraining would change as much."
    verb = "changes" if run.rashomon_set.task.decides else "moves a prediction by"
    expected = shown(run, facts["expected_from_retraining"])
    usual = f"{ordinary_retraining(run)} {verb} about {expected}"
    if facts["beyond_retraining"] is None:
        return (
            f"That may be more than ordinary retraining explains: {usual}, but "
            f"{facts['retraining']['runs']} retrainings are too few to be sure."
        )
    usual += f", and rarely over {shown(run, facts['retraining_bound'])}"
    if facts["changed"] > facts["retraining_bound"]:
        return f"That is more than ordinary retraining explains: {usual}."
    if not facts["beyond_retraining"]:
        return f"That is within ordinary retraining: {usual}."
    ordinary = f"In all, that is an ordinary amount: {usual}."
    if facts["beyond_overall"] and facts["firm_changed"] > facts["firm_changed_bound"]:
        return (
            f"{ordinary} But the update is more than ordinary retraining explains, since it hits "
            f"other cases: {facts['firm_changed']:,} of them were changed by no retraining, where "
            f"that is rarely so for over {facts['firm_changed_bound']:,.0f}."
        )
    if facts["beyond_overall"]:
        return (
            f"{ordinary} But more cases lose {what_is_lost(run)} than retraining explains: "
            f"{facts['lost_share']:.1%} of those that had it, where it is rarely over "
            f"{facts['lost_share_bound']:.1%}."
        )
    return f"{ordinary} But it is more than retraining explains for {_groups_beyond(run)}."


def groups_beside_retraining(run: Run) -> str:
    """Say for which groups the change is beyond ordinary retraining, if groups were tested."""
    facts = run.summary[UPDATE]
    if facts["groups_beyond"] is None or not run.annotations.groups:
        return ""
    if not facts["groups_beyond"]:
        return "For no single group is the change shown to be more than retraining explains."
    return f"The change is more than retraining explains for {_groups_beyond(run)}."


def _groups_beyond(run: Run) -> str:
    """List the groups whose change is beyond retraining: the largest of single columns first."""
    update = update_of(run)
    assert update
    groups = records(update.groups[1:].query("beyond_retraining"))
    groups.sort(key=lambda line: (JOINER in line["grouping"], -line["rows"]))
    names = [f"{line['group']!r} ({line['grouping']})" for line in groups[:_MOST_GROUPS_NAMED]]
    if more := len(groups) - len(names):
        names.append(f"{more:,} more {'group' if more == 1 else 'groups'}")
    return and_list(names)


def which_is_better(run: Run) -> str:
    """Say whether the true outcomes show either version to be more accurate."""
    facts = run.summary[UPDATE]
    old, new = version_names(run)
    if facts["on_own_rows"]:
        return f"These are the cases that {new} learnt from, so they cannot tell which is better."
    if facts["better"] is None:
        return "The true outcomes were not given, so it is not known which model is better."
    sentences: dict[str, str] = {}
    for name, (claim, (if_better, if_worse), measure) in _TESTED.items():
        if (figure := facts[name]) and figure["verdict"] != "unclear":
            before, after = (figure_text(name, figure[part]) for part in ("old", "new"))
            word = if_better if figure["verdict"] == "better" else if_worse
            # Where the figures agree, the first is enough.
            sentences.setdefault(
                figure["verdict"],
                f"{claim.format(word)}: {measure.format(after)}, against {before} for {old}.",
            )
    if not sentences:
        return "Neither model is clearly more accurate." if facts["changed"] else ""
    return f"{capitalized(new)} {' But it '.join(sentences.values())}"


def figure_text(name: str, value: float) -> str:
    """Format one version's value of a figure in the summary's "update"."""
    if name in ("mean_absolute_error", "mean_error"):
        return amount(value)
    forms = {"accuracy": ".1%", "calibration_error": ".1%", "auc": ".3f"}
    return format(value, forms.get(name, ".2f"))


def who_loses_most(run: Run, even_by_chance: bool = False) -> str:
    """Name the group that loses the largest share of the decisions that the rates count.

    A lead that chance could explain is left out, unless `even_by_chance`.
    """
    group = run.summary[UPDATE]["harmed_group"]
    if not group or not (group["beyond_chance"] or even_by_chance):
        return ""
    text = (
        f"Among {group['group']!r} ({group['grouping']}), {group['lost_share']:.0%} of the cases "
        f"that had {what_is_lost(run)} lose it ({group['lost']:,} of {group['had']:,}, while "
        f"{group['gained']:,} others gain it). Outside that group, "
        f"{group['lost_share_of_the_rest']:.0%} do."
    )
    return text if group["beyond_chance"] else f"{text} Chance could explain that difference."


def who_moves_most(run: Run) -> str:
    """Name the groups whose predictions of a quantity go furthest down and up, on average."""
    update = update_of(run)
    if not update or "shift" not in update.groups or not update.facts["changed"]:
        return ""
    groups = [
        line
        for line in records(update.groups[1:].sort_values("shift"))
        if not line["small"] and JOINER not in line["grouping"]
    ]
    if len(groups) < 2:
        return ""
    lowest, highest = (
        f"{signed(line['shift'])} for {line['group']!r} ({line['grouping']})"
        for line in (groups[0], groups[-1])
    )
    return f"By group, the change in the mean prediction runs from {lowest} to {highest}."


def signed(value: float) -> str:
    """Format a quantity with its sign."""
    return f"{'−' if value < 0 else '+'}{amount(abs(value))}"
