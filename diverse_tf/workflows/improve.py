"""`improve`: look for a model that is as good and better in one respect."""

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
from diverse_tf.workflows.improve_ways import Forecasting, way_to
from diverse_tf.workflows.measure import measure, versions
from diverse_tf.workflows.options import ForecastOptions, RecipeOptions
from diverse_tf.workflows.results.improvement import Improvement, stored_improvement
from diverse_tf.workflows.results.saving import restore_missing, write_improvement
from diverse_tf.workflows.subject import Subject


def improved(subject: Subject, options: Mapping[str, Any], began: float) -> Improvement:
    _check_options(options)
    folder = None if options["out"] is None else checked_path(options["out"]) / FORECAST
    own = filled(ForecastOptions, {**options, "rank_features": False})
    own["retrainings"] = options["retrainings"] or (options["size"] and 2 * options["size"])
    plan = cache(lambda: retrained(subject, own, folder))
    forecast = Forecasting(
        plan, lambda: measure(plan(), folder, options["progress"], time.perf_counter())
    )
    return improved_among(subject, options, began, forecast)


def _check_options(options: Mapping[str, Any]) -> None:
    goal, size, runs = options["goal"], options["size"], options["retrainings"]
    unused = ["sites", "at_most"] if goal == STABILITY else ["distil", "size"]
    unused += [*declared(RecipeOptions)] * bool(GOALS[goal].across or options["sites"])
    if told := [
        name for name in unused if options[name] is not None and options[name] is not False
    ]:
        raise DiverseError(
            f"The goal {goal!r} has no use for {listing(told)} here. Leave that out."
        )
    if size and runs and runs < 2 * size:
        raise DiverseError(
            f"The churn is measured between two builds that share no run, so a size of {size} "
            f"needs {2 * size} retrainings."
        )


def improved_among(
    subject: Subject, options: Mapping[str, Any], began: float, forecast: Forecasting
) -> Improvement:
    data = subject.data()
    note_shared_rows(data.splits)
    goal = Goal.of(
        options["goal"], options["previous"], subject.parts, data, subject.groups(), subject.seed
    )
    way = way_to(goal, subject, options, forecast)
    provenance = _provenance(subject.model, way.variants, data, goal, options)
    folder = None if options["out"] is None else checked_path(options["out"])
    with RecordClaim(folder, provenance).held() if folder else nullcontext(False) as finished:
        if folder and finished:
            restore_missing(folder, stored := read_record(folder), None)
            return stored_improvement(folder, stored, subject.model.loading)
        record = record_of(offers := way.offers(), goal, options["at_most"], provenance)
        record.summary["message"] = improvement_headline(record)
        better = None if record.chosen is None else offers.export(record.chosen)
        if better is not None:
            adapter = adapter_for(better)
            provenance["members"] = {"kind": adapter.kind, "suffix": adapter.suffix_of(better)}
        record.summary["caveats"] = [doubt._asdict() for doubt in noted()]

        def stop_the_clock() -> None:
            record.summary["seconds"] = time.perf_counter() - began

        stop_the_clock()
        if folder:
            write_improvement(folder, record, better, stop_the_clock)
    return Improvement(record, lambda: better)


def _provenance(
    model: Model, knobs: Variants, data: Data, goal: Goal, options: Mapping[str, Any]
) -> dict[str, Any]:
    own = model.provenance(knobs, data.splits["val"].inputs)
    asked = {k: options[k] for k in ("goal", "strengths", "seed", "epsilon", "guards", "compile")}
    hashes = {"model": own["sha256"]["model"], **data.sha256, "groups_and_previous": goal.sha256()}
    asked |= {name: options[name] for name in ("retrainings", "resample", "size", "at_most")}
    asked["distil"] = options["distil"] or None
    asked["favourable"] = data.annotations.favourable
    if isinstance(knobs, Retrainer) and goal.name == STABILITY:
        asked |= knobs.recipe()
    elif goal.name in OF_THE_PREVIOUS:
        asked |= {name: options[name] for name in declared(RecipeOptions) if name != "start_from"}
    if (refit := options["refit"]) is not None:
        hashes["refit"] = digests(refit=refit)["refit"]
    return {
        "settings": asked | own["settings"],
        "sha256": hashes,
        "members": {"kind": model.kind, "suffix": model.suffix_of(model.given)},
        "versions": versions() | own["versions"],
        "devices": own["devices"],
    }
