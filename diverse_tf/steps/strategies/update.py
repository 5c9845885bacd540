"""Make candidates that keep the decisions of a previous model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from diverse_tf.errors import DiverseError
from diverse_tf.improving.alternatives import Alternatives
from diverse_tf.improving.goal_rows import Goal
from diverse_tf.models.averaging import averaging_of
from diverse_tf.models.fitted.outputs import is_model
from diverse_tf.models.model import Model
from diverse_tf.models.peers import AdaptedModel, adapt_like
from diverse_tf.runs.run import FORECAST
from diverse_tf.steps.context import Context
from diverse_tf.steps.progress import progress_bar
from diverse_tf.steps.step import Work
from diverse_tf.steps.strategies.steering import Proposing, steering_for
from diverse_tf.steps.strategies.strategy import Building, PlanForecast, Strategy, with_full_refits

_STRENGTHS_PER_STUDENT = 3  # fewer students, since each costs a training


def update_strategy(
    goal: Goal, context: Context, options: Mapping[str, Any], plan_forecast: PlanForecast
) -> Strategy:
    """Distil toward the previous model, or steer if that cannot be done or `sites` are named."""
    steering = steering_for(goal, context, options, plan_forecast)
    if options["sites"]:
        return steering
    try:
        previous = _adapt_previous(goal, context, options)
        forecast = with_full_refits(plan_forecast(), distils=True)
    except DiverseError as error:
        return steering.in_place_of(error)
    return Distillation(context, options, steering.source, forecast, previous, steering)


@dataclass(frozen=True, eq=False)
class Distillation(Building):
    """Distils students toward the previous model, or takes the `fallback` if the forecast fails."""

    previous: AdaptedModel
    fallback: Proposing

    has_fallback = True

    def alternatives(self, work: Work) -> Alternatives:
        """Train students on blends of the previous model's scores and the new ones."""
        if FORECAST in work.errors:  # the model may fail the recipe check
            return self.fallback.in_place_of(work.errors[FORECAST]).alternatives(work)
        goal = self.options["goal"]
        count = max(self.options["strengths"] // _STRENGTHS_PER_STUDENT, 2)
        builder = self._builder(work)
        # `count` students learn from the refits, and two more from the user's model.
        with progress_bar("Distillation", count + 2, work.progress) as advance:
            return builder.toward_previous(goal, self.previous, self._mean_model(), count, advance)

    def _mean_model(self) -> AdaptedModel | None:
        """Return the mean of the new and previous models, if they are of one mergeable kind."""
        model = self.context.model
        data = self.context.data()
        previous_model = self.previous.wrapped
        if not isinstance(self.previous, Model) and type(previous_model) is not type(model.wrapped):
            return None
        try:
            averaging_of(model).check_merging()
            inputs = data.splits["val"].inputs
            merged = averaging_of(model).merged([model.wrapped, previous_model], inputs)
            return adapt_like(merged, model, data.annotations, inputs)
        except DiverseError:
            return None


def _adapt_previous(goal: Goal, context: Context, options: Mapping[str, Any]) -> AdaptedModel:
    """Adapt the previous model so that it can predict any rows that the new one takes.

    It is refused if, on the new model's validation inputs, it does not repeat the decisions that
    the `goal` has for it.
    """
    if not is_model(options["previous"]):
        raise DiverseError("Training needs the previous model itself, and not its predictions.")
    data = context.data()
    refusal = "The previous model does not take the inputs of yours"
    inputs = data.splits["val"].inputs
    try:
        adapted = adapt_like(options["previous"], context.model, data.annotations, inputs)
        decisions = data.task.decide(adapted.predict(inputs))
    except DiverseError as error:
        raise DiverseError(f"{refusal}.") from error
    if np.mean(decisions != goal.cases["val"].previous) > 1e-3:
        raise DiverseError(f"{refusal}, or decides by another rule.")
    return adapted
