"""List the steps of `audit`, `forecast` and `improve`. `review.py` has those of a review."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from diverse_tf.data.options import filled
from diverse_tf.errors import PASS_REFIT, DiverseError, NoKnobsError, checked_path, listing
from diverse_tf.improving.goals import GOALS, STABILITY
from diverse_tf.models.networks import network_traits
from diverse_tf.models.retrainer import RECIPE_OPTIONS
from diverse_tf.ranking.members import Features, is_asked
from diverse_tf.runs.run import EXACT, FORECAST
from diverse_tf.search.settings import Settings
from diverse_tf.steps.alternatives import AlternativesStep
from diverse_tf.steps.context import Context
from diverse_tf.steps.exact import ExactStep
from diverse_tf.steps.forecast import ForecastStep
from diverse_tf.steps.learning_curve import asked_learning_curve
from diverse_tf.steps.measured import SetStep
from diverse_tf.steps.ranking import RankingStep
from diverse_tf.steps.refit_search import RefitSearch
from diverse_tf.steps.search import KnobSearch, knob_plan
from diverse_tf.workflows.options import ForecastOptions
from diverse_tf.workflows.runner import Plan

_CANDIDATES_BESIDE_EXACT = 64  # the ambiguity, which needs the most, does not come from them
_WAY_OUT_OF_AN_AUDIT = "diverse review takes your own training as --refit FILE.py:NAME (refit=)."


def audit_plan(context: Context, options: Mapping[str, Any]) -> Plan:
    """Search the model's knobs, or its refits if it has no knobs, and rank the features."""
    if options["method"] == EXACT:
        return _exact_plan(context, options)
    latent_dim = options["latent_dim"] or network_traits(context.model).latent_dim
    settings = Settings.of({**options, "latent_dim": latent_dim})
    search: SetStep
    try:
        knobs = context.knobs(options["sites"], options["seed"], latent_dim)
    except NoKnobsError as cause:
        try:
            search = RefitSearch(context, filled(ForecastOptions, {}) | {**options}, cause)
        except DiverseError as error:
            # An audit has no `refit` option, so the usual advice to pass one would mislead.
            raise DiverseError(str(error).replace(PASS_REFIT, _WAY_OUT_OF_AN_AUDIT)) from error
    else:
        search = KnobSearch(context, knob_plan(knobs, settings, folder_of(options)), settings)
    return with_ranking(search, context.features(options))


def _exact_plan(context: Context, options: Mapping[str, Any]) -> Plan:
    """Solve a linear model's set. The aimed search gives the members that other figures need."""
    if options["guards"]:
        raise DiverseError(
            "The method 'exact' cannot honour guards, since the set is not convex under them. "
            "Leave them out, or use a review, which gives the ambiguity found under the guards "
            "beside the exact one without them."
        )
    try:
        knobs = context.knobs(options["sites"], options["seed"])
    except NoKnobsError as cause:
        raise DiverseError(
            f"The method 'exact' is for a linear model whose coefficients can be varied. {cause}"
        ) from cause
    exact = ExactStep.for_an_audit(knobs, context.data())
    aimed = {"method": "aimed", "candidates": options["candidates"] or _CANDIDATES_BESIDE_EXACT}
    settings = replace(Settings.of({**options, **aimed}), method=EXACT)
    search = KnobSearch(context, knob_plan(knobs, settings, folder_of(options)), settings)
    return Plan(search, [exact, *with_ranking(search, context.features(options)).others])


def forecast_plan(context: Context, options: Mapping[str, Any]) -> Plan:
    """Retrain the model. If the user asks, rank the features and make a learning curve."""
    forecast = ForecastStep(context, options, folder_of(options))
    plan = with_ranking(forecast, context.features(options) if is_asked(options) else None)
    return Plan(forecast, [*plan.others, *asked_learning_curve(forecast)])


def improve_plan(context: Context, options: Mapping[str, Any]) -> Plan:
    """Plan the search for a better model, after a forecast if its strategy takes the refits."""
    check_improve_options(options)
    folder = folder_of(options)
    forecast_options = filled(ForecastOptions, options)
    # Churn is measured between two ensembles of that size, which share no run.
    if options["size"] and not options["retrainings"]:
        forecast_options["retrainings"] = 2 * options["size"]

    @cache
    def plan_forecast() -> ForecastStep:
        return ForecastStep(context, forecast_options, folder and folder / FORECAST)

    alternatives = AlternativesStep(context, options, plan_forecast)
    if (forecast := alternatives.strategy.forecast) is None:
        return Plan(alternatives)
    forecast.is_required = not alternatives.strategy.has_fallback
    return Plan(alternatives, [forecast])


def with_ranking(step: SetStep, features: Features | None) -> Plan:
    """Return the plan of one step, and of a ranking across its members if there are `features`."""
    return Plan(step, [RankingStep(step, features)] if features else [])


def folder_of(options: Mapping[str, Any]) -> Path | None:
    """Return the folder that the option `out` names, if any."""
    return None if options["out"] is None else checked_path(options["out"])


def check_improve_options(options: Mapping[str, Any]) -> None:
    """Refuse options that the goal does not use, and too few retrainings for `size`."""
    goal = options["goal"]
    size = options["size"]
    runs = options["retrainings"]
    unused = ["sites", "at_most"] if goal == STABILITY else ["distil", "size", "alternatives"]
    # A goal across groups, or any goal with `sites`, is reached by steering and not by a recipe.
    if GOALS[goal].across or options["sites"]:
        unused += RECIPE_OPTIONS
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
