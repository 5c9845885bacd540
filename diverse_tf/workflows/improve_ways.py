"""`improve` makes its models from a forecast's runs where it can, and otherwise by steering."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, cast

import numpy as np

from diverse_tf.data.options import declared
from diverse_tf.errors import DiverseError, FileError, NoKnobsError
from diverse_tf.improving.goal_rows import Goal
from diverse_tf.improving.goals import NEGATIVE_FLIPS, OF_THE_PREVIOUS, STABILITY
from diverse_tf.improving.offers import Offers
from diverse_tf.improving.search import Improving
from diverse_tf.improving.training import Runs, usual_size
from diverse_tf.models.fitted.outputs import is_model
from diverse_tf.models.model import Model
from diverse_tf.models.peers import AdaptedModel, adapt_like
from diverse_tf.models.retrainer import LEAST_FULL_RUNS
from diverse_tf.models.variants import Variants
from diverse_tf.models.varied import VariedMembers
from diverse_tf.search.settings import Settings
from diverse_tf.search.trial import Trial
from diverse_tf.workflows.forecast import Retrained
from diverse_tf.workflows.options import RecipeOptions
from diverse_tf.workflows.progress import progress_bar
from diverse_tf.workflows.results.audit import Audit
from diverse_tf.workflows.subject import Subject

_STRENGTHS_PER_STUDENT = 3  # fewer students, since each costs a training


class Forecasting(NamedTuple):
    """This defers a forecast: `plan` returns its source or refuses, and `make` trains its runs."""

    plan: Callable[[], Retrained]
    make: Callable[[], Audit]


@dataclass(frozen=True, eq=False)
class Way(ABC):
    """A strategy makes candidates. Building one runs the checks, and `offers` does the work."""

    subject: Subject
    options: Mapping[str, Any]
    forecast: Forecasting
    variants: Variants

    @abstractmethod
    def offers(self) -> Offers:
        """Make the candidate models, among which `improve` chooses."""

    def _load_trial(self) -> Trial:
        source = self.forecast.plan()
        settings = Settings.of({**self.options, "method": "rays"})
        settings = replace(settings, search=replace(source.retraining, candidates=2))
        trial = Trial.load(source.retrainer, source.data, settings, None)
        trial.check_validation_rows()
        return trial

    def _runs(self) -> Runs:
        """Return the forecast's runs, training them if necessary."""
        trial = self._load_trial()
        members = cast(VariedMembers, self.forecast.make()._members)
        return Runs(trial, members.given, self.forecast.plan().retraining.how())


def strategy_for(
    goal: Goal, subject: Subject, options: Mapping[str, Any], forecast: Forecasting
) -> Way:
    """Choose the strategy for `goal`: averaging, distillation or steering."""
    if goal.name == STABILITY:
        return Averaging.of(subject, options, forecast)
    steering = Steering.of(goal, subject, options, forecast)
    if goal.name not in OF_THE_PREVIOUS or options["sites"]:
        return steering
    try:
        previous = _adapt_previous(goal, subject, options)
        _plan_full_runs(forecast).retrainer.check_distillation()
    except DiverseError as error:
        return steering.in_place_of(error)
    return Distillation(subject, options, forecast, steering.variants, previous, steering)


@dataclass(frozen=True, eq=False)
class Steering(Way):
    """This strategy steers the model to the goal. With `refit`, the runs are candidates too."""

    settings: Settings
    why_untaught: str | None = None

    @classmethod
    def of(
        cls, goal: Goal, subject: Subject, options: Mapping[str, Any], forecast: Forecasting
    ) -> Self:
        goal_settings = {"goal": goal.on_train(), "at_most": options["at_most"]}
        search = Improving(candidates=options["strengths"], seed=options["seed"], **goal_settings)
        settings = replace(Settings.of({**options, "method": "rays"}), search=search)
        try:
            sites = subject.model.exportable_sites(options["sites"])
            variants: Variants = subject.knobs(sites, options["seed"])
        except NoKnobsError:
            variants, settings = subject.refits(options)
        if options["refit"]:
            forecast.plan()
        return cls(subject, options, forecast, variants, settings)

    def in_place_of(self, teaching: DiverseError) -> Self:
        """Return this strategy as the fallback for a distillation that failed with `teaching`.

        Raise that error instead if the user passed a recipe option, if there is nothing to steer,
        or if it is a `FileError`.
        """
        options = self.options
        has_recipe = any(options[name] is not None for name in declared(RecipeOptions))
        nothing_to_steer = options["goal"] == NEGATIVE_FLIPS and not isinstance(
            self.settings.search, Improving
        )
        if has_recipe or nothing_to_steer or isinstance(teaching, FileError):
            raise teaching
        return replace(self, why_untaught=str(teaching))

    def offers(self) -> Offers:
        trial = Trial.load(self.variants, self.subject.data(), self.settings, None)
        trial.check_validation_rows()
        refits = self.forecast.make() if self.options["refit"] else None
        runs = {"val": refits.on_validation(), "test": refits.rashomon_set} if refits else {}
        count = self.settings.search.candidates
        with progress_bar("Steering", count, self.options["progress"]) as advance:
            checkpoint = trial.search(None, advance)

        def export(index: int) -> Any:
            steered = checkpoint.columns["modulation"]
            run = index - len(steered)  # the refits are numbered after the steered models
            if refits and run >= 0:
                return refits.export(run)
            return self.variants.export(steered[index])

        candidates = Offers.steered(trial, checkpoint, runs, export)
        return replace(candidates, facts={"why_untaught": self.why_untaught})


