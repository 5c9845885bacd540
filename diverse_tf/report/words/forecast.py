"""What is said of a forecast."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from diverse_tf.report.words.rule import quantity
from diverse_tf.runs.names import withdrawn_name
from diverse_tf.runs.run import Run

_SHARE_OF_CHANGES = 0.8
_SWITCHING = "switching to this training"


def is_another_training(run: Run) -> bool:
    return bool(run.retrained and run.retrained.summary["forecast"].get("unlike"))


def what_changes(run: Run) -> str:
    """What a forecast's figures are the effect of."""
    return _SWITCHING if is_another_training(run) else "the next retraining"


def withdrawn_rows(run: Run) -> str:
    """Say how much of the rarer decision is taken back: "about 9 of the 20 selected rows (45%)"."""
    forecast = run.retrained
    assert forecast and forecast.withdrawals
    place, shares = forecast.withdrawals.worst, forecast.withdrawals.shares
    share = shares.mean[place]
    lost = share * shares.rows[place]
    return f"about {lost:,.0f} of the {withdrawn_name(forecast, place)} ({share:.1%})"


def forecast_headline(summary: Mapping[str, Any]) -> str:
    cause = _SWITCHING.capitalize() if summary["forecast"].get("unlike") else "Retraining"
    if (churn := summary["expected_churn"]) is None:
        low, high = map(quantity, summary["expected_change_interval"])
        return (
            f"{cause} will move a prediction by about {quantity(summary['expected_change'])} on "
            f"average (95% interval {low} to {high})."
        )
    (low, high), rows = summary["expected_churn_interval"], summary["rows"]["test"]
    return (
        f"{cause} will change about {churn:.1%} of the decisions (95% interval {low:.1%} to "
        f"{high:.1%}): {churn * rows:,.0f} of the {rows:,} test rows."
    )


def describe_forecast(run: Run) -> list[str]:
    return [" ".join([run.summary["message"], *_where(run)]), _runs(run), *_bands(run)]


def _where(run: Run) -> list[str]:
    if not run.summary["expected_churn"]:
        return []
    chances = np.sort(run.samples["flip_probability"].to_numpy())[::-1]
    rows = 1 + int(np.searchsorted(chances.cumsum(), _SHARE_OF_CHANGES * chances.sum()))
    said = [
        f"Expect {_SHARE_OF_CHANGES:.0%} of those changes among the {rows:,} rows with the highest "
        "flip_probability."
    ]
    if run.summary["withdrawn"] is not None:
        said.insert(0, f"It will take back {withdrawn_rows(run)}.")
    return said


def _runs(run: Run) -> str:
    summary, facts = run.summary, run.summary["forecast"]
    kind = "full" if facts["share"] == 1 else "shortened"
    said = f"This is from {facts['runs']:,} {kind} retrainings."
    if "epochs" in facts:
        said += _recipe(facts, run.provenance["settings"])
    else:
        by = f"by your function {facts['refit']!r}" if "refit" in facts else "by its own settings"
        said += f" Each was fitted {by} with another seed, {varied_rows(facts)}."
    said += f" {facts['within_epsilon']:,} of the runs fit as well as your model, at epsilon "
    said += f"{summary['epsilon']:.3g}; all count."
    if summary["val_accuracy_range"]:
        low, high = summary["val_accuracy_range"]
        said += f" They are {low:.1%} to {high:.1%} accurate on the validation rows, where your "
        said += f"model is {summary['reference_accuracy']['val']:.1%}."
    return said


def varied_rows(facts: Mapping[str, Any]) -> str:
    if facts["resample"]:
        return "on as many rows, drawn at random from the training rows with replacement"
    return "on the same rows"


def _bands(run: Run) -> list[str]:
    if len(bands := run.summary["forecast"].get("bands") or ()) < 2:
        return []
    said, seen = (", ".join(f"{own[k]:.0%}" for own in bands) for k in ("forecast", "changed"))
    return [
        "To check the chances, each retraining was forecast from the others. In bands with a mean "
        f"chance of {said}, the rows changed {seen} of the time."
    ]


def _recipe(facts: Mapping[str, Any], settings: Mapping[str, Any]) -> str:
    rate = facts["learning_rate"] or settings["optimizer"].get("learning_rate")
    at = f"at a rate of {rate:.3g}" if isinstance(rate, float) else "on its schedule"
    length = f"{facts['epochs']:,} epochs in batches of {facts['batch_size']:,}"
    if rates := facts.get("rates"):
        at = f"at the rates of your model's own epochs, from {rates[0]:.3g} to {rates[-1]:.3g}"
    if facts["patience"] is not None and facts["patience"] >= facts["epochs"]:
        length += ", keeping the best epoch"
    elif facts["patience"] is not None:
        length = f"up to {length}, stopping early with a patience of {facts['patience']}"
    said = f" The recipe is {length}, with "
    said += f"{settings['optimizer']['name']} {at}"
    said += f", {varied_rows(facts)}."
    if share := facts.get("validation_split"):
        said += f" The last {share:.0%} of them are only watched."
    said += " It starts from your pretrained weights." * bool(facts.get("start_from"))
    if facts.get("in_fit_order"):
        said += " The rows come in the order that fit gives arrays, which no seed changes."
    if derived := " and the ".join(name.replace("_", " ") for name in facts["derived"]):
        said += f" The {derived} came from the model, not from you."
    return said
