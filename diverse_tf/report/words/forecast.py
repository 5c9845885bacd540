"""Describe a forecast of what retraining will change."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from diverse_tf.models.row_draws import left_out_share
from diverse_tf.report.words.rule import quantity
from diverse_tf.report.words.validation import in_place_of_validation_rows
from diverse_tf.runs.names import withdrawn_name
from diverse_tf.runs.run import Run

_SHARE_OF_CHANGES = 0.8
_SWITCHING = "switching to this training"


def is_another_training(run: Run) -> bool:
    """Return whether the refit function makes another kind of model than the user's."""
    return bool(run.retrained and run.retrained.summary["forecast"].get("unlike"))


def which_retraining(facts: Mapping[str, Any]) -> str:
    """Say what changes in the retraining that a forecast means: "with 10% new rows"."""
    if facts["resample"]:
        return "on a fresh random draw of the rows"
    if share := facts.get("new_rows"):
        return f"with {100 * share:.3g}% new rows"
    return "on the same rows"


def cause_of(facts: Mapping[str, Any]) -> str:
    """Name the event whose effect a forecast measures: a retraining, or a switch of training.

    `facts` is the summary's "forecast". Its "unlike" is set if the retrainings did not reproduce
    the user's model, so that they stand for another training.
    """
    if not facts.get("unlike"):
        return f"retraining {which_retraining(facts)}"
    changes_rows = facts["resample"] or facts.get("new_rows")
    return f"{_SWITCHING} {which_retraining(facts)}" if changes_rows else _SWITCHING


def forecast_cause(run: Run) -> str:
    """Return the `cause_of` the run's forecast, or a general name if it has none."""
    return cause_of(run.retrained.summary["forecast"]) if run.retrained else "the next retraining"


def withdrawn_rows(run: Run) -> str:
    """Say how much of the rarer decision is taken back: "about 9 of the 20 selected rows (45%)"."""
    forecast = run.retrained
    assert forecast and forecast.withdrawals
    worst = forecast.withdrawals.worst
    shares = forecast.withdrawals.shares
    share = shares.mean[worst]
    lost = share * shares.rows[worst]
    return f"about {lost:,.0f} of the {withdrawn_name(forecast, worst)} ({share:.1%})"


def forecast_headline(summary: Mapping[str, Any]) -> str:
    """Say how much retraining will change the decisions or predictions, with an interval."""
    cause = cause_of(summary["forecast"]).capitalize()
    if (churn := summary["expected_churn"]) is None:
        low, high = map(quantity, summary["expected_change_interval"])
        return (
            f"{cause} will move a prediction by about {quantity(summary['expected_change'])} on "
            f"average (95% interval {low} to {high})."
        )
    low, high = summary["expected_churn_interval"]
    rows = summary["rows"]["test"]
    return (
        f"{cause} will change about {churn:.1%} of the decisions (95% interval {low:.1%} to "
        f"{high:.1%}): {churn * rows:,.0f} of the {rows:,} test rows."
    )


def describe_forecast(run: Run) -> list[str]:
    """Return paragraphs on a forecast: its result, its retrainings and its calibration."""
    return [
        " ".join([run.summary["message"], *_where_changes_fall(run)]),
        *cross_validation(run),
        *in_place_of_validation_rows(run),
        _runs(run),
        *_calibration(run),
    ]


def cross_validation(run: Run) -> list[str]:
    """Say how the figures were obtained, if the model came with only its training rows."""
    if not (folds := run.summary.get("folds")):
        return []
    return [
        f"No rows were held out, so these figures come from {folds}-fold cross-validation: each "
        "row is a test row for refits that did not see it. Only the scores and decisions of single "
        "rows are your model's own."
    ]


def _where_changes_fall(run: Run) -> list[str]:
    """Say how much of the rarer decision is taken back, and how few rows hold most changes."""
    if not run.summary["expected_churn"]:
        return []
    chances = np.sort(run.measured_rows["flip_probability"].to_numpy())[::-1]
    # The fewest rows whose chances add up to that share of all the expected changes.
    rows = 1 + int(np.searchsorted(chances.cumsum(), _SHARE_OF_CHANGES * chances.sum()))
    sentences = [
        f"Expect {_SHARE_OF_CHANGES:.0%} of those changes among the {rows:,} rows with the highest "
        "flip_probability."
    ]
    if run.summary["withdrawn"] is not None:
        sentences.insert(0, f"It will take back {withdrawn_rows(run)}.")
    return sentences


