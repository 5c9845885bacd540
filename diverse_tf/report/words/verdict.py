"""Write the verdict: whether any limits are met, and a few sentences on what is arbitrary."""

from diverse_tf.analysis.reference_metrics import (
    Estimate,
    largest_change,
    reference_error,
)
from diverse_tf.report.words.comparison import failed_rule
from diverse_tf.report.words.exact import ceiling, exact_finding
from diverse_tf.report.words.forecast import (
    cross_validation,
    forecast_cause,
    is_another_training,
    withdrawn_rows,
)
from diverse_tf.report.words.headlines import estimate_of, other_model, shown
from diverse_tf.report.words.limits import outcome, unchecked
from diverse_tf.report.words.release import decision
from diverse_tf.report.words.replacement import update_sentences
from diverse_tf.report.words.rule import amount, reference_name
from diverse_tf.report.words.validation import in_place_of_validation_rows, search_on_a_refit
from diverse_tf.runs.run import Run, other_members
from diverse_tf.runs.sources import source_of
from diverse_tf.runs.stated_limits import LimitCheck, judge_limits
from diverse_tf.runs.update import UPDATE
from diverse_tf.runs.validity import invalidating_caveats

_ANOTHER_KIND_OF_MODEL = (
    "Your refit function makes another kind of model than yours, so the forecast is the change "
    "that switching to this training would bring, and not that of your model's own."
)


NO_VERDICT = "This review gives no verdict on the model."


def verdict(run: Run) -> str:
    """Return the run's result in a few sentences."""
    limit_check = judge_limits(run)
    return " ".join([*opening(run, limit_check), finding(run)])


def opening(run: Run, limit_check: LimitCheck | None) -> list[str]:
    """Return what a review says first: what to do, how its limits stand, and what they omit."""
    if limit_check is None:
        return []
    if is_invalidated(run):
        return [NO_VERDICT]
    on_the_limits = [outcome(limit_check), *unchecked(run, limit_check)]
    return [decision(run, limit_check), *on_the_limits, *update_sentences(run)]


def finding(run: Run) -> str:
    """Say what is arbitrary, after anything that changes how to read it.

    A review that a caveat invalidates has no finding but that caveat.
    """
    if has_no_verdict(run):
        return " ".join(caveat["message"] for caveat in invalidating_caveats(run))
    warnings = [_ANOTHER_KIND_OF_MODEL] if is_another_training(run) else []
    if is_invalidated(run):
        warnings.append("Resolve the caveats before you rely on these figures.")
    how = cross_validation(run) + in_place_of_validation_rows(run)
    sentences = _sentences(run) + search_on_a_refit(run) + ceiling(run)
    return " ".join(warnings + sentences + how)


def is_invalidated(run: Run) -> bool:
    """Return whether a caveat invalidates the run's figures."""
    return bool(invalidating_caveats(run))


def is_of_two_versions(run: Run) -> bool:
    """Return whether the run is a comparison of an old version of a model with a new one."""
    return bool(run.summary[UPDATE] and not run.summary["review"])


def has_no_verdict(run: Run) -> bool:
    """Return whether the run is a review that a caveat invalidates."""
    return bool(run.summary["review"]) and is_invalidated(run)


def _sentences(run: Run) -> list[str]:
    """Return the finding of a comparison, a forecast, a review or an audit.

    Only a run that is itself a forecast has `summary["forecast"]`. A review that has a forecast
    among its steps has that as `retrained`, and equally good models besides.
    """
    if run.is_exact:
        return exact_finding(run)
    if is_of_two_versions(run):
        return [*failed_rule(run), *update_sentences(run)]
    if run.summary["forecast"]:
        return [*_of_retraining(run), _over_the_runs(run)]
    on_retraining = _of_retraining(run) if run.retrained else []
    if not other_members(run.summary):
        return [
            *on_retraining,
            f"No other model counts as equally good as {reference_name(run.summary)}, so there "
            "was nothing to compare it with.",
            "That does not show that it is stable.",
        ]
    if run.retrained:
        return [*on_retraining, *_among_the_members(run)]
    return _of_decisions(run) if run.rashomon_set.task.decides else _of_a_quantity(run)


