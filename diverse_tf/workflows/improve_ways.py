"""How `improve` makes its models: of a forecast's runs where it can, and else by steering."""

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
from diverse_tf.models.peers import Peer, peer_of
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

_STRENGTHS_TO_A_PUPIL = 3  # since each is a training


class Forecasting(NamedTuple):
    """A forecast's `plan`, which may be refused, and what makes its runs."""

    plan: Callable[[], Retrained]
    make: Callable[[], Audit]


@dataclass(frozen=True, eq=False)
class Way(ABC):
    """Making one makes the checks, and `offers` does the work."""

    subject: Subject
    options: Mapping[str, Any]
    forecast: Forecasting
    variants: Variants

    @abstractmethod
    def offers(self) -> Offers: ...

    def _loaded(self) -> Trial:
        source, settings = self.forecast.plan(), Settings.of({**self.options, "method": "rays"})
        settings = replace(settings, search=replace(source.retraining, candidates=2))
        trial = Trial.load(source.retrainer, source.data, settings, None)
        trial.check_validation_rows()
        return trial

    def _runs(self) -> Runs:
        trial, members = self._loaded(), cast(VariedMembers, self.forecast.make()._members)
        return Runs(trial, members.given, self.forecast.plan().retraining.how())


def way_to(goal: Goal, subject: Subject, options: Mapping[str, Any], forecast: Forecasting) -> Way:
    if goal.name == STABILITY:
        return Averaging.of(subject, options, forecast)
    steering = Steering.of(goal, subject, options, forecast)
    if goal.name not in OF_THE_PREVIOUS or options["sites"]:
        return steering
    try:
        previous = _previous(goal, subject, options)
        _full_runs(forecast).retrainer.check_teaching()
    except DiverseError as error:
        return steering.in_place_of(error)
    return Teaching(subject, options, forecast, steering.variants, previous, steering)


@dataclass(frozen=True, eq=False)
class Steering(Way):
    """With `refit`, the runs of the forecast are candidates too."""

    settings: Settings
    why_untaught: str | None = None

    @classmethod
    def of(
        cls, goal: Goal, subject: Subject, options: Mapping[str, Any], forecast: Forecasting
    ) -> Self:
        aim = {"goal": goal.on_train(), "at_most": options["at_most"]}
        search = Improving(candidates=options["strengths"], seed=options["seed"], **aim)
        settings = replace(Settings.of({**options, "method": "rays"}), search=search)
        try:
            sites = subject.model.exportable_sites(options["sites"])
            knobs: Variants = subject.knobs(sites, options["seed"])
        except NoKnobsError:
            knobs, settings = subject.refits(options)
        if options["refit"]:
            forecast.plan()
        return cls(subject, options, forecast, knobs, settings)

    def in_place_of(self, teaching: DiverseError) -> Self:
        """Unless the user has spoken of a recipe, or there is nothing to steer."""
        options = self.options
        is_asked = any(options[name] is not None for name in declared(RecipeOptions))
        is_idle = options["goal"] == NEGATIVE_FLIPS and not isinstance(
            self.settings.search, Improving
        )
        if is_asked or is_idle or isinstance(teaching, FileError):
            raise teaching
        return replace(self, why_untaught=str(teaching))

    def offers(self) -> Offers:
        trial = Trial.load(self.variants, self.subject.data(), self.settings, None)
        trial.check_validation_rows()
        refits = self.forecast.make() if self.options["refit"] else None
        runs = {"val": refits.on_validation(), "test": refits.rashomon_set} if refits else {}
        count = self.settings.search.candidates
        with progress_bar("Steering", count, self.options["progress"]) as advance:
            found = trial.search(None, advance)

        def export(offer: int) -> Any:
            run = offer - len(steered := found.columns["modulation"])
            return (
                refits.export(run) if refits and run >= 0 else self.variants.export(steered[offer])
            )

        offers = Offers.steered(trial, found, runs, export)
        return replace(offers, facts={"why_untaught": self.why_untaught})


@dataclass(frozen=True, eq=False)
class Teaching(Way):
    previous: Peer
    otherwise: Steering

    def offers(self) -> Offers:
        try:
            runs = self._runs()
        except DiverseError as error:  # the model may turn out not to be like its runs
            return self.otherwise.in_place_of(error).offers()
        count = max(self.options["strengths"] // _STRENGTHS_TO_A_PUPIL, 2)
        with progress_bar("Teaching", count + 2, self.options["progress"]) as advance:
            return runs.taught(self.options["goal"], self.previous, self._mean(), count, advance)

    def _mean(self) -> Peer | None:
        """Of the two models, if they are of one kind that has such a form."""
        model, data, old = self.subject.model, self.subject.data(), self.previous.given
        if not isinstance(self.previous, Model) and type(old) is not type(model.given):
            return None
        try:
            model.check_merging()
            both = model.merged([model.given, old], inputs := data.splits["val"].inputs)
            return peer_of(both, model, data.annotations, inputs)
        except DiverseError:
            return None


@dataclass(frozen=True, eq=False)
class Averaging(Way):
    @classmethod
    def of(cls, subject: Subject, options: Mapping[str, Any], forecast: Forecasting) -> Self:
        retrainer = _full_runs(forecast).retrainer
        (retrainer.check_teaching if options["distil"] else retrainer.check_merging)()
        return cls(subject, options, forecast, retrainer)

    def offers(self) -> Offers:
        runs, distil = self._runs(), self.options["distil"]
        size = self.options["size"] or usual_size(len(runs.modulations), runs.how.resample)
        trainings = (2 * size + 2 + distil) * runs.how.resample + 2 * distil
        shown = self.options["progress"] if trainings else False
        with progress_bar("Making two builds", trainings, shown) as advance:
            return (runs.distilled if distil else runs.averaged)(size, advance)


def _full_runs(forecast: Forecasting) -> Retrained:
    if (source := forecast.plan()).retraining.budget.share < 1:
        raise DiverseError(
            f"Shortened runs are no models to ship. Pass {LEAST_FULL_RUNS} retrainings or more."
        )
    return source


def _previous(goal: Goal, subject: Subject, options: Mapping[str, Any]) -> Peer:
    """As a model that can be asked about any rows of the new one's."""
    if not is_model(options["previous"]):
        raise DiverseError("Training needs the previous model itself, and not its predictions.")
    data, refusal = subject.data(), "The previous model does not take the inputs of yours"
    inputs = data.splits["val"].inputs
    try:
        peer = peer_of(options["previous"], subject.model, data.annotations, inputs)
        decisions = data.task.decide(peer.predict(inputs))
    except DiverseError as error:
        raise DiverseError(f"{refusal}.") from error
    if np.mean(decisions != goal.cases["val"].previous) > 1e-3:
        raise DiverseError(f"{refusal}, or decides by another rule.")
    return peer
