"""Make candidates that keep the decisions of a previous model, and the gain of the new one."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from diverse_tf.errors import DiverseError
from diverse_tf.improving import updates
from diverse_tf.improving.alternatives import Alternatives
from diverse_tf.improving.gain import with_gain_kept
from diverse_tf.improving.goal_rows import Goal
from diverse_tf.improving.goals import NEGATIVE_FLIPS
from diverse_tf.improving.mixtures import with_mixtures
from diverse_tf.improving.previous import previous_scores
from diverse_tf.models.averaging import averaging_of
from diverse_tf.models.fitted.model import FittedModel
from diverse_tf.models.fitted.outputs import is_model
from diverse_tf.models.joining import Join, Joiner
from diverse_tf.models.model import Model
from diverse_tf.models.peers import AdaptedModel, adapt_like
from diverse_tf.models.retrainer import RECIPE_OPTIONS
from diverse_tf.runs.run import FORECAST
from diverse_tf.sets.admission import Admission
from diverse_tf.steps.context import Context
from diverse_tf.steps.progress import progress_bar
from diverse_tf.steps.step import Work
from diverse_tf.steps.strategies.steering import Proposing, steering_for
from diverse_tf.steps.strategies.strategy import Building, PlanForecast, Strategy, with_full_refits

_STRENGTHS_PER_STUDENT = 3  # fewer students, since each costs a training
_MATCHING_MIXTURES = 2000  # they part the columns that are equal on the training rows by chance


def update_strategy(
    goal: Goal, context: Context, options: Mapping[str, Any], plan_forecast: PlanForecast
) -> Strategy:
    """Join the two models, or else distil them, or else steer. Named `sites` ask for steering."""
    goal.on_train()  # refuses a goal that the data cannot measure
    previous: AdaptedModel | DiverseError
    try:
        previous = _adapt_previous(goal, context, options)
    except DiverseError as error:
        previous = error
    why_unjoined = None
    try:
        if join := _join(context, options, previous):
            return Update.by(Joining(context, options, join, None, join))
    except DiverseError as error:
        why_unjoined = str(error)
    try:
        training = _training(goal, context, options, plan_forecast, previous)
    except DiverseError as error:
        if why_unjoined is None:
            raise
        raise DiverseError(f"The two models cannot be joined. {why_unjoined} {error}") from error
    return Update.by(training, why_unjoined)


@dataclass(frozen=True, eq=False)
class Update(Strategy):
    """Takes the candidates of its `maker`, and holds them to the gain of plain retraining."""

    maker: Strategy
    why_unjoined: str | None

    @classmethod
    def by(cls, maker: Strategy, why_unjoined: str | None = None) -> "Update":
        """Return the update whose candidates this strategy makes."""
        return cls(maker.context, maker.options, maker.source, maker.forecast, maker, why_unjoined)

    @property
    def has_fallback(self) -> bool:
        return self.maker.has_fallback

    def admission(self) -> Admission:
        return self.maker.admission()

    def alternatives(self, work: Work) -> Alternatives:
        context = self.context
        scores = previous_scores(
            self.options["previous"], context.parts, context.data(), context.seed
        )
        candidates = with_gain_kept(self.maker.alternatives(work), scores, self._must_keep_gain)
        return replace(candidates, facts={**candidates.facts, "why_unjoined": self.why_unjoined})

    @property
    def _must_keep_gain(self) -> bool:
        """Whether a candidate is turned down for keeping too little of the gain."""
        if self.options["at_most"] is not None:  # that figure takes the place of the rule
            return False
        # Two networks differ by their seeds as much as by their rows, so that their gain is small
        # and its share noisy. For negative flips, the students' low shares guard it instead.
        is_network = not isinstance(self.context.model, FittedModel)
        return not (is_network and self.options["goal"] == NEGATIVE_FLIPS)


@dataclass(frozen=True, eq=False)
class Joining(Strategy):
    """Adds the previous model's trees or coefficients to the user's. It trains nothing."""

    join: Join

    def admission(self) -> Admission:
        context = self.context
        rows = context.reference_rows(context.data())
        options = self.options
        return context.admission(context.data(), rows, options["epsilon"], options["guards"])

    def alternatives(self, work: Work) -> Alternatives:
        """Join the two models, at as many shares as there are `strengths`."""
        shares = _shares(updates.JOIN_SHARES, self.options, self.options["strengths"]).round(2)
        with progress_bar("Joining", len(shares), work.progress) as advance:
            return updates.joins(self.join, self.context.model, self.admission(), shares, advance)


@dataclass(frozen=True, eq=False)
class Distillation(Building):
    """Distils students toward the previous model, or takes the `fallback` if the forecast fails."""

    previous: AdaptedModel
    fallback: Proposing

    @property
    def has_fallback(self) -> bool:
        return True

    def alternatives(self, work: Work) -> Alternatives:
        """Train students on blends of the previous model's scores and the new ones."""
        if FORECAST in work.errors:  # the model may fail the recipe check
            return self.fallback.in_place_of(work.errors[FORECAST]).alternatives(work)
        count = max(self.options["strengths"] // _STRENGTHS_PER_STUDENT, 2)
        shares = _shares(updates.STUDENT_SHARES, self.options, count)
        builder = self._builder(work)
        # `count` students learn from the refits, and two more from the user's model.
        with progress_bar("Distillation", count + 2, work.progress) as advance:
            return updates.students(builder, self.previous, self._mean_model(), shares, advance)

    def _mean_model(self) -> AdaptedModel | None:
        """Return the mean of the new and previous networks, if they are of one mergeable kind."""
        model = self.context.model
        data = self.context.data()
        # Any other model is only called, and a mean of two such would be of another type.
        if not isinstance(self.previous, Model):
            return None
        try:
            averaging_of(model).check_merging()
            inputs = data.splits["val"].inputs
            merged = averaging_of(model).merged([model.wrapped, self.previous.wrapped], inputs)
            return adapt_like(merged, model, data.annotations, inputs)
        except DiverseError:
            return None


def _join(
    context: Context, options: Mapping[str, Any], previous: AdaptedModel | DiverseError
) -> Join | None:
    """Return the join of the two models, or raise the reason why they cannot be joined.

    Return None where a join is not in question: for a network, for a `previous` that cannot be run,
    and for options that another strategy must take or refuse.
    """
    if not isinstance(context.model, Joiner) or isinstance(previous, DiverseError):
        return None
    if any(options[name] is not None for name in ("sites", *RECIPE_OPTIONS)):
        return None
    rng = np.random.default_rng(context.seed)
    inputs = with_mixtures(context.data().splits["train"], _MATCHING_MIXTURES, rng)
    return context.model.join_with(previous, inputs)


def _training(
    goal: Goal,
    context: Context,
    options: Mapping[str, Any],
    plan_forecast: PlanForecast,
    previous: AdaptedModel | DiverseError,
) -> Strategy:
    """Distil toward the previous model, or steer if that cannot be done or `sites` are named.

    `previous` is an error if that model cannot predict the rows that a student would learn on.
    """
    steering = steering_for(goal, context, options, plan_forecast)
    if options["sites"]:
        return steering
    if isinstance(previous, DiverseError):
        return steering.in_place_of(previous)
    try:
        forecast = with_full_refits(plan_forecast(), distils=True)
    except DiverseError as error:
        return steering.in_place_of(error)
    return Distillation(context, options, steering.source, forecast, previous, steering)


def _shares(
    ranges: Mapping[str, tuple[float, float]], options: Mapping[str, Any], count: int
) -> np.ndarray:
    """Return `count` shares of the previous model, over the goal's range in `ranges`."""
    lowest, highest = ranges[options["goal"]]
    if options["at_most"] is not None:
        highest = updates.HIGHEST_SHARE
    return np.linspace(lowest, highest, count)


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
