"""The steps of a review besides its search, and why any of them cannot run."""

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

_RECORDED = (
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
    """
    Attributes:
        calls: by name, the steps that may run. Each resumes by itself.
        skipped: why a step cannot run, as far as that is known ahead.
        settings: those of the steps, which tell one review from another.
        sha256: of what only the steps read: the training rows' groups, and the recipe.
        name: the user's for the model.
        forecast: its runs, if it has any.
        needs_forecast: whether the user asked for it by `refit`.
    """

    calls: dict[str, Step]
    skipped: dict[str, str]
    settings: dict[str, Any]
    sha256: dict[str, str | None]
    name: str | None
    forecast: Retrained | None
    needs_forecast: bool


def goals_of(data: Data, options: Mapping[str, Any]) -> list[str]:
    """Those across groups."""
    usual = ["selection_gap", "equalized_odds"] if data.task.is_binary else ["worst_group_error"]
    goals = usual if options["goals"] is None else options["goals"]
    return [goal for goal in goals if goal != STABILITY and data.annotations.groups]


def plan_of(
    subject: Subject, options: Mapping[str, Any], skipped: dict[str, str], timetable: Timetable
) -> Plan:
    data, calls, recipe, runs = subject.data(), dict[str, Step](), None, None
    needs_forecast = options["refit"] is not None
    try:
        with noting():
            own = filled(ForecastOptions, {**options, "rank_features": False})
            out = None if options["out"] is None else checked_path(options["out"]) / FORECAST
            runs = retrained(subject, own, out, timetable.allow)
            calls[FORECAST] = partial(_forecast, runs, noted(), options["progress"])
        recipe = runs.retrainer.recipe()
    except DiverseError as error:
        if needs_forecast or isinstance(error, FileError):
            raise
        skipped = {**skipped, FORECAST: str(error)}
    goals = goals_of(data, options)
    # A goal is worth some accuracy, and its record says how much.
    own = {**options, "guards": "auto" if options["guards"] == "strict" else options["guards"]}
    is_steadied = options["goals"] is None or STABILITY in options["goals"]
    for goal in [STABILITY] * (is_steadied and runs is not None) + goals:
        calls[goal] = partial(_improve, subject, own | {"goal": goal}, runs)
    groups = subject.groups().get("train")
    read: dict[str, Any] = {
        "recipe": recipe,
        "train_groups": None if groups is None else groups.to_dict("list"),
    }
    return Plan(
        calls,
        skipped,
        {name: options[name] for name in _RECORDED} | {"steps": [FORECAST, *goals]},
        {
            k: part and hashlib.sha256(json.dumps(part).encode()).hexdigest()
            for k, part in read.items()
        },
        options["name"] and str(options["name"]),
        runs,
        needs_forecast,
    )


def _forecast(
    runs: Retrained, caveats: Iterable[Caveat], progress: Any, out: Path | None, _: Any
) -> Audit:
    with noting(caveats):
        return measure(runs, out, progress, time.perf_counter())


def _improve(
    subject: Subject,
    options: Mapping[str, Any],
    runs: Retrained | None,
    out: Path | None,
    forecast: Audit | None,
) -> Improvement:
    own = filled(ImproveOptions, {**options, "out": out})
    made = Forecasting(lambda: cast(Retrained, runs), lambda: cast(Audit, forecast))
    with noting():
        return improved_among(subject, own, time.perf_counter(), made)
