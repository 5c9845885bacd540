"""The verdict: whether any limits are met, and a few sentences on what is arbitrary."""

from diverse_tf.analysis.differences import LEVEL
from diverse_tf.analysis.yardsticks import Estimate, largest_change, own_error, sign_test
from diverse_tf.data.tables import records
from diverse_tf.report.words.forecast import is_another_training, what_changes
from diverse_tf.report.words.headlines import estimate_of, other_model, shown
from diverse_tf.report.words.limits import outcome
from diverse_tf.report.words.rule import decision_name, quantity, reference_name
from diverse_tf.runs.limits import INVALIDATING
from diverse_tf.runs.run import Run, other_members
from diverse_tf.runs.sources import source_of
from diverse_tf.runs.stated_limits import held_to_its_limits

_ANOTHER = (
    "Your refit function makes another kind of model than yours, so the forecast is the change "
    "that switching to this training would bring, and not that of a new seed."
)


def verdict(run: Run) -> str:
    held = held_to_its_limits(run)
    return f"{outcome(held)} {finding(run)}" if held else finding(run)


def finding(run: Run) -> str:
    """Ahead of its sentences comes whatever changes their meaning."""
    doubt = ["Resolve the caveats before you rely on these figures."] * is_undone(run)
    return " ".join([_ANOTHER] * is_another_training(run) + doubt + _sentences(run))


def is_undone(run: Run) -> bool:
    return any(map(run.has_caveat, INVALIDATING))


def _sentences(run: Run) -> list[str]:
    if run.summary["changes"]:
        return _of_two_versions(run)
    if not other_members(run.summary):
        return [
            f"No other model counts as equally good as {reference_name(run.summary)}, so there "
            "was nothing to compare it with.",
            "That does not show that it is stable.",
        ]
    if run.summary["forecast"]:
        return _of_a_forecast(run)
    if run.retrained:
        return [_of_a_forecast(run)[0], *_worst_case(run)]
    return _of_decisions(run) if run.rashomon_set.task.decides else _of_a_quantity(run)


def _worst_case(run: Run) -> list[str]:
    summary, is_search = run.summary, source_of(run.summary).is_searched
    grows = ["That figure grows with the length of the search."] * is_search
    if not run.rashomon_set.task.decides:
        span = quantity(summary["prediction_range"])
        return [f"At worst, equally good models span {span} for a case, on average.", *grows]
    some = f"{summary['ambiguity']:.1%} could go the other way under some {other_model(run)}"
    return [f"At worst, {some}.", *grows]


def _of_decisions(run: Run) -> list[str]:
    summary, rows = run.summary, run.summary["rows"]["test"]
    some, is_search = estimate_of(run, "ambiguity"), source_of(summary).is_searched
    assert some
    tried = f"of the {other_members(summary):,} {other_model(run)}s{' found' * is_search}"
    if not some.value:
        return [
            f"None {tried} changes any of the {rows:,} test decisions.",
            "Other models may, so that is no proof of stability.",
        ]
    first = (
        f"{'At least ' * is_search}{some.value * rows:,.0f} of the {rows:,} test decisions "
        f"({some.value:.1%}) depend on which {other_model(run)} is used{_beside_errors(run, some)}"
    )
    if facts := summary["selection"]:
        first += f"; {facts['drop_out']:,} of the {facts['selected']:,} selected rows drop out "
        first += "under one or another"
    most = f"{summary['discrepancy'] * rows:,.0f} ({summary['discrepancy']:.1%})"
    return [f"{first}.", f"No single one {tried} changes more than {most}."]


def _of_a_quantity(run: Run) -> list[str]:
    span, most = estimate_of(run, "prediction_range"), largest_change(run.rashomon_set)
    assert span
    return [
        f"A prediction varies by {'at least ' * (source_of(run.summary).is_searched)}"
        f"{quantity(span.value)} on average, depending on which {other_model(run)} is used"
        f"{_beside_errors(run, span)}.",
        f"No single one of them moves the predictions by more than {quantity(most.value)} on "
        f"average.",
    ]


def _of_a_forecast(run: Run) -> list[str]:
    summary, rows = run.summary, run.summary["rows"]["test"]
    runs = f"Over all {summary['members']:,} retrainings"
    cause = what_changes(run).capitalize() if is_another_training(run) else "Retraining"
    if change := estimate_of(run, "expected_change"):
        return [
            f"{cause} will move a prediction by about {quantity(change.value)} on average"
            f"{_beside_errors(run, change)}.",
            f"{runs}, a row's predictions span {quantity(summary['prediction_range'])} on average.",
        ]
    churn = estimate_of(run, "expected_churn")
    assert churn
    return [
        f"{cause} will change about {churn.value * rows:,.0f} of the {rows:,} test decisions "
        f"({churn.value:.1%}){_beside_errors(run, churn)}.",
        f"{runs}, {summary['ambiguity']:.1%} changed at least once.",
    ]


def _of_two_versions(run: Run) -> list[str]:
    facts, rows = run.summary["changes"], run.summary["rows"]["test"]
    first = (
        f"Replacing {facts['from']!r} with {facts['to']!r} changes {facts['changed']:,} of the "
        f"{rows:,} test decisions ({facts['changed'] / rows:.1%})."
    )
    first = f"{direction(run)} {first}".strip()
    if (lost := facts["right_to_wrong"]) is None:
        return [first, "The test rows have no labels, so it is not known which model is right."]
    won, finding = facts["wrong_to_right"], "these rows do not show that either is more accurate"
    if sign_test(lost, won) < LEVEL:
        finding = f"{facts['to']!r} is {'more' if won > lost else 'less'} accurate, beyond chance"
    return [first, f"Since {won:,} become right and {lost:,} wrong, {finding}."]


def direction(run: Run) -> str:
    """Of two versions with two decisions."""
    facts, [line, *_] = run.summary["changes"], records(run.changes)
    if "0_to_1" not in line or not facts["changed"]:
        return ""
    name, given = decision_name(run, 1), round(line["selection_rate_before"] * line["rows"])
    share = f" ({line['1_to_0'] / given:.1%})" if given else ""
    return (
        f"{facts['to']!r} withdraws {line['1_to_0']:,} of the {given:,} decisions for {name!r}"
        f"{share}, and adds {line['0_to_1']:,}."
    )


def _beside_errors(run: Run, figure: Estimate) -> str:
    """More or less only where the two intervals do not meet."""
    if (error := own_error(run.rashomon_set)) is None:
        return ""
    side = "more" if figure.low > error.high else "less" if figure.high < error.low else None
    yours, size = reference_name(run.summary), shown(run, error.value)
    own = f"the {size} that {yours} gets wrong"
    if not run.rashomon_set.task.decides:
        own = f"the {size} by which {yours} is off"
    return f", which is {f'{side} than' if side else 'comparable to'} {own}"
