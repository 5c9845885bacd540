"""The verdict: two sentences, and ahead of them whatever changes their meaning."""

from diverse_tf.analysis.differences import LEVEL
from diverse_tf.analysis.yardsticks import Estimate, largest_change, own_error, sign_test
from diverse_tf.report.words.forecast import is_another_training, what_changes
from diverse_tf.report.words.headlines import estimate_of, other_model, shown
from diverse_tf.report.words.rule import quantity, reference_name
from diverse_tf.runs.limits import INVALIDATING
from diverse_tf.runs.run import Run, other_members
from diverse_tf.runs.sources import source_of

_ANOTHER = (
    "Your refit function makes another kind of model than yours, so the forecast is the change "
    "that switching to this training would bring, and not that of a new seed."
)


def verdict(run: Run) -> str:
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
    return _of_decisions(run) if run.rashomon_set.task.decides else _of_a_quantity(run)


def _of_decisions(run: Run) -> list[str]:
    summary, rows = run.summary, run.summary["rows"]["test"]
    some, is_search = estimate_of(run, "ambiguity"), source_of(summary).is_searched
    assert some
    tried = f"of the {other_members(summary):,} {other_model(run)}s{' found' * is_search}"
    if not some.value:
        return [
            f"None {tried} changes any of the {rows:,} test decisions{_and_retraining(run)}.",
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
    return [f"{first}.", f"No single one {tried} changes more than {most}{_and_retraining(run)}."]


def _of_a_quantity(run: Run) -> list[str]:
    span, most = estimate_of(run, "prediction_range"), largest_change(run.rashomon_set)
    assert span
    return [
        f"A prediction varies by {'at least ' * (source_of(run.summary).is_searched)}"
        f"{quantity(span.value)} on average, depending on which {other_model(run)} is used"
        f"{_beside_errors(run, span)}.",
        f"No single one of them moves the predictions by more than {quantity(most.value)} on "
        f"average{_and_retraining(run)}.",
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
    if (lost := facts["right_to_wrong"]) is None:
        return [first, "The test rows have no labels, so it is not known which model is right."]
    won, finding = facts["wrong_to_right"], "these rows do not show that either is more accurate"
    if sign_test(lost, won) < LEVEL:
        finding = f"{facts['to']!r} is {'more' if won > lost else 'less'} accurate, beyond chance"
    return [first, f"Since {won:,} become right and {lost:,} wrong, {finding}."]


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


def _and_retraining(run: Run) -> str:
    if run.retrained is None:
        return ""
    if (churn := run.summary["expected_churn"]) is None:
        said = f"{what_changes(run)} will move them by {quantity(run.summary['expected_change'])}"
    else:
        count = churn * run.summary["rows"]["test"]
        said = f"{what_changes(run)} will change about {count:,.0f} ({churn:.1%})"
    return f", and {said}"
