"""Make the candidates for a goal across groups, by steering the model and by retraining it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import starmap
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from diverse_tf.errors import DiverseError, FileError, NoKnobsError
from diverse_tf.improving.alternatives import Alternatives
from diverse_tf.improving.fair_choice import (
    GROUP_EFFECT,
    IS_PLAIN_REFIT,
    LEANS_MORE,
    bisection_steps,
    val_decisions,
)
from diverse_tf.improving.goal_rows import Goal
from diverse_tf.improving.goals import GOALS
from diverse_tf.improving.group_inputs import NO_EFFECT, Effect, GroupInputs
from diverse_tf.models.model_set import ModelSet
from diverse_tf.models.peers import adapt_like
from diverse_tf.models.retrainer import Retrainer
from diverse_tf.models.sizes import relative_size, size_of
from diverse_tf.retraining.store import discard_refits
from diverse_tf.search.loaded import KnobPlan
from diverse_tf.sets.admission import Admission, Candidates
from diverse_tf.sets.rashomon_set import RashomonSet
from diverse_tf.sets.rules import Everyone
from diverse_tf.steps.context import Context
from diverse_tf.steps.progress import progress_bar
from diverse_tf.steps.refit_search import NearRefits
from diverse_tf.steps.step import Work
from diverse_tf.steps.strategies.fair_steering import Pass, steered_fairly
from diverse_tf.steps.strategies.steering import admission_on_knobs, forecast_refits, steering_plan
from diverse_tf.steps.strategies.strategy import PlanForecast, Strategy

if TYPE_CHECKING:
    from diverse_tf.steps.strategies.blind_retraining import BlindRetraining

RETRAINED = "retrained"

_SOFT_LABEL_COST = 1.5  # of a plain fit, since many rows are there twice
_REFITTED = "retrained as it was, with another seed"


class _Part(NamedTuple):
    """Holds the candidates that were made in one way.

    Attributes:
        made: says how many were made and how, as the start of a sentence.
        columns: what the table of candidates says of them, besides their scores.
        predict: maps any inputs to all their predictions.
        candidates, by_split: they are held in one of these two forms.
    """

    made: str
    columns: pd.DataFrame
    predict: Callable[[Any], np.ndarray]
    export: Callable[[int], Any]
    candidates: Candidates | None = None
    by_split: Mapping[str, RashomonSet] | None = None

    @classmethod
    def of(cls, made: str, columns: pd.DataFrame, models: ModelSet, **form: Any) -> "_Part":
        """Return the part that holds all of these `models`."""
        predict = partial(models.predict, members=range(len(models)))
        return cls(made, columns, predict, models.export, **form)

    @classmethod
    def of_refits(cls, models: ModelSet, **form: Any) -> "_Part":
        """Return the part that holds refits by the model's own training."""
        columns = pd.DataFrame({"differs": [_REFITTED] * len(models)})
        return cls.of(f"{len(models)} retrainings were fitted", columns, models, **form)

    def on_each_split(self) -> Mapping[str, RashomonSet]:
        """Return them on "val" and on "test"."""
        if self.candidates is None:
            return self.by_split or {}
        table = self.candidates.table.assign(**{Everyone.column: 0})
        candidates = replace(self.candidates, table=table)
        return {split: candidates.set_on(split, Everyone()) for split in ("val", "test")}


def fairer_strategy(
    goal: Goal, context: Context, options: Mapping[str, Any], plan_forecast: PlanForecast
) -> Strategy:
    """Return the strategy that steers the model if it has knobs, and retrains an estimator."""
    goal.check_rows()
    if context.data().is_cross_validated:
        # Steering needs rows that the model has not seen, so only its refits can be judged.
        forecast = plan_forecast()
        return Fairer(context, options, forecast.retrainer, forecast, goal=goal, is_folded=True)
    own_training = plan_forecast() if options["refit"] else None
    try:
        plan = steering_plan(context, options)
    except NoKnobsError as cause:
        refits = NearRefits(context, options, cause)
        return Fairer(context, options, refits, own_training, goal=goal, near_refits=refits)
    return Fairer(context, options, plan.knobs, own_training, goal=goal, plan=plan)


