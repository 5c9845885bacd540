"""Choose how the candidates for a better model are made: from refits, or by steering."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from diverse_tf.errors import DiverseError, FileError, NoKnobsError
from diverse_tf.improving.alternatives import Alternatives
from diverse_tf.improving.goal_rows import Goal
from diverse_tf.improving.goals import NEGATIVE_FLIPS, OF_THE_PREVIOUS, STABILITY
from diverse_tf.improving.search import Improving
from diverse_tf.improving.training import Builder, usual_size
from diverse_tf.models.averaging import averaging_of
from diverse_tf.models.fitted.outputs import is_model
from diverse_tf.models.model import Described, Model
from diverse_tf.models.model_set import ModelSet, Union
from diverse_tf.models.networks import network_traits
from diverse_tf.models.peers import AdaptedModel, adapt_like
from diverse_tf.models.retrainer import LEAST_FULL_RUNS, RECIPE_OPTIONS, Averager, Distiller
from diverse_tf.models.variations import Variations
from diverse_tf.runs.run import FORECAST
from diverse_tf.search.loaded import KnobPlan
from diverse_tf.search.running import run_search
from diverse_tf.sets.admission import Admission, Candidates
from diverse_tf.steps.context import Context
from diverse_tf.steps.forecast import Forecast, ForecastStep
from diverse_tf.steps.progress import progress_bar
from diverse_tf.steps.refit_search import NearRefits
from diverse_tf.steps.step import Work

_STRENGTHS_PER_STUDENT = 3  # fewer students, since each costs a training

# Returns the planned forecast, or raises the reason why there can be none.
PlanForecast = Callable[[], ForecastStep]


@dataclass(frozen=True, eq=False)
class Strategy(ABC):
    """Makes the candidates among which `improve` chooses.

    Attributes:
        source: what describes them in the provenance.
        forecast: the step whose refits it takes, if any.
        has_fallback: whether it can do without those refits.
    """

    context: Context
    options: Mapping[str, Any]
    source: Described
    forecast: ForecastStep | None

    has_fallback: ClassVar[bool] = False

    @abstractmethod
    def admission(self) -> Admission:
        """Return the model's results and the rule, running the model if that is not done yet."""

    @abstractmethod
    def alternatives(self, work: Work) -> Alternatives:
        """Make the candidates."""


def strategy_for(
    goal: Goal, context: Context, options: Mapping[str, Any], plan_forecast: PlanForecast
) -> Strategy:
    """Choose the strategy for `goal`: averaging, distillation or steering.

    Stability averages refits. A goal that compares with a previous model distils toward that model,
    unless the user names `sites` to steer, or distilling is not possible. All else steers the
    model's knobs.
    """
    if goal.name == STABILITY:
        forecast = _with_full_refits(plan_forecast(), distils=options["distil"])
        return Averaging(context, options, forecast.retrainer, forecast)
    steering = _steering(goal, context, options, plan_forecast)
    if goal.name not in OF_THE_PREVIOUS or options["sites"]:
        return steering
    try:
        previous = _adapt_previous(goal, context, options)
        forecast = _with_full_refits(plan_forecast(), distils=True)
    except DiverseError as error:
        return steering.in_place_of(error)
    return Distillation(context, options, steering.source, forecast, previous, steering)


@dataclass(frozen=True, eq=False)
class Proposing(Strategy):
    """Offers versions of the model. With `refit`, the forecast's refits are candidates too.

    `why_untaught` says why it takes the place of distillation, if it does.
    """

    why_untaught: str | None = None

    @abstractmethod
    def _candidates(self, progress: bool | None) -> tuple[Candidates, ModelSet]:
        """Make the versions, and return them scored on the validation rows and as models."""

    def in_place_of(self, error: DiverseError) -> "Proposing":
        """Return this strategy as the fallback for a distillation that failed with `error`.

        Raise that error instead if the user passed a recipe option, or if it is a `FileError`.
        """
        has_recipe = any(self.options[name] is not None for name in RECIPE_OPTIONS)
        if has_recipe or isinstance(error, FileError):
            raise error
        return replace(self, why_untaught=str(error))

    def alternatives(self, work: Work) -> Alternatives:
        """Make the versions of the model, and offer them together with any forecast's refits."""
        candidates, models = self._candidates(work.progress)
        refits = {}
        if self.forecast:
            forecast: Forecast = work.results[FORECAST]
            refits = {"val": forecast.on_validation(), "test": forecast.run.rashomon_set}
            models = Union(models, forecast.models())
        alternatives = Alternatives.steered(candidates, refits, models.export)
        return replace(alternatives, facts={"why_untaught": self.why_untaught})