def _runs(run: Run) -> str:
    """Return a paragraph on how the retrainings were made, and how well they fit."""
    summary = run.summary
    forecast = run.summary["forecast"]
    kind = "full" if forecast["share"] == 1 else "shortened"
    is_cross_validated = bool(summary.get("folds"))
    where = " in each fold" if is_cross_validated else ""
    text = f"This is from {forecast['runs']:,} {kind} retrainings{where}."
    if "epochs" in forecast:
        text += _recipe(forecast, run.provenance["settings"])
    else:
        fitted_by = (
            f"by your function {forecast['refit']!r}"
            if "refit" in forecast
            else "by its own settings"
        )
        text += f" Each was fitted {fitted_by} with another seed, {varied_rows(forecast)}."
    text += f" {forecast['within_epsilon']:,} of the runs fit as well as your model, at epsilon "
    text += f"{summary['epsilon']:.3g}; all count."
    if summary["val_accuracy_range"]:
        low, high = summary["val_accuracy_range"]
        text += f" They are {low:.1%} to {high:.1%} accurate on the validation rows, where "
        has_stand_in = is_cross_validated or summary.get("validation_folds")
        text += "the fit that stands for your model" if has_stand_in else "your model"
        text += f" is {summary['reference_accuracy']['val']:.1%}."
    return text


def varied_rows(facts: Mapping[str, Any]) -> str:
    """Return a phrase for the rows that each retraining had, such as "on the same rows".

    `facts` is the summary's "forecast". Its "clustered_by" names the rows that are drawn together.
    """
    source = facts.get("clustered_by")
    together = ""
    if source:
        together = f" ({source} go together)"
    if facts["resample"]:
        return f"on as many rows, drawn at random from the training rows with replacement{together}"
    if share := facts.get("new_rows"):
        return (
            f"without a random {left_out_share(share):.0%} of the training rows{together}, which "
            f"moves a model about as far as replacing {100 * share:.3g}% of them by new ones"
        )
    return "on the same rows"


def _calibration(run: Run) -> list[str]:
    """Compare the forecast chances of a change with how often rows changed, in bands of chance.

    With fewer than two bands, there is no such paragraph.
    """
    if len(bands := run.summary["forecast"].get("bands") or ()) < 2:
        return []
    predicted = ", ".join(f"{band['forecast']:.0%}" for band in bands)
    observed = ", ".join(f"{band['changed']:.0%}" for band in bands)
    return [
        "To check the chances, each retraining was forecast from the others. In bands with a mean "
        f"chance of {predicted}, the rows changed {observed} of the time."
    ]


def _recipe(forecast: Mapping[str, Any], settings: Mapping[str, Any]) -> str:
    """Describe how a network was retrained: its epochs, optimizer, learning rate and rows.

    `forecast` is the summary's "forecast", and `settings` are those of the run's provenance. The
    text starts with a space, to follow another sentence.
    """
    rate = forecast["learning_rate"] or settings["optimizer"].get("learning_rate")
    rate_text = f"at a rate of {rate:.3g}" if isinstance(rate, float) else "on its schedule"
    length = f"{forecast['epochs']:,} epochs in batches of {forecast['batch_size']:,}"
    if rates := forecast.get("rates"):
        rate_text = (
            f"at the rates of your model's own epochs, from {rates[0]:.3g} to {rates[-1]:.3g}"
        )
    # So long a patience never stops the training early.
    if forecast["patience"] is not None and forecast["patience"] >= forecast["epochs"]:
        length += ", keeping the best epoch"
    elif forecast["patience"] is not None:
        length = f"up to {length}, stopping early with a patience of {forecast['patience']}"
    text = f" The recipe is {length}, with "
    text += f"{settings['optimizer']['name']} {rate_text}"
    text += f", {varied_rows(forecast)}."
    if share := forecast.get("validation_split"):
        text += f" The last {share:.0%} of the rows are only watched."
    if forecast.get("start_from"):
        text += " It starts from your pretrained weights."
    if forecast.get("in_fit_order"):
        text += " The rows come in the order that fit gives arrays, which no seed changes."
    if derived := " and the ".join(name.replace("_", " ") for name in forecast["derived"]):
        text += f" The {derived} came from the model, not from you."
    return text
