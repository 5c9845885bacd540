"""Steer the model's knobs toward a goal, or pick among refits if it has none."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from diverse_tf.errors import DiverseError, FileError, NoKnobsError
from diverse_tf.improving.alternatives import Alternatives
from diverse_tf.improving.goal_rows import Goal
from diverse_tf.improving.goals import NEGATIVE_FLIPS
from diverse_tf.improving.search import Improving
from diverse_tf.models.model_set import ModelSet, Union
from diverse_tf.models.networks import network_traits
from diverse_tf.models.retrainer import RECIPE_OPTIONS
from diverse_tf.models.variations import Variations
from diverse_tf.runs.run import FORECAST
from diverse_tf.search.base import Search
from diverse_tf.search.loaded import KnobPlan, LoadedKnobs
from diverse_tf.search.running import run_search
from diverse_tf.sets.admission import Admission, Candidates
from diverse_tf.sets.rashomon_set import RashomonSet
from diverse_tf.steps.context import Context
from diverse_tf.steps.forecast import Forecast
from diverse_tf.steps.progress import progress_bar
from diverse_tf.steps.refit_search import NearRefits
from diverse_tf.steps.step import Work
from diverse_tf.steps.strategies.strategy import PlanForecast, Strategy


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
        refits: dict[str, RashomonSet] = {}
        if self.forecast:
            refits, of_the_forecast = forecast_refits(work)
            models = Union(models, of_the_forecast)
        alternatives = Alternatives.steered(candidates, refits, models.export)
        return replace(alternatives, facts={"why_untaught": self.why_untaught})


@dataclass(frozen=True, eq=False, kw_only=True)
class Steering(Proposing):
    """Steers the model's knobs toward the goal, at several strengths."""

    plan: KnobPlan
    search: Improving

    def admission(self) -> Admission:
        return admission_on_knobs(self.context, self.plan, self.options)

    def _candidates(self, progress: bool | None) -> tuple[Candidates, ModelSet]:
        """Run the steering, and return its results scored on the validation rows and as models."""
        loaded = self.context.load_knobs(self.plan)
        return steered(self.context, self.plan, loaded, self.search, self.admission(), progress)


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


def steering_for(
    goal: Goal, context: Context, options: Mapping[str, Any], plan_forecast: PlanForecast
) -> Proposing:
    """Return the strategy that steers the model, or picks among refits if it has no knobs."""
    search = Improving(
        candidates=options["strengths"],
        seed=options["seed"],
        goal=goal.on_train(),
        has_need=options["at_most"] is not None,
    )
    forecast = plan_forecast() if options["refit"] else None
    try:
        plan = steering_plan(context, options)
    except NoKnobsError as cause:
        refits = NearRefits(context, options, cause)
        return Picking(context, options, refits, forecast, refits=refits)
    return Steering(context, options, plan.knobs, forecast, plan=plan, search=search)


def steering_plan(context: Context, options: Mapping[str, Any]) -> KnobPlan:
    """Return how to set up the knobs that an exported model can keep, or raise a `NoKnobsError`."""
    sites = network_traits(context.model).exportable_sites(options["sites"])
    knobs = context.knobs(sites, options["seed"])
    return KnobPlan(knobs, options["strengths"], options["compile"])


def admission_on_knobs(context: Context, plan: KnobPlan, options: Mapping[str, Any]) -> Admission:
    """Return the model's results as its knobs give them, and the rule that they set."""
    rows = context.load_knobs(plan).rows
    return context.admission(context.data(), rows, options["epsilon"], options["guards"])


def steered(
    context: Context,
    plan: KnobPlan,
    loaded: LoadedKnobs,
    search: Search,
    admission: Admission,
    progress: bool | None,
) -> tuple[Candidates, ModelSet]:
    """Run the `search`, and return its results scored on the validation rows and as models."""
    with progress_bar("Steering", search.candidates, progress) as advance:
        finished = run_search(search, loaded, admission, advance)
    models = Variations(context.model, plan.knobs, finished.vectors, plan.compiler)
    return finished.candidates(admission, notes_guards=False), models


def forecast_refits(work: Work) -> tuple[dict[str, RashomonSet], ModelSet]:
    """Return the finished forecast's refits: on "val" and "test", and as models."""
    forecast: Forecast = work.results[FORECAST]
    return {"val": forecast.on_validation(), "test": forecast.run.rashomon_set}, forecast.models()