@dataclass(frozen=True, eq=False, kw_only=True)
class Steering(Proposing):
    """Steers the model's knobs toward the goal, at several strengths."""

    plan: KnobPlan
    search: Improving

    def admission(self) -> Admission:
        context = self.context
        rows = context.load_knobs(self.plan).rows
        options = self.options
        return context.admission(context.data(), rows, options["epsilon"], options["guards"])

    def _candidates(self, progress: bool | None) -> tuple[Candidates, ModelSet]:
        """Run the steering, and return its results scored on the validation rows and as models."""
        admission = self.admission()
        loaded = self.context.load_knobs(self.plan)
        with progress_bar("Steering", self.search.candidates, progress) as advance:
            finished = run_search(self.search, loaded, admission, advance)
        plan = self.plan
        models = Variations(self.context.model, plan.knobs, finished.vectors, plan.compiler)
        return finished.candidates(admission, notes_guards=False), models


@dataclass(frozen=True, eq=False, kw_only=True)
class Picking(Proposing):
    """For a model without knobs, offers its refits as they come."""

    refits: NearRefits

    def admission(self) -> Admission:
        return self.refits.admission()

    def in_place_of(self, error: DiverseError) -> Proposing:
        if self.options["goal"] == NEGATIVE_FLIPS:  # no refit is made to avoid those
            raise error
        return super().in_place_of(error)

    def _candidates(self, progress: bool | None) -> tuple[Candidates, ModelSet]:
        return self.refits.candidates(progress, notes_guards=False)


@dataclass(frozen=True, eq=False)
class Building(Strategy):
    """Builds models from the forecast's refits."""

    forecast: ForecastStep

    def admission(self) -> Admission:
        forecast = self.forecast
        rule_options = self.options["epsilon"], self.options["guards"]
        return self.context.admission(forecast.data, forecast.rows(), *rule_options)

    def _builder(self, work: Work) -> Builder:
        refits = work.results[FORECAST].refits
        return Builder(self.forecast.retrainer, refits, self.forecast.training, self.admission())


@dataclass(frozen=True, eq=False)
class Averaging(Building):
    """For stability, averages the refits, or distils their average."""

    def alternatives(self, work: Work) -> Alternatives:
        """Return ensembles of the refits or, with `distil`, one student of such an ensemble.

        Stability is the churn between two builds of a candidate. Where retraining changes the rows,
        that takes *twins*: two more builds, each trained now on its own draw of the rows.
        """
        builder = self._builder(work)
        has_twins = builder.training.changes_rows
        distils = self.options["distil"]
        size = self.options["size"] or usual_size(len(builder.refits), has_twins)
        # The count is only for the progress bar. Each twin takes `size` refits and one plain fit.
        trainings = 2 * size + 2 if has_twins else 0
        if distils:
            # These are the student on offer, and one for each twin or else a second to compare.
            trainings += 3 if has_twins else 2
        shown = work.progress if trainings else False
        with progress_bar("Making two builds", trainings, shown) as advance:
            build = builder.distilled if distils else builder.averaged
            return build(size, advance)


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


def _steering(
    goal: Goal, context: Context, options: Mapping[str, Any], plan_forecast: PlanForecast
) -> Proposing:
    """Return the strategy that steers the model, or picks among refits if it has no knobs."""
    search = Improving(
        candidates=options["strengths"],
        seed=options["seed"],
        goal=goal.on_train(),
        at_most=options["at_most"],
    )
    forecast = plan_forecast() if options["refit"] else None
    try:
        sites = network_traits(context.model).exportable_sites(options["sites"])
        knobs = context.knobs(sites, options["seed"])
    except NoKnobsError as cause:
        refits = NearRefits(context, options, cause)
        return Picking(context, options, refits, forecast, refits=refits)
    plan = KnobPlan(knobs, search.candidates, options["compile"])
    return Steering(context, options, knobs, forecast, plan=plan, search=search)


def _with_full_refits(forecast: ForecastStep, distils: bool) -> ForecastStep:
    """Return the planned `forecast`, after checking that a model can be built from its refits.

    They must be full trainings. The retrainer must be able to distil if `distils`, and otherwise to
    average.
    """
    if forecast.budget.share < 1:
        raise DiverseError(
            f"Shortened runs are no models to ship. Pass {LEAST_FULL_RUNS} retrainings or more."
        )
    retrainer = forecast.retrainer
    if distils:
        if not isinstance(retrainer, Distiller):
            raise DiverseError("This training takes labels, and cannot learn from scores.")
        retrainer.check_distillation()
    else:
        if not isinstance(retrainer, Averager):
            raise DiverseError("The runs of this training cannot be made into one model.")
        retrainer.check_averaging()
    return forecast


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