def _among_the_members(run: Run) -> list[str]:
    """Say what the equally good models change. It is a lower bound, and no worst case."""
    summary = run.summary
    decides = run.rashomon_set.task.decides
    models = f"{other_members(summary):,} {other_model(run)}s that were found"
    if other_members(summary) == 1:
        models = f"one {other_model(run)} that was found"
    if decides:
        figure = summary["ambiguity"]
        expected = summary["expected_churn"]
        some = "some of the" if other_members(summary) > 1 else "the"
        sentences = [f"{figure:.1%} of all decisions go the other way under {some} {models}."]
    else:
        figure = summary["prediction_range"]
        expected = summary["expected_change"]
        sentences = [f"A case's prediction spans {amount(figure)} on average over the {models}."]
    sentences.append("That is a lower bound, since more such models can only add to it.")
    assert run.retrained
    runs = len(run.retrained.rashomon_set)
    left_out = runs - len(run.rashomon_set.retrainings)
    if left_out and figure < expected:
        sentences.append(
            f"It is below the figure for retraining because {left_out:,} of the {runs:,} "
            "retrainings do not count as equally good."
        )
    return sentences


def _of_decisions(run: Run) -> list[str]:
    """Say how many test decisions depend on the choice of model, and the most that one changes."""
    summary = run.summary
    rows = run.summary["rows"]["test"]
    ambiguity = estimate_of(run, "ambiguity")
    is_search = source_of(summary).is_searched
    assert ambiguity
    found = " found" if is_search else ""
    none_of_them = f"None of the {other_members(summary):,} {other_model(run)}s{found} changes"
    if other_members(summary) == 1:
        none_of_them = f"The one {other_model(run)}{found} does not change"
    if not ambiguity.value:
        return [
            f"{none_of_them} any of the {rows:,} test decisions.",
            "Other models may, so that is no proof of stability.",
        ]
    first = (
        f"{'At least ' if is_search else ''}{ambiguity.value * rows:,.0f} "
        f"of the {rows:,} test decisions "
        f"({ambiguity.value:.1%}) depend on which {other_model(run)} "
        f"is used{_beside_errors(run, ambiguity)}"
    )
    if selection := summary["selection"]:
        first += (
            f"; {selection['drop_out']:,} of the {selection['selected']:,} selected rows drop out "
        )
        first += "under one or another"
    discrepancy = f"{summary['discrepancy'] * rows:,.0f} ({summary['discrepancy']:.1%})"
    return [f"{first}.", f"{none_of_them} more than {discrepancy}."]


def _of_a_quantity(run: Run) -> list[str]:
    """Say how far a regression's predictions depend on the choice of model."""
    span = estimate_of(run, "prediction_range")
    largest = largest_change(run.rashomon_set)
    assert span
    return [
        f"A prediction varies by {'at least ' if source_of(run.summary).is_searched else ''}"
        f"{amount(span.value)} on average, depending on which {other_model(run)} is used"
        f"{_beside_errors(run, span)}.",
        f"No single one of them moves the predictions by more than {amount(largest.value)} on "
        f"average.",
    ]


def _of_retraining(run: Run) -> list[str]:
    """Say how many decisions one retraining changes, or how far it moves a prediction.

    If the model selects its top k scores, the change to that selection comes first.
    """
    cause = forecast_cause(run).capitalize()
    if change := estimate_of(run, "expected_change"):
        return [
            f"{cause} will move a prediction by about {amount(change.value)} on average"
            f"{_beside_errors(run, change)}."
        ]
    churn = estimate_of(run, "expected_churn")
    rows = run.summary["rows"]["test"]
    assert churn
    of_all = (
        f"about {churn.value * rows:,.0f} of the {rows:,} test decisions ({churn.value:.1%})"
        f"{_beside_errors(run, churn)}."
    )
    if run.rashomon_set.task.top_share is not None:
        return [f"{cause} will replace {withdrawn_rows(run)}.", f"That changes {of_all}"]
    sentences = [f"{cause} will change {of_all}"]
    if run.summary["withdrawn"] is not None:
        sentences.append(f"It will take back {withdrawn_rows(run)}.")
    return sentences


def _over_the_runs(run: Run) -> str:
    """Say what all of a forecast's retrainings change when they are taken together."""
    summary = run.summary
    runs = f"Over all {summary['members']:,} retrainings"
    if run.rashomon_set.task.decides:
        return f"{runs}, {summary['ambiguity']:.1%} of all decisions changed at least once."
    return f"{runs}, a row's predictions span {amount(summary['prediction_range'])} on average."


def _beside_errors(run: Run, figure: Estimate) -> str:
    """Compare a figure with the reference's error: more or less only if the intervals are apart."""
    if (error := reference_error(run.rashomon_set)) is None:
        return ""
    if figure.low > error.high:
        side = "more"
    elif figure.high < error.low:
        side = "less"
    else:
        side = None
    reference = reference_name(run.summary)
    size = shown(run, error.value)
    error_text = f"the {size} that {reference} gets wrong"
    if not run.rashomon_set.task.decides:
        error_text = f"the {size} by which {reference} is off"
    relation = f"{side} than" if side else "comparable to"
    return f", which is {relation} {error_text}"
