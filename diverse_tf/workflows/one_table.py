"""List the steps of each verb for a model that was fitted to all of train, and has no val.

Cross-validation then stands for the validation rows. With one table, it stands for the test rows
too. With later test rows, those are predicted by the model and by refits on all of train.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from diverse_tf.data.options import filled
from diverse_tf.errors import DiverseError, NoKnobsError
from diverse_tf.improving.goals import GOALS, STABILITY
from diverse_tf.models.networks import network_traits
from diverse_tf.models.retrainer import LEAST_FULL_RUNS
from diverse_tf.ranking.members import is_asked
from diverse_tf.retraining.budget import MOST_UNASKED
from diverse_tf.runs.run import FORECAST, OWN_ROWS, RANKING
from diverse_tf.search.settings import Settings
from diverse_tf.steps.alternatives import AlternativesStep
from diverse_tf.steps.context import Context
from diverse_tf.steps.forecast import ForecastStep
from diverse_tf.steps.later_rows import LaterRowsSet, LaterRowsStep, NoCrossValidationError
from diverse_tf.steps.learning_curve import asked_learning_curve
from diverse_tf.steps.on_a_refit import RankingOnRefits, SearchOnARefit
from diverse_tf.steps.one_table import CrossValidatedSet, CrossValidatedStep, OwnRowsStep
from diverse_tf.steps.reasons import ReasonsStep
from diverse_tf.steps.search import SEARCH
from diverse_tf.steps.step import Step
from diverse_tf.workflows.announcement import Announcement
from diverse_tf.workflows.options import ForecastOptions
from diverse_tf.workflows.plans import check_improve_options, folder_of
from diverse_tf.workflows.review import (
    NO_GROUPS,
    NO_RANKING,
    ReviewPlan,
    closing_steps,
    review_identity,
)
from diverse_tf.workflows.review_goals import group_goals, plan_goals
from diverse_tf.workflows.review_time import Timetable
from diverse_tf.workflows.runner import Plan

NEEDS_HELD_OUT_ROWS = (
    "needs rows that the model was not fitted to: pass --val and --test (val=, test=)."
)
_NOT_RETRAINED = "The models for this goal are made from yours, and not by its training."
_ONLY_FOR_FAIRER_MODELS = (
    "This holds only for the fairer models, which are made from yours, and not by its training."
)


def forecast_plan(context: Context, options: Mapping[str, Any]) -> Plan:
    """Forecast each row from refits on all of train, and judge those by cross-validation."""
    if not context.user_data.is_one_table:
        forecast = LaterRowsStep(context.cross_validated(), options, folder_of(options))
        features = context.features(options) if is_asked(options) else None
        ranking = [RankingOnRefits(forecast, features, forecast)] if features else []
        return Plan(forecast, [*ranking, *asked_learning_curve(forecast)])
    _refuse_a_ranking(options)
    own_rows = OwnRowsStep(context, options, folder_of(options))
    folded = CrossValidatedStep(own_rows)
    return Plan(folded, [own_rows, *asked_learning_curve(folded)])


def improve_plan(context: Context, options: Mapping[str, Any]) -> Plan:
    """Choose a better model by cross-validation, and fit it on all of train."""
    check_improve_options(options)
    is_one_table = context.user_data.is_one_table
    if not _is_met_by_retraining(options["goal"], context, options) or options["distil"]:
        if not is_one_table:
            raise NoCrossValidationError(_NOT_RETRAINED)
        what = "Distilling" if options["distil"] else f"The goal {options['goal']!r}"
        raise DiverseError(f"{what} {NEEDS_HELD_OUT_ROWS}")
    folder = folder_of(options)
    forecast_options = filled(ForecastOptions, options)
    # Churn is measured between two ensembles that share no run, so it takes twice their size.
    runs = options["retrainings"] or (options["size"] and 2 * options["size"])
    steps: list[ForecastStep]
    if is_one_table:
        # The refits on the whole table only check the recipe.
        own_rows = OwnRowsStep(context, forecast_options | {"retrainings": LEAST_FULL_RUNS}, folder)
        runs = max(int(runs or MOST_UNASKED // 2), LEAST_FULL_RUNS)
        steps = [own_rows, CrossValidatedStep(own_rows, runs)]
    else:
        context = context.cross_validated()
        forecast_options["retrainings"] = runs
        steps = [LaterRowsStep(context, forecast_options, folder and folder / FORECAST)]
    return Plan(AlternativesStep(context, options, lambda: steps[-1]), steps)


def review_plan(context: Context, options: Mapping[str, Any]) -> ReviewPlan:
    """Plan a review whose set is the refits that fit well under cross-validation."""
    if context.user_data.is_one_table:
        return _review_of_one_table(context, options)
    return _review_with_later_rows(context, options)


def _review_of_one_table(context: Context, options: Mapping[str, Any]) -> ReviewPlan:
    """Plan a review from refits alone, and skip the steps that need held-out rows.

    `own_rows` refits on the whole table, for what is said of each row. `forecast` cross-validates,
    and its refits that fit well take the place of a search's set.
    """
    _refuse_a_ranking(options)
    timetable = Timetable(options["minutes"])
    forecast_options = filled(ForecastOptions, options)
    own_rows = OwnRowsStep(context, forecast_options, folder_of(options), timetable.allow)
    forecast = CrossValidatedStep(own_rows)
    skipped = {
        SEARCH: f"It {NEEDS_HELD_OUT_ROWS} So the cross-validated refits are the set.",
        RANKING: f"It {NEEDS_HELD_OUT_ROWS}",
    }
    goals = group_goals(context.data(), options)
    goals = [goal for goal in goals if _is_met_by_retraining(goal, context, options)]
    if not context.data().annotations.groups:
        skipped["improve"] = NO_GROUPS
    elif not goals:
        skipped["improve"] = f"A search for a fairer model {NEEDS_HELD_OUT_ROWS}"
    steps: list[Step[Any]] = [own_rows, forecast]
    steps += plan_goals(context, options, forecast, goals, skipped)
    steps.append(ReasonsStep(context.data(), timetable.minutes, OWN_ROWS))
    steps += closing_steps(context, forecast)
    announcement = Announcement(
        timetable.planned(0, own_rows),
        timetable.seconds_besides_refits(0),
        steps,
        own_rows,
        opening=(
            "There are no test rows, so the review uses cross-validation. That adds "
            f"{forecast.budget.runs} retrainings in each fold."
        ),
    )
    return ReviewPlan(
        CrossValidatedSet(forecast, options["guards"]),
        steps,
        skipped,
        identity=review_identity(context, options, forecast, goals, timetable.minutes),
        goals=goals,
        announcement=announcement,
    )


def _review_with_later_rows(given: Context, options: Mapping[str, Any]) -> ReviewPlan:
    """Plan a review whose search and ranking run on a refit without one fold.

    A goal that cannot be cross-validated gets validation rows that are drawn from train.
    """
    context = given.cross_validated()
    options = {**options, "sites": options["sites"] or network_traits(context.model).trained_sites}
    data = context.data()
    data.note_caveats()  # ahead of the steps, which would each warn of the same
    goals = group_goals(data, options)
    skipped = {} if data.annotations.groups else {"improve": NO_GROUPS}
    try:
        knobs = context.knobs(options["sites"], options["seed"])
        timetable = Timetable.of(options["minutes"], knobs, data, len(goals))
    except NoKnobsError as cause:
        knobs = None
        timetable = Timetable(options["minutes"])
        skipped[SEARCH] = f"{cause} So its refits are the set."
    folder = folder_of(options)
    forecast_options = filled(ForecastOptions, options)
    forecast = LaterRowsStep(
        context, forecast_options, folder and folder / FORECAST, timetable.allow
    )
    steps: list[Step[Any]] = [forecast]
    candidates = 0
    recorded: Mapping[str, Any] = {}
    if knobs is not None:
        settings = Settings.of({**options, "method": "aimed" if knobs.has_gradients() else "rays"})
        candidates = options["candidates"] or timetable.candidates(forecast)
        settings = replace(settings, search=replace(settings.search, candidates=candidates))
        search = SearchOnARefit(forecast, settings)
        recorded = search.recorded
        steps.append(search)
    members = LaterRowsSet(forecast, options["guards"], recorded)
    retrained = [goal for goal in goals if _is_met_by_retraining(goal, context, options)]
    steps += plan_goals(context, options, forecast, retrained, skipped)
    if others := [goal for goal in goals if goal not in retrained]:
        # The forecast's refits cannot join those candidates, since they have seen the drawn rows.
        drawn = given.with_drawn_val(_ONLY_FOR_FAIRER_MODELS)
        steps += plan_goals(drawn, {**options, "refit": None}, None, others, skipped)
    if features := context.features(options):
        steps.append(RankingOnRefits(members, features, forecast))
    elif options["rank_features"] is None:
        skipped[RANKING] = NO_RANKING
    steps.append(ReasonsStep(data, timetable.minutes))
    steps += closing_steps(context, forecast)
    announcement = Announcement(
        timetable.planned(candidates, forecast),
        timetable.seconds_besides_refits(candidates),
        steps,
        forecast,
        opening="There are no validation rows, so each retraining is cross-validated too.",
    )
    return ReviewPlan(
        members,
        steps,
        skipped,
        identity=review_identity(context, options, forecast, goals, timetable.minutes),
        goals=goals,
        announcement=announcement,
    )


def _is_met_by_retraining(goal: str, context: Context, options: Mapping[str, Any]) -> bool:
    """Tell whether the forecast's retrainer can train this goal's candidates, and so judge them."""
    if goal == STABILITY:
        return True
    is_a_gap = GOALS[goal].across == "gap" and bool(context.model.task.shape)
    return is_a_gap and context.model.kind == "estimator" and not options["refit"]


def _refuse_a_ranking(options: Mapping[str, Any]) -> None:
    if is_asked(options):
        raise DiverseError(f"Ranking the features {NEEDS_HELD_OUT_ROWS}")