@dataclass(frozen=True, eq=False, kw_only=True)
class Fairer(Strategy):
    """Offers steered and retrained models. With `refit`, the forecast's refits replace the latter.

    Attributes:
        plan: how to set up the model's knobs, if it is steered.
        near_refits: what a model without knobs falls back on, if it cannot take other labels.
        is_folded: whether the forecast's retrainer judges all by cross-validation.
    """

    goal: Goal
    plan: KnobPlan | None = None
    near_refits: NearRefits | None = None
    is_folded: bool = False

    def admission(self) -> Admission:
        if self.plan:
            return admission_on_knobs(self.context, self.plan, self.options)
        if self.near_refits:
            return self.near_refits.admission()
        assert self.forecast
        rule_options = self.options["epsilon"], self.options["guards"]
        return self.context.admission(self.forecast.data, self.forecast.rows(), *rule_options)

    def expected_fits(self) -> float:
        """Count a bisection for each aim and, if the model fails a limit, the rounds toward it."""
        if not self._retrains:
            return 0
        steps = bisection_steps(self.options["strengths"])
        decisions = val_decisions(self.admission())
        fits = steps * (1 if self.plan else len(self.goal.aims(decisions)))
        if self.goal.limit and self.goal.unequal(decisions):
            fits += len(self.goal.measurable[:2]) * (steps + 1)
        folds = self.forecast.fits_per_refit if self.forecast else 1
        return fits * folds * _SOFT_LABEL_COST

    @property
    def _retrains(self) -> bool:
        """Whether retraining toward a group-blind rule is meant for this model and goal."""
        is_a_gap = GOALS[self.goal.name].across == "gap" and self.context.data().task.shape
        is_an_estimator = self.context.model.kind == "estimator"
        return bool(is_a_gap and is_an_estimator and not self.options["refit"])

    def alternatives(self, work: Work) -> Alternatives:
        """Make the candidates, and measure the effect on each of any group that the model reads."""
        admission = self.admission()
        inputs = GroupInputs.of(admission.data, self.goal.groupings, self.options["seed"])
        effects = {}
        if inputs.places:
            effects = inputs.effects(lambda x: self.context.model.predict(x)[None])
        reads = {name: effect.size for name, [effect] in effects.items() if effect.size > NO_EFFECT}
        facts: dict[str, Any] = {"reads": reads}
        retrained = []
        try:
            retrained = self._retrained(admission, inputs, work)
        except DiverseError as error:
            if self.is_folded or isinstance(error, FileError):
                raise
            facts["why_not_retrained"] = str(error)
        parts = [*retrained]
        if self.plan:
            parts.insert(0, self._steered(self.plan, admission, inputs, bool(retrained), work))
        elif self.near_refits and not retrained:
            candidates, models = self.near_refits.candidates(work.progress, notes_guards=False)
            parts.append(_Part.of_refits(models, candidates=candidates))
        if self.forecast and not self.is_folded:
            by_split, models = forecast_refits(work)
            parts.append(_Part.of_refits(models, by_split=by_split))
        alternatives = _joined(parts)
        parts = [part for part in parts if len(part.columns)]
        table = alternatives.table
        if effects:
            of_all = inputs.effects(lambda x: np.concatenate([part.predict(x) for part in parts]))
            pairs = [[(new, effects[name][0]) for new in of_all[name]] for name in effects]
            table[GROUP_EFFECT] = np.max([[*starmap(Effect.over, each)] for each in pairs], axis=0)
            table[LEANS_MORE] = np.any([[*starmap(Effect.exceeds, each)] for each in pairs], axis=0)
        facts["made"] = " and ".join(part.made for part in parts)
        strategy = RETRAINED if retrained else alternatives.strategy
        return replace(alternatives, strategy=strategy, facts=facts)

    def _steered(
        self,
        plan: KnobPlan,
        admission: Admission,
        inputs: GroupInputs,
        is_retrained: bool,
        work: Work,
    ) -> _Part:
        """Steer at each aim, and hard at the finest grouping if nothing else goes for the limit."""
        goal = self.goal
        decisions = val_decisions(admission)
        for_the_need = Pass(goal.measurable[-1], has_need=True)
        passes = [Pass(aim, has_need=False) for aim in goal.aims(decisions)]
        if self.options["at_most"] is not None:
            passes = [for_the_need]
        elif goal.limit and goal.unequal(decisions) and not is_retrained:
            passes.append(for_the_need)
        candidates, models = steered_fairly(
            self.context, plan, goal, passes, admission, inputs, self.options, work.progress
        )
        columns = candidates.table[["strength", "differs"]].assign(size=1.0)
        return _Part.of(
            f"{len(models)} strengths were steered", columns, models, candidates=candidates
        )

    def _retrained(self, admission: Admission, inputs: GroupInputs, work: Work) -> list[_Part]:
        """Retrain toward the best group-blind rule, if that is meant for this model and goal."""
        context = self.context
        if not self._retrains:
            if self.is_folded:
                raise DiverseError(
                    "Without validation rows, a fairer model is found only for a gap, by fitting "
                    "an estimator to other labels. Pass --val and --test (val=, test=)."
                )
            return []
        # It imports scikit-learn, which only an estimator's user is made to wait for.
        from diverse_tf.steps.strategies.blind_retraining import BlindRetraining

        if self.forecast:
            retrainer = self.forecast.retrainer
        else:
            retrainer = context.model.retrainer(admission.data, self.options)
            context.load_retrainer(retrainer, admission.data, 1)
        retraining = BlindRetraining.of(
            context, self.goal, retrainer, admission, inputs, self.options, work
        )
        aims = self.goal.aims(val_decisions(admission))
        if self.options["at_most"] is not None:
            aims = []
        elif self.plan and not inputs.places:  # steering gets about as far, and sooner
            aims = aims[:1]
        with progress_bar("Retraining toward equal rates", None, work.progress) as advance:
            retraining.run(aims, advance)
            if not retraining.tried:  # no gap is beyond chance, so no limit was aimed at
                retraining.run(self.goal.measurable[-1:], advance)
        if work.folder:
            discard_refits(work.folder)
        return [self._of_retraining(retraining, retrainer)]

    def _of_retraining(self, retraining: "BlindRetraining", retrainer: Retrainer) -> _Part:
        tried = retraining.tried
        refits = [each.refit for each in tried]
        candidates = retraining.candidates(tried)
        own_size = size_of(self.context.model.wrapped)
        sizes = [relative_size(refit, own_size) for refit in refits]
        columns = candidates.table[["strength", "differs", IS_PLAIN_REFIT]].assign(size=sizes)
        made = f"{len(tried)} models were retrained toward equal rates"
        if not self.is_folded:
            return _Part.of(made, columns, retrainer.models(refits), candidates=candidates)

        def export(number: int) -> Any:
            training = refits[number].training
            assert training
            return retrainer.deliverable(training, refits[number].number)

        # A cross-validated refit is no model. All leave the group out in the same way, so the first
        # is fitted to all the rows, and stands for them.
        first = cache(partial(export, 0))

        def predict(inputs: Any) -> np.ndarray:
            annotations = candidates.admission.data.annotations
            model = adapt_like(first(), self.context.model, annotations, inputs)
            return np.array([model.predict(inputs)] * len(refits))

        return _Part(made, columns, predict, export, candidates)


def _joined(parts: Sequence[_Part]) -> Alternatives:
    """Return one or two parts as one set of alternatives, with their `columns` in its table."""
    first, *others = parts
    assert first.candidates and len(others) <= 1

    def export(number: int) -> Any:
        count = len(first.columns)
        return first.export(number) if number < count else others[0].export(number - count)

    runs = others[0].on_each_split() if others else {}
    alternatives = Alternatives.steered(first.candidates, runs, export)
    columns = pd.concat([part.columns for part in parts if len(part.columns)], ignore_index=True)
    columns = columns.reindex(columns=["strength", "differs", "size", IS_PLAIN_REFIT])
    columns[IS_PLAIN_REFIT] = columns[IS_PLAIN_REFIT].eq(True)
    return replace(alternatives, table=alternatives.table.assign(**columns))
