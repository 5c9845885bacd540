"""Choose how the candidates for a goal are made."""

from collections.abc import Mapping
from typing import Any

from diverse_tf.improving.goal_rows import Goal
from diverse_tf.improving.goals import OF_THE_PREVIOUS, STABILITY
from diverse_tf.steps.context import Context
from diverse_tf.steps.strategies.fairer import fairer_strategy
from diverse_tf.steps.strategies.stability import stability_strategy
from diverse_tf.steps.strategies.strategy import PlanForecast, Strategy
from diverse_tf.steps.strategies.update import update_strategy


def strategy_for(
    goal: Goal, context: Context, options: Mapping[str, Any], plan_forecast: PlanForecast
) -> Strategy:
    """Return the strategy for `goal`. `plan_forecast` is called only by one that wants refits."""
    if goal.name == STABILITY:
        return stability_strategy(context, options, plan_forecast)
    if goal.name in OF_THE_PREVIOUS:
        return update_strategy(goal, context, options, plan_forecast)
    return fairer_strategy(goal, context, options, plan_forecast)
