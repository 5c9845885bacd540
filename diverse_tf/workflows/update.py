"""Add the step of an update to a review, or to a comparison of two versions."""

import hashlib
import json
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from diverse_tf.analysis.versions import Version
from diverse_tf.data.options import filled
from diverse_tf.data.readers.folders import is_path
from diverse_tf.data.roles import Roles
from diverse_tf.errors import DiverseError, noting
from diverse_tf.models.registry import adapted
from diverse_tf.runs.run import FORECAST, Run
from diverse_tf.runs.update import NO_TRAINING_ROWS
from diverse_tf.steps.context import Context
from diverse_tf.steps.forecast import ForecastStep
from diverse_tf.steps.step import Work
from diverse_tf.steps.update import ComparedUpdate, ReviewedUpdate, not_retrained
from diverse_tf.workflows.options import DecisionOptions, ForecastOptions, OutputOptions
from diverse_tf.workflows.plans import folder_of
from diverse_tf.workflows.review import ReviewPlan
from diverse_tf.workflows.runner import Plan, merged, run_plan

PlanReview = Callable[[Context, Mapping[str, Any]], ReviewPlan]

_NEW_ROWS = 0.1
_RETRAININGS = "retrainings"  # the folder of a comparison's forecast, and the key of its hash


def with_update(plan_review: PlanReview) -> PlanReview:
    """Return a function that plans the same review, and its update if there is a `previous`."""

    def plan(context: Context, options: Mapping[str, Any]) -> ReviewPlan:
        # The review's better models are not held to the previous one.
        previous, options = options["previous"], {**options, "previous": None}
        if previous is None:
            review = plan_review(context, options)
            # This tells it from the same review with a previous model.
            identity = merged(dict(review.identity), {"sha256": {"previous": None}})
            return replace(review, identity=identity)
        step = ReviewedUpdate(context, previous)
        review = plan_review(context, _on_newer_rows(options, context))
        step.why_no_forecast = review.skipped.get(FORECAST, "")
        return replace(review, others=[*review.others, step])

    return plan


def _on_newer_rows(options: Mapping[str, Any], context: Context) -> Mapping[str, Any]:
    """Return the options with a tenth new rows, unless the user has said which retraining is meant.

    A model that is replaced was nearly always fitted to older rows, so a new seed alone would make
    every update look extraordinary. A user's `refit` cannot be given a part of a folder.
    """
    is_stated = options["new_rows"] is not None or options["resample"] is not None
    takes_a_folder = options["refit"] is not None and is_path(context.user_splits["train"])
    return options if is_stated or takes_a_folder else {**options, "new_rows": _NEW_ROWS}


@dataclass(frozen=True, eq=False, kw_only=True)
class VersionsPlan(Plan):
    """Lists the steps of a comparison of two versions.

    Attributes:
        retrainings: a hash of what identifies the new version's forecast, if it has one.
        is_asked: whether the user passed its training rows, and not just a table that has some.
    """

    retrainings: str | None
    is_asked: bool

    def provenance(self) -> dict[str, Any]:
        return merged(
            super().provenance(), {"sha256": {}, "settings": {_RETRAININGS: self.retrainings}}
        )

    def former_settings(self) -> Mapping[str, Any]:
        """Let a call that an earlier version has finished, without retraining, find its folder."""
        return {} if self.is_asked else {_RETRAININGS: self.retrainings}


def versions_plan(
    plan: Plan,
    versions: Mapping[str, Version],
    new_model: Any,
    splits: Mapping[str, Any] | None,
    options: Mapping[str, Any],
) -> VersionsPlan:
    """Return a comparison's `plan` with the update from one of its `versions` to the other.

    `splits` are the user's, if they have training rows. The `new_model` is then retrained on those.
    If that cannot be, it is an error only where the user has passed `train`.
    """
    is_asked = options["train"] is not None
    retrain: Callable[[Work], Run] | str = NO_TRAINING_ROWS
    digest = None
    if splits is not None:
        try:
            with noting():
                retrain, digest = _plan_retraining(new_model, splits, options)
        except DiverseError as error:
            if is_asked:
                raise
            retrain = not_retrained(error)
    steps = [*plan.others, ComparedUpdate(versions, retrain)]
    return VersionsPlan(plan.main, steps, retrainings=digest, is_asked=is_asked)


def _plan_retraining(
    model: Any, splits: Mapping[str, Any], options: Mapping[str, Any]
) -> tuple[Callable[[Work], Run], str]:
    """Return a function that makes the model's forecast, and a hash of what identifies that."""
    model = adapted(model, filled(DecisionOptions, options) | filled(OutputOptions, options))
    context = Context.read(model, splits, Roles(**options), options["seed"]).for_a_verb()
    if context.user_data.lacks_val and not (options["patience"] or options["validation_split"]):
        # Nothing is chosen on validation rows, so the training rows may stand for them.
        context = context.cross_validated()
    # A comparison's ε may be in another score, and a forecast counts every refit anyway.
    shared = {name: value for name, value in options.items() if name != "epsilon"}
    forecast_options = _on_newer_rows(filled(ForecastOptions, shared), context)
    folder = folder_of(options)
    folder = folder and folder / _RETRAININGS
    forecast = ForecastStep(context, forecast_options, folder)
    provenance = forecast.provenance()
    identity = json.dumps([provenance["settings"], provenance["sha256"]], sort_keys=True)

    def retrain(work: Work) -> Run:
        return run_plan(Plan(forecast), folder, work.progress, time.perf_counter()).run

    return retrain, hashlib.sha256(identity.encode()).hexdigest()
