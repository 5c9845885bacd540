"""`improve` looks for a model that is as good overall and better in one respect."""

import time
from collections.abc import Mapping
from contextlib import nullcontext
from functools import cache
from typing import Any

from diverse_tf.data.checks.overlap import note_shared_rows
from diverse_tf.data.options import declared, filled
from diverse_tf.data.prepared import Data
from diverse_tf.errors import DiverseError, checked_path, listing, noted
from diverse_tf.improving.goal_rows import Goal
from diverse_tf.improving.goals import GOALS, OF_THE_PREVIOUS, STABILITY
from diverse_tf.improving.record import record_of
from diverse_tf.models.model import Model
from diverse_tf.models.registry import adapter_for
from diverse_tf.models.retrainer import Retrainer
from diverse_tf.models.variants import Variants
from diverse_tf.report.words.improvement import improvement_headline
from diverse_tf.retraining.digests import digests
from diverse_tf.runs.record import RecordClaim, read_record
from diverse_tf.runs.run import FORECAST
from diverse_tf.workflows.forecast import retrained
from diverse_tf.workflows.improve_ways import Forecasting, strategy_for
from diverse_tf.workflows.measure import measure, versions
from diverse_tf.workflows.options import ForecastOptions, RecipeOptions
from diverse_tf.workflows.results.improvement import Improvement, stored_improvement
from diverse_tf.workflows.results.saving import restore_missing, write_improvement
from diverse_tf.workflows.subject import Subject


def improved(subject: Subject, options: Mapping[str, Any], began: float) -> Improvement:
    """Run `improve`, with a forecast that is planned and trained only if it is needed."""
    _check_options(options)
    folder = None if options["out"] is None else checked_path(options["out"]) / FORECAST
    forecast_options = filled(ForecastOptions, {**options, "rank_features": False})
    size = options["size"]
    forecast_options["retrainings"] = options["retrainings"] or (size and 2 * size)
    plan = cache(lambda: retrained(subject, forecast_options, folder))
    forecast = Forecasting(
        plan, lambda: measure(plan(), folder, options["progress"], time.perf_counter())
    )
    return improved_among(subject, options, began, forecast)


def _check_options(options: Mapping[str, Any]) -> None:
    """Refuse options that the goal does not use, and too few retrainings for `size`."""
    goal = options["goal"]
    size = options["size"]
    runs = options["retrainings"]
    unused = ["sites", "at_most"] if goal == STABILITY else ["distil", "size"]
    if GOALS[goal].across or options["sites"]:
        unused += declared(RecipeOptions)
    passed = [name for name in unused if options[name] is not None and options[name] is not False]
    if passed:
        raise DiverseError(
            f"The goal {goal!r} has no use for {listing(passed)} here. Leave that out."
        )
    if size and runs and runs < 2 * size:
        raise DiverseError(
            f"The churn is measured between two builds that share no run, so a size of {size} "
            f"needs {2 * size} retrainings."
        )


def improved_among(
    subject: Subject, options: Mapping[str, Any], began: float, forecast: Forecasting
) -> Improvement:
    """Look for a better model, using the runs of `forecast` where they help.

    If `out` already holds the result of the same call, return that.
    """
    data = subject.data()
    note_shared_rows(data.splits)
    goal = Goal.of(
        options["goal"], options["previous"], subject.parts, data, subject.groups(), subject.seed
    )
    strategy = strategy_for(goal, subject, options, forecast)
    provenance = _provenance(subject.model, strategy.variants, data, goal, options)
    folder = None if options["out"] is None else checked_path(options["out"])
    with RecordClaim(folder, provenance).held() if folder else nullcontext(False) as finished:
        if folder and finished:
            stored = read_record(folder)
            restore_missing(folder, stored, None)
            return stored_improvement(folder, stored, subject.model.loading)
        candidates = strategy.offers()
        record = record_of(candidates, goal, options["at_most"], provenance)
        record.summary["message"] = improvement_headline(record)
        better_model = None if record.chosen is None else candidates.export(record.chosen)
        if better_model is not None:
            adapter = adapter_for(better_model)
            provenance["members"] = {
                "kind": adapter.kind,
                "suffix": adapter.suffix_of(better_model),
            }
        record.summary["caveats"] = [caveat._asdict() for caveat in noted()]

        def stop_the_clock() -> None:
            record.summary["seconds"] = time.perf_counter() - began

        stop_the_clock()
        if folder:
            write_improvement(folder, record, better_model, stop_the_clock)
    return Improvement(record, lambda: better_model)


def _provenance(
    model: Model, variants: Variants, data: Data, goal: Goal, options: Mapping[str, Any]
) -> dict[str, Any]:
    model_provenance = model.provenance(variants, data.splits["val"].inputs)
    settings = {
        name: options[name]
        for name in ("goal", "strengths", "seed", "epsilon", "guards", "compile")
    }
    hashes = {
        "model": model_provenance["sha256"]["model"],
        **data.sha256,
        "groups_and_previous": goal.sha256(),
    }
    settings |= {name: options[name] for name in ("retrainings", "resample", "size", "at_most")}
    settings["distil"] = options["distil"] or None
    settings["favourable"] = data.annotations.favourable
    if isinstance(variants, Retrainer) and goal.name == STABILITY:
        settings |= variants.recipe()
    elif goal.name in OF_THE_PREVIOUS:
        settings |= {
            name: options[name] for name in declared(RecipeOptions) if name != "start_from"
        }
    if (refit := options["refit"]) is not None:
        hashes["refit"] = digests(refit=refit)["refit"]
    return {
        "settings": settings | model_provenance["settings"],
        "sha256": hashes,
        "members": {"kind": model.kind, "suffix": model.suffix_of(model.given)},
        "versions": versions() | model_provenance["versions"],
        "devices": model_provenance["devices"],
    }
