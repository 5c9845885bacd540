"""This module plans a review's steps besides its search, and says why any cannot run."""

import hashlib
import json
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, cast

from diverse_tf.data.options import filled
from diverse_tf.data.prepared import Data
from diverse_tf.errors import Caveat, DiverseError, FileError, checked_path, noted, noting
from diverse_tf.improving.goals import STABILITY
from diverse_tf.runs.run import FORECAST
from diverse_tf.workflows.forecast import Retrained, retrained
from diverse_tf.workflows.improve import improved_among
from diverse_tf.workflows.improve_ways import Forecasting
from diverse_tf.workflows.measure import measure
from diverse_tf.workflows.options import ForecastOptions, ImproveOptions
from diverse_tf.workflows.results.audit import Audit
from diverse_tf.workflows.results.improvement import Improvement
from diverse_tf.workflows.review_time import Timetable
from diverse_tf.workflows.subject import Subject

_RECORDED_OPTIONS = (
    "retrainings",
    "resample",
    "epochs",
    "batch_size",
    "patience",
    "learning_rate",
    "minutes",
    "max",
    "min",
)


Step = Callable[[Path | None, Any], Audit | Improvement]  # gets its folder, and any forecast


@dataclass(frozen=True)
class Plan:
    """A plan lists the steps that a review runs besides its search.

    Attributes:
        calls: by name, the steps that may run. Each resumes by itself.
        skipped: why a step cannot run, as far as that is known ahead.
        settings: the steps' settings, which tell one review from another.
        sha256: hashes of what only the steps read: the training rows' groups, and the recipe.
        name: the user's name for the model.
        forecast: the source of the retrainings, if there are any.
        needs_forecast: whether the user asked for a forecast by passing `refit`.
    """

    calls: dict[str, Step]
    skipped: dict[str, str]
    settings: dict[str, Any]
    sha256: dict[str, str | None]
    name: str | None
    forecast: Retrained | None
    needs_forecast: bool


def goals_of(data: Data, options: Mapping[str, Any]) -> list[str]:
    """Return the review's goals that compare groups, or none if the data has no groups."""
    default_goals = (
        ["selection_gap", "equalized_odds"] if data.task.is_binary else ["worst_group_error"]
    )
    goals = default_goals if options["goals"] is None else options["goals"]
    return [goal for goal in goals if goal != STABILITY and data.annotations.groups]


def plan_of(
    subject: Subject, options: Mapping[str, Any], skipped: dict[str, str], timetable: Timetable
) -> Plan:
    """Plan the forecast and a step for each goal. `skipped` holds the reasons known so far."""
    data = subject.data()
    calls: dict[str, Step] = {}
    recipe = None
    forecast = None
    needs_forecast = options["refit"] is not None
    try:
        with noting():
            forecast_options = filled(ForecastOptions, {**options, "rank_features": False})
            out = None if options["out"] is None else checked_path(options["out"]) / FORECAST
            forecast = retrained(subject, forecast_options, out, timetable.allow)
            calls[FORECAST] = partial(_forecast, forecast, noted(), options["progress"])
        recipe = forecast.retrainer.recipe()
    except DiverseError as error:
        if needs_forecast or isinstance(error, FileError):
            raise
        skipped = {**skipped, FORECAST: str(error)}
    goals = goals_of(data, options)
    # Relax strict guards: a goal may cost some accuracy, and its record says how much.
    guards = "auto" if options["guards"] == "strict" else options["guards"]
    improve_options = {**options, "guards": guards}
    wants_stability = options["goals"] is None or STABILITY in options["goals"]
    all_goals = goals
    if wants_stability and forecast is not None:
        all_goals = [STABILITY, *goals]
    for goal in all_goals:
        calls[goal] = partial(_improve, subject, improve_options | {"goal": goal}, forecast)
    groups = subject.groups().get("train")
    step_inputs: dict[str, Any] = {
        "recipe": recipe,
        "train_groups": None if groups is None else groups.to_dict("list"),
    }
    return Plan(
        calls,
        skipped,
        {name: options[name] for name in _RECORDED_OPTIONS} | {"steps": [FORECAST, *goals]},
        {
            name: part and hashlib.sha256(json.dumps(part).encode()).hexdigest()
            for name, part in step_inputs.items()
        },
        options["name"] and str(options["name"]),
        forecast,
        needs_forecast,
    )


def _forecast(
    source: Retrained, caveats: Iterable[Caveat], progress: Any, out: Path | None, _: Any
) -> Audit:
    with noting(caveats):
        return measure(source, out, progress, time.perf_counter())


def _improve(
    subject: Subject,
    options: Mapping[str, Any],
    source: Retrained | None,
    out: Path | None,
    forecast: Audit | None,
) -> Improvement:
    improve_options = filled(ImproveOptions, {**options, "out": out})
    forecasting = Forecasting(lambda: cast(Retrained, source), lambda: cast(Audit, forecast))
    with noting():
        return improved_among(subject, improve_options, time.perf_counter(), forecasting)
