"""`improve`: search the set on purpose, for a model that is as good and better in one respect."""

import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from diverse_tf.data.checks.overlap import note_shared_rows
from diverse_tf.data.options import filled
from diverse_tf.data.prepared import Data
from diverse_tf.errors import NoKnobsError, checked_path, noted
from diverse_tf.improving.goal_rows import Goal
from diverse_tf.improving.record import record_of
from diverse_tf.improving.search import Improving
from diverse_tf.models.model import Loading, Model
from diverse_tf.models.registry import adapter_for
from diverse_tf.models.variants import Variants
from diverse_tf.report.words.improvement import improvement_headline
from diverse_tf.retraining.digests import digests
from diverse_tf.runs.record import RecordClaim, read_record
from diverse_tf.runs.run import FORECAST
from diverse_tf.search.settings import Settings
from diverse_tf.search.trial import Trial
from diverse_tf.workflows.forecast import retrained
from diverse_tf.workflows.measure import measure, versions
from diverse_tf.workflows.options import ForecastOptions
from diverse_tf.workflows.progress import progress_bar
from diverse_tf.workflows.results.audit import Audit
from diverse_tf.workflows.results.improvement import Improvement, stored_improvement
from diverse_tf.workflows.results.saving import restore_missing, write_improvement
from diverse_tf.workflows.subject import Subject


def improved(subject: Subject, options: Mapping[str, Any], began: float) -> Improvement:
    folder = None if options["out"] is None else checked_path(options["out"]) / FORECAST
    own = filled(ForecastOptions, {**options, "rank_features": False})
    source = retrained(subject, own, folder) if options["refit"] else None

    def forecast() -> Audit | None:
        return measure(source, folder, options["progress"], time.perf_counter()) if source else None

    return improved_among(subject, options, began, forecast)


def improved_among(
    subject: Subject, options: Mapping[str, Any], began: float, forecast: Callable[[], Audit | None]
) -> Improvement:
    """With `refit`, the runs of the `forecast` are candidates too."""
    data, model, seed = subject.data(), subject.model, options["seed"]
    note_shared_rows(data.splits)
    goal = Goal.of(options["goal"], options["previous"], subject.parts, data, subject.seed)
    search = Improving(candidates=options["strengths"], seed=seed, goal=goal.on_train())
    settings = replace(Settings.of({**options, "method": "rays"}), search=search)
    try:
        knobs: Variants = subject.knobs(options["sites"], seed)
    except NoKnobsError:
        knobs, settings = subject.refits(options)
    provenance = _provenance(model, knobs, data, goal, options)
    folder = None if options["out"] is None else checked_path(options["out"])
    with RecordClaim(folder, provenance).held() if folder else nullcontext(False) as finished:
        if folder and finished:
            restore_missing(folder, stored := read_record(folder), None)
            return stored_improvement(folder, stored, Loading())
        trial = Trial.load(knobs, data, settings, None)
        trial.check_validation_rows()
        refits = forecast() if options["refit"] else None
        runs = {"val": refits.on_validation(), "test": refits.rashomon_set} if refits else {}
        with progress_bar("Steering", settings.search.candidates, options["progress"]) as advance:
            found = trial.search(None, advance)
        record = record_of(trial, found, runs, goal, provenance)
        record.summary["message"] = improvement_headline(record)
        better, steered = None, found.columns["modulation"]
        if (chosen := record.chosen) is not None:
            run = chosen - len(steered)
            better = refits.export(run) if refits and run >= 0 else knobs.export(steered[chosen])
            adapter = adapter_for(better)
            record.provenance["members"] = {
                "kind": adapter.kind,
                "suffix": adapter.suffix_of(better),
            }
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
    asked |= {name: options[name] for name in ("retrainings", "resample")}
    if (refit := options["refit"]) is not None:
        hashes["refit"] = digests(refit=refit)["refit"]
    return {
        "settings": asked | own["settings"],
        "sha256": hashes,
        "members": {"kind": model.kind, "suffix": model.suffix_of(model.given)},
        "versions": versions() | own["versions"],
        "devices": own["devices"],
    }
