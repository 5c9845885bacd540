"""List the steps of each verb for a model that comes with only the rows that it was fitted to."""

from collections.abc import Mapping
from typing import Any

from diverse_tf.data.options import filled
from diverse_tf.errors import DiverseError
from diverse_tf.improving.goals import STABILITY
from diverse_tf.models.retrainer import LEAST_FULL_RUNS
from diverse_tf.ranking.members import is_asked
from diverse_tf.retraining.budget import MOST_UNASKED
from diverse_tf.runs.run import OWN_ROWS, RANKING
from diverse_tf.steps.alternatives import AlternativesStep
from diverse_tf.steps.context import Context
from diverse_tf.steps.one_table import CrossValidatedSet, CrossValidatedStep, OwnRowsStep
from diverse_tf.steps.reasons import ReasonsStep
from diverse_tf.steps.search import SEARCH
from diverse_tf.steps.step import Step
from diverse_tf.workflows.options import ForecastOptions
from diverse_tf.workflows.plans import check_improve_options, folder_of
from diverse_tf.workflows.review import ReviewPlan, closing_steps, review_identity
from diverse_tf.workflows.review_goals import plan_goals
from diverse_tf.workflows.review_time import Timetable
from diverse_tf.workflows.runner import Plan

NEEDS_HELD_OUT_ROWS = (
    "needs rows that the model was not fitted to: pass --val and --test (val=, test=)."
)


def forecast_plan(context: Context, options: Mapping[str, Any]) -> Plan:
    """Forecast each row from refits on the whole table, and the totals by cross-validation."""
    _refuse_a_ranking(options)
    own_rows = OwnRowsStep(context, options, folder_of(options))
    return Plan(CrossValidatedStep(own_rows), [own_rows])


def improve_plan(context: Context, options: Mapping[str, Any]) -> Plan:
    """Choose an ensemble by cross-validation, and fit it on the whole table."""
    check_improve_options(options)
    if options["goal"] != STABILITY or options["distil"]:
        what = "Distilling" if options["distil"] else f"The goal {options['goal']!r}"
        raise DiverseError(f"{what} {NEEDS_HELD_OUT_ROWS}")
    # The refits on the whole table only check the recipe.
    checking = filled(ForecastOptions, options) | {"retrainings": LEAST_FULL_RUNS}
    own_rows = OwnRowsStep(context, checking, folder_of(options))
    # Churn is measured between two ensembles that share no run, so it takes twice their size.
    runs = int(options["retrainings"] or 2 * (options["size"] or MOST_UNASKED // 4))
    forecast = CrossValidatedStep(own_rows, max(runs, LEAST_FULL_RUNS))
    return Plan(AlternativesStep(context, options, lambda: forecast), [own_rows, forecast])


def review_plan(context: Context, options: Mapping[str, Any]) -> ReviewPlan:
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
        "improve": f"A search for a fairer model {NEEDS_HELD_OUT_ROWS}",
    }
    steps: list[Step[Any]] = [own_rows, forecast]
    steps += plan_goals(context, options, forecast, [], skipped)
    steps.append(ReasonsStep(context.data(), timetable.minutes, OWN_ROWS))
    steps += closing_steps(context, forecast)
    runs = "retrainings" if own_rows.is_timed else f"{own_rows.budget.runs} retrainings"
    return ReviewPlan(
        CrossValidatedSet(forecast, options["guards"]),
        steps,
        skipped,
        identity=review_identity(context, options, forecast, [], timetable.minutes),
        goals=[],
        planned=timetable.planned(0, own_rows),
        announcement=(
            f"There is one table, so this makes {runs} on all of it, and then "
            f"{forecast.budget.runs} in each fold of a cross-validation."
        ),
    )


def _refuse_a_ranking(options: Mapping[str, Any]) -> None:
    if is_asked(options):
        raise DiverseError(f"Ranking the features {NEEDS_HELD_OUT_ROWS}")
