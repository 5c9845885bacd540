"""Build the first screen's figures. People confuse them, so each has its own name and meaning."""

from typing import NamedTuple

from diverse_tf.analysis.reference_metrics import Estimate, largest_change, reference_error
from diverse_tf.report.words.forecast import forecast_cause, is_another_training
from diverse_tf.report.words.rule import amount, reference_name
from diverse_tf.runs.run import FORECAST, Run, other_members
from diverse_tf.runs.sources import source_of


class Headline(NamedTuple):
    """Hold one figure of the first screen.

    Without an `estimate`, `meaning` says why there is none.
    """

    title: str
    estimate: Estimate | None
    meaning: str


def other_model(run: Run) -> str:
    """Return the noun for a model other than the reference in this kind of run."""
    return source_of(run.summary).other


def shown(run: Run, value: float) -> str:
    """Format a figure as a percentage if the task makes decisions, and else as a quantity."""
    return f"{value:.1%}" if run.rashomon_set.task.decides else amount(value)


def estimate_of(run: Run, figure: str) -> Estimate | None:
    """Return a figure of the summary with its interval, or None if it was not measured."""
    value = run.summary[figure]
    return None if value is None else Estimate(value, *run.summary[f"{figure}_interval"])


def headlines(run: Run) -> list[Headline]:
    """Return the figures of the first screen, in the order shown."""
    if run.summary["changes"]:
        return [*_of_two_versions(run), _reference_error(run)]
    if not other_members(run.summary):
        return [*_of_the_list(run), _retraining(run), _reference_error(run)]
    multiplicity = _of_decisions(run) if run.rashomon_set.task.decides else _of_a_quantity(run)
    if run.retrained:
        return [*_of_the_list(run), _retraining(run), *multiplicity, _reference_error(run)]
    return [*multiplicity, _retraining(run), _reference_error(run)]


def _of_decisions(run: Run) -> list[Headline]:
    """Return ambiguity and discrepancy: what any other model changes, and the most one does."""
    summary = run.summary
    other = other_model(run)
    ambiguity, discrepancy = (estimate_of(run, name) for name in ("ambiguity", "discrepancy"))
    assert ambiguity and discrepancy
    rows = summary["rows"]["test"]
    models = f"at least one of the {other_members(summary):,} {other}s"
    if other_members(summary) == 1:
        models = f"the one {other}"
    reach = "More models would find more."
    if run.is_solved("ambiguity"):
        models = f"at least one of all possible {other}s"
        reach = "The figure is exact."
    return [
        Headline(
            f"Changed by some {other}",
            ambiguity,
            f"{ambiguity.value * rows:,.0f} decisions differ under {models}. This page calls "
            f"them contested. {reach}",
        ),
        Headline(
            _most_by_one(run),
            discrepancy,
            f"{discrepancy.value * rows:,.0f} decisions, "
            "if the one that differs most took the place of "
            f"{reference_name(summary)}.",
        ),
    ]


def _of_a_quantity(run: Run) -> list[Headline]:
    """Return a regression's figures: the range of a prediction, and the most one model moves it."""
    return [
        Headline(
            f"Range over the {other_model(run)}s",
            estimate_of(run, "prediction_range"),
            "From a case's lowest prediction to its highest, on average.",
        ),
        Headline(
            _most_by_one(run),
            largest_change(run.rashomon_set),
            "How far the one that differs most moves a prediction, on average.",
        ),
    ]


def _most_by_one(run: Run) -> str:
    """Return the title of a figure that only the members give, even beside an exact one."""
    return f"The most that {'one that was found' if run.is_exact else 'one of them'} changes"


def _of_two_versions(run: Run) -> list[Headline]:
    """Return the shares of decisions that a new version changes and, given labels, which way."""
    changes = run.summary["changes"]
    rows = run.summary["rows"]["test"]
    notes = {"changed": " This page calls them contested."}
    titles = {
        "changed": f"Changed by {changes['to']!r}",
        "right_to_wrong": "From right to wrong",
        "wrong_to_right": "From wrong to right",
    }
    return [
        Headline(
            title,
            Estimate.of_share(changes[key] / rows, rows),
            f"{changes[key]:,} decisions.{notes.get(key, '')}",
        )
        for key, title in titles.items()
        if changes[key] is not None
    ]


def _of_the_list(run: Run) -> list[Headline]:
    """Return the share of the selected rows that a retraining replaces, if the top k are selected.

    That says more than the share of all rows. Without top k or a forecast, the list is empty.
    """
    share = estimate_of(run, "withdrawn")
    selection = run.summary["selection"]
    if not (share and selection):
        return []
    meaning = (
        f"About {share.value * selection['selected']:,.0f} of the {selection['selected']:,} cases."
    )
    return [Headline(f"Of the list, replaced by {forecast_cause(run)}", share, meaning)]


def _retraining(run: Run) -> Headline:
    """Return the figure for what one retraining changes, or a note on why there is none."""
    title = f"Changed by {forecast_cause(run)}"
    decides = run.rashomon_set.task.decides
    if (estimate := estimate_of(run, "expected_churn" if decides else "expected_change")) is None:
        why = "A forecast measures it, by training the model again."
        return Headline(
            title, None, "The section Method says why." if FORECAST in run.skipped else why
        )
    size = f"About {estimate.value * run.summary['rows']['test']:,.0f} decisions"
    cause = "in one retraining"
    if is_another_training(run):
        cause = "if a model from your refit function replaced yours"
    meaning = f"{size if decides else 'A prediction, on average'}, {cause}."
    return Headline(title, estimate, meaning)


def _reference_error(run: Run) -> Headline:
    """Return the audited model's own test error, which gives the other figures a scale."""
    reference = reference_name(run.summary)
    decides = run.rashomon_set.task.decides
    title = f"For scale: the {'errors' if decides else 'error'} of {reference}"
    if (error := reference_error(run.rashomon_set)) is None:
        return Headline(title, None, "The test rows have no labels.")
    if not decides:
        return Headline(title, error, "How far a prediction is from the true value, on average.")
    wrong = error.value * run.summary["rows"]["test"]
    return Headline(title, error, f"{wrong:,.0f} decisions differ from the true outcome.")
