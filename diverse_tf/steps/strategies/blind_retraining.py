"""Retrain an estimator toward the best group-blind rule, as far as ε allows and then to a limit."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self, cast

import numpy as np

from diverse_tf.analysis.groups import LEAST_SHARE
from diverse_tf.errors import DiverseError, listing
from diverse_tf.improving.fair_choice import IS_PLAIN_REFIT, SHARES, bisection_steps, val_decisions
from diverse_tf.improving.fair_recipes import Cell, Teacher, TowardBlindRule
from diverse_tf.improving.goal_rows import Goal
from diverse_tf.improving.goals import GOALS, Rates
from diverse_tf.improving.group_inputs import GroupInputs
from diverse_tf.improving.group_limits import MARGIN
from diverse_tf.models.estimators.refit import Cloning
from diverse_tf.models.estimators.soft_labels import SoftLabelFit
from diverse_tf.models.fitted.model import FittedModel
from diverse_tf.models.retrainer import Recipe, Refit, Retrainer, Training
from diverse_tf.models.rows import Advance, decided
from diverse_tf.retraining.candidates import refit_candidates
from diverse_tf.retraining.store import RefitStore
from diverse_tf.sets.admission import Admission, Candidates
from diverse_tf.sets.rules import admitted
from diverse_tf.steps.context import Context
from diverse_tf.steps.step import Work
from diverse_tf.steps.strategies.strategy import key_of_refits

_SHARES_CLOSED = (0.2, 1.0)  # of a gap, between which the edge of the rule is looked for
# Widths of the band of shifted scores: one that keeps the loss, and one that reaches a limit.
_NARROW, _WIDE = 0.1, 0.25
_SHARE_OF_THE_LIMIT = 0.65  # the gap that is asked for, which leaves a margin
_NUMBER = 50_000  # of every such refit, so that they share a seed


class Tried(NamedTuple):
    """Holds a refit, its line in the table of candidates, and its validation results."""

    refit: Refit
    line: dict[str, Any]
    decisions: np.ndarray
    is_admitted: bool


@dataclass(frozen=True, eq=False)
class BlindRetraining:
    """Makes the retrained candidates of one search, and collects them in `tried`.

    Attributes:
        plain: the recipe that only leaves the group out. The others are made from it.
        key: tells this search's refits from any others in the `store`'s folder.
    """

    goal: Goal
    admission: Admission
    store: RefitStore
    plain: TowardBlindRule
    left_out: Sequence[str]
    seed: int
    steps: int
    key: str
    tried: list[Tried] = field(default_factory=list)

    @classmethod
    def of(
        cls,
        context: Context,
        goal: Goal,
        retrainer: Retrainer,
        admission: Admission,
        inputs: GroupInputs,
        options: Mapping[str, Any],
        work: Work,
    ) -> Self:
        """Prepare the recipes, or refuse a model or inputs that they do not suit."""
        single = retrainer.single
        if not isinstance(single, Cloning):
            raise DiverseError("Only an estimator's own training can be given other labels.")
        train = admission.data.splits["train"]
        cases = goal.cases["train"]
        columns = goal.groupings["train"][: len(admission.data.annotations.groups)]

        def teacher() -> Teacher:
            codes = np.array([codes for _, codes, _ in columns])
            return Teacher.of(train, np.asarray(cases.truth) == cases.positive, codes, inputs)

        shuffled = inputs.shuffled(train).inputs if inputs.places else None
        val = admission.rows["val"]
        assert cases.positive is not None, "the goal is for two classes"
        task = admission.data.task
        threshold = 0.5 if task.threshold is None else task.threshold
        fit = SoftLabelFit.of(cast(FittedModel, single.model), shuffled, threshold)
        threshold = threshold if cases.positive else 1 - threshold
        plain = TowardBlindRule(
            fit,
            # All the goals of a review share its fits.
            context.verb_memo.get((Teacher, admission.data, inputs.seed), teacher),
            cases.positive,
            float(np.mean(val_decisions(admission) == cases.positive)),
            val.loss,
            threshold if fit.uses_weights and task.top_share is None else None,
        )
        key = key_of_refits(work)
        steps = bisection_steps(options["strengths"])
        store = RefitStore(retrainer, work.folder)
        return cls(goal, admission, store, plain, [*inputs.places], options["seed"], steps, key)

    def run(self, aims: Sequence[int], advance: Advance) -> None:
        """Retrain without the group, toward each of the `aims`, and then toward the limit."""
        if self.left_out:
            self._try(self.plain, 0.0, f"retrained without {listing(self.left_out)}", advance)
        for aim in aims:
            self._find_the_edge(aim, advance)
        if self.goal.limit and self.goal.unequal(val_decisions(self.admission)):
            # The limit is easier to meet among fewer groups, so those come first.
            for share in sorted(SHARES.values(), reverse=True):
                if not self._reach_the_limit(share, advance):
                    break

    def candidates(self, tried: Sequence[Tried]) -> Candidates:
        """Return these refits, scored on the validation rows."""
        refits = [each.refit for each in tried]
        lines = [{"generation": 0, **each.line} for each in tried]
        return refit_candidates(self.store.retrainer, refits, lines, self.admission, False)

    def _find_the_edge(self, aim: int, advance: Advance) -> None:
        """Bisect for the largest share of a grouping's gap that an admitted refit can close."""
        rates = self.goal.compared()[aim]
        gap = rates.value(val_decisions(self.admission))
        toward = replace(self.plain, cells=self._cells({aim: rates}), width=_NARROW)
        words = f"equal rates by {self.goal.groupings['val'][aim][0]}"
        low, high = _SHARES_CLOSED
        for _ in range(self.steps):
            strength = round((low + high) / 2, 6)
            fit = replace(toward, allowed_gap=(1 - strength) * gap)
            differs = self._differs(f"{words}, at strength {strength:.3g}")
            if self._try(fit, strength, differs, advance).is_admitted:
                low = strength
            else:
                high = strength

    def _reach_the_limit(self, share: float, advance: Advance) -> bool:
        """Retrain until the groups of this `share` meet the limit, and tell whether any refit does.

        A learner follows the rule only in part, and least for a group that its inputs hardly tell.
        So each round asks for what the last refit's rates lacked on the validation rows. Once
        one meets the limit, the other rounds bisect for a cheaper one.
        """
        limit = self.goal.limit
        assert limit
        compared = self.goal.compared(share)

        def meets(tried: Tried, margin: float = MARGIN) -> bool:
            return limit.is_met([*compared.values()], tried.decisions, margin)

        if not compared or any(each.is_admitted and meets(each) for each in self.tried):
            return True
        gap = max(rates.value(val_decisions(self.admission)) for rates in compared.values())
        allowed_gap = _SHARE_OF_THE_LIMIT * limit.as_a_gap(self.plain.selected)
        fit = replace(self.plain, cells=self._cells(compared), allowed_gap=allowed_gap, width=_WIDE)
        strength = max(1 - allowed_gap / max(gap, 1e-9), 0)
        groups = "all the groups" if share == LEAST_SHARE else "the large groups"
        lags = too_small = np.zeros(len(fit.cells))
        enough = None
        for done in range(self.steps + 1):
            cells = zip(fit.cells, lags.round(6).tolist(), strict=True)
            lagging = replace(fit, cells=[cell._replace(lag=lag) for cell, lag in cells])
            differs = self._differs(f"the limit in {groups}, in round {done + 1}")
            tried = self._try(lagging, strength, differs, advance)
            if meets(tried):
                enough = lags
            else:
                too_small = lags
            if enough is None:
                lacking = [
                    _lacking(each, tried.decisions, allowed_gap) for each in compared.values()
                ]
                lags = lags + np.concatenate(lacking)
            else:
                lags = (too_small + enough) / 2
        return any(meets(each, 0) for each in self.tried)

    def _differs(self, toward: str) -> str:
        without = f" without {listing(self.left_out)}," if self.left_out else ""
        return f"retrained{without} toward {toward}"

    def _cells(self, aimed: Mapping[int, Rates]) -> list[Cell]:
        """Name the cells of these rates by the group columns, which the teacher knows."""
        groupings = self.goal.groupings["val"]
        column_count = len(self.plain.teacher.group_codes)
        kinds = GOALS[self.goal.name].rates
        cells = []
        for number, rates in aimed.items():
            columns = [number] if number < column_count else range(column_count)
            for cell, key in enumerate(rates.keys.tolist()):
                row = np.argmax(rates.cells == cell)
                groups = tuple((column, int(groupings[column][1][row])) for column in columns)
                part = key % len(kinds)
                cells.append(Cell(groups, kinds[part].among, number * len(kinds) + part))
        return cells

    def _try(self, fit: TowardBlindRule, strength: float, differs: str, advance: Advance) -> Tried:
        """Train a refit by this recipe and judge it, unless it has been tried."""
        identity = self.key, fit.cells, fit.allowed_gap, fit.width
        key = hashlib.sha256(repr(identity).encode()).hexdigest()[:16]
        if earlier := [each for each in self.tried if each.line["recipe"] == key]:
            return earlier[0]
        # Asking for the chances now spares each worker the teacher's fits.
        if fit.cells and not self.admission.data.is_cross_validated:
            rows = np.arange(len(fit.teacher.features))
            fit.teacher.scores(rows)
            fit.teacher.cells(fit.cells, rows)
        training = Training(self.seed, recipe=Recipe(key, fit))
        [refit] = self.store.refits([_NUMBER], training, advance, saves_models=False)
        [scored] = self.store.retrainer.evaluate("val", [refit])
        decisions = decided(self.admission.data.task, scored)
        line = {"recipe": key, "strength": strength, "differs": differs}
        tried = Tried(refit, line | {IS_PLAIN_REFIT: not fit.cells}, decisions, False)
        [is_admitted] = admitted(self.admission.rule, self.candidates([tried]).table)
        self.tried.append(tried._replace(is_admitted=bool(is_admitted)))
        return self.tried[-1]


def _lacking(rates: Rates, decisions: np.ndarray, allowed_gap: float) -> np.ndarray:
    """Return how far each cell's rate is below the highest of its part, beyond the allowed gap."""
    shares = rates.rates(decisions)
    tops = sum(part * shares[part].max() for part in rates.parts)
    return np.maximum(tops - allowed_gap - shares, 0)
