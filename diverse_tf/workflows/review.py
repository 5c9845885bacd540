"""`review`: the strongest search under guards, a forecast, better models and the ranking."""

import hashlib
import json
import time
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from diverse_tf.data.options import filled
from diverse_tf.errors import Caveat, DiverseError, noted, noting
from diverse_tf.runs.run import FORECAST
from diverse_tf.search.settings import Settings
from diverse_tf.search.steering import COSTLY_ROW
from diverse_tf.workflows.forecast import check_patience, retrained
from diverse_tf.workflows.improve import improved
from diverse_tf.workflows.options import ForecastOptions, ImproveOptions, RecipeOptions
from diverse_tf.workflows.results.audit import Audit
from diverse_tf.workflows.results.improvement import Improvement
from diverse_tf.workflows.sources.measure import measure
from diverse_tf.workflows.sources.retraining import Retrained
from diverse_tf.workflows.sources.steps import Plan, Reviewed, Step
from diverse_tf.workflows.subject import Subject

_COSTLY_CANDIDATES = 32
_NO_GRADIENT = "The model has no gradient, so the search took random directions, which find less."
_NO_GROUPS = "No groups were named: pass --group (groups=)."
_NO_RANKING = (
    "Unasked, only a table of up to 100 columns is ranked. Pass --rank-features "
    "(rank_features=True), or for images --patch-size (patch_size=)."
)


def reviewed(subject: Subject, options: Mapping[str, Any], began: float) -> Audit:
    check_patience(options)
    options = {**options, "sites": options["sites"] or subject.model.trained_sites}
    data, knobs = subject.data(), subject.knobs(options["sites"], options["seed"])
    strongest: dict[str, Any] = {"method": "aimed" if knobs.has_slopes() else "rays"}
    if knobs.cost(data.splits["val"].inputs).operations > COSTLY_ROW:
        strongest["candidates"] = options["candidates"] or _COSTLY_CANDIDATES
    settings, features = Settings.of(options | strongest), subject.features(options)
    reasons = {
        "aimed": settings.method != "aimed" and _NO_GRADIENT,
        "improve": not data.annotations.groups and _NO_GROUPS,
        "ranking": features is None and options["rank_features"] is None and _NO_RANKING,
    }
    plan = _plan(subject, options, {step: why for step, why in reasons.items() if why})
    source = Reviewed(data, features, subject.model, knobs, settings, plan)
    return measure(source, options["out"], options["progress"], began)


def _plan(subject: Subject, options: Mapping[str, Any], skipped: dict[str, str]) -> Plan:
    data, calls, recipe = subject.data(), dict[str, Step](), None
    try:
        with noting():
            runs = retrained(subject, filled(ForecastOptions, {**options, "rank_features": False}))
            calls[FORECAST] = partial(_forecast, runs, noted(), options["progress"])
        recipe = runs.retrainer.recipe()
    except DiverseError as error:
        skipped = {**skipped, FORECAST: str(error)}
    usual = ["selection_gap", "equalized_odds"] if data.task.is_binary else ["worst_group_error"]
    goals = (usual if options["goals"] is None else options["goals"]) * bool(
        data.annotations.groups
    )
    # A goal is worth some accuracy, and its record says how much.
    own = {**options, "guards": "auto" if options["guards"] == "strict" else options["guards"]}
    calls |= {goal: partial(_improve, subject, own | {"goal": goal}) for goal in goals}
    groups = subject.parts.groups(data).get("train")
    read: dict[str, Any] = {
        "recipe": recipe,
        "train_groups": None if groups is None else groups.to_dict("list"),
    }
    return Plan(
        calls,
        skipped,
        filled(RecipeOptions, options) | {"steps": [FORECAST, *goals]},
        {
            k: part and hashlib.sha256(json.dumps(part).encode()).hexdigest()
            for k, part in read.items()
        },
        options["name"] and str(options["name"]),
    )


def _forecast(runs: Retrained, caveats: Iterable[Caveat], progress: Any, out: Path | None) -> Audit:
    with noting(caveats):
        return measure(runs, out, progress, time.perf_counter())


def _improve(subject: Subject, options: Mapping[str, Any], out: Path | None) -> Improvement:
    with noting():
        return improved(
            subject, filled(ImproveOptions, {**options, "out": out}), time.perf_counter()
        )