@dataclass(frozen=True, eq=False)
class Distillation(Way):
    """This strategy distils students towards the previous model, and falls back on steering."""

    previous: AdaptedModel
    otherwise: Steering

    def offers(self) -> Offers:
        try:
            runs = self._runs()
        except DiverseError as error:  # the model may fail the recipe check
            return self.otherwise.in_place_of(error).offers()
        count = max(self.options["strengths"] // _STRENGTHS_PER_STUDENT, 2)
        with progress_bar("Distillation", count + 2, self.options["progress"]) as advance:
            return runs.distil(
                self.options["goal"], self.previous, self._merged_model(), count, advance
            )

    def _merged_model(self) -> AdaptedModel | None:
        """Return the mean of the new and previous models, if they are of one mergeable kind."""
        model = self.subject.model
        data = self.subject.data()
        previous_model = self.previous.given
        if not isinstance(self.previous, Model) and type(previous_model) is not type(model.given):
            return None
        try:
            model.check_merging()
            inputs = data.splits["val"].inputs
            merged = model.merged([model.given, previous_model], inputs)
            return adapt_like(merged, model, data.annotations, inputs)
        except DiverseError:
            return None


@dataclass(frozen=True, eq=False)
class Averaging(Way):
    """For stability, this strategy averages retrainings, or distils their average."""

    @classmethod
    def of(cls, subject: Subject, options: Mapping[str, Any], forecast: Forecasting) -> Self:
        retrainer = _plan_full_runs(forecast).retrainer
        if options["distil"]:
            retrainer.check_distillation()
        else:
            retrainer.check_merging()
        return cls(subject, options, forecast, retrainer)

    def offers(self) -> Offers:
        runs = self._runs()
        distil = self.options["distil"]
        size = self.options["size"] or usual_size(len(runs.modulations), runs.how.resample)
        trainings = (2 * size + 2 + distil) * runs.how.resample + 2 * distil
        shown = self.options["progress"] if trainings else False
        with progress_bar("Making two builds", trainings, shown) as advance:
            build = runs.distilled if distil else runs.averaged
            return build(size, advance)


def _plan_full_runs(forecast: Forecasting) -> Retrained:
    """Return the forecast's source, and refuse one whose runs are shortened."""
    source = forecast.plan()
    if source.retraining.budget.share < 1:
        raise DiverseError(
            f"Shortened runs are no models to ship. Pass {LEAST_FULL_RUNS} retrainings or more."
        )
    return source


def _adapt_previous(goal: Goal, subject: Subject, options: Mapping[str, Any]) -> AdaptedModel:
    """Adapt the previous model so that it can predict any rows that the new one takes."""
    if not is_model(options["previous"]):
        raise DiverseError("Training needs the previous model itself, and not its predictions.")
    data = subject.data()
    refusal = "The previous model does not take the inputs of yours"
    inputs = data.splits["val"].inputs
    try:
        adapted = adapt_like(options["previous"], subject.model, data.annotations, inputs)
        decisions = data.task.decide(adapted.predict(inputs))
    except DiverseError as error:
        raise DiverseError(f"{refusal}.") from error
    if np.mean(decisions != goal.cases["val"].previous) > 1e-3:
        raise DiverseError(f"{refusal}, or decides by another rule.")
    return adapted
