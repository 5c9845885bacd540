"""Measure what each candidate gains and costs, and choose one."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from diverse_tf.analysis.changes import OVERALL as ALL_ROWS
from diverse_tf.analysis.changes import changes_by_group
from diverse_tf.analysis.clusters import design_effect
from diverse_tf.analysis.differences import LEVEL, Z, corrected, wilson
from diverse_tf.analysis.groups import Decided, Grouping
from diverse_tf.data.annotations import SMALL
from diverse_tf.data.splits import Split
from diverse_tf.data.weights import normalised
from diverse_tf.improving.goals import GOALS, OF_THE_PREVIOUS, OVERALL, STABILITY, Cases, Paired
from diverse_tf.sets.rashomon_set import RashomonSet

NO_GAIN, NOISE, LESS, CHOSEN = "no gain", "within noise", "gains, but not the most", "chosen"
COSTLIER, SHORT = "gains no more than a cheaper one", "short of what is needed"
READS_GROUP = "leans more on the group"

_RATES = ("selection_rate", "true_positive_rate", "false_positive_rate", "error_rate")


@dataclass(frozen=True, eq=False)
class SplitResults:
    """Holds every candidate's results on one split, and judges them.

    Attributes:
        cases: has the groups across which the goal is measured.
        rebuilt: each candidate's churn between builds, paired with that of plain retrainings. It is
            empty unless the candidates were built for stability.
        counted: for each of the `groupings`, its codes with -1 in the groups that a gap leaves out.
            If it is empty, all that are not small count.
        level: the chance of choosing a candidate when none gains.
    """

    rashomon_set: RashomonSet
    split: Split
    cases: Cases
    groupings: list[Grouping]
    seed: int
    rebuilt: Sequence[Paired] = ()
    counted: Sequence[Any] = ()
    level: float = LEVEL

    def outcomes(
        self,
        goal: str,
        rejected_by: Sequence[str | None],
        at_most: float | None = None,
        ruled_out: Sequence[str | None] = (),
    ) -> pd.DataFrame:
        """Return each candidate's outcome, its gain in the `goal`, and the gain that it needed.

        One is chosen of those that the rule admits and whose gain chance does not explain.
        `rejected_by` names the parts of the rule that each fails, or is None if it passes. With
        `at_most`, reaching that value takes the place of the rule, and the least loss among those
        wins. A candidate for which `ruled_out` has a reason is never chosen, and has that outcome.
        """
        is_eligible = np.array([cause is None for cause in rejected_by])
        causes = np.array([f"fails {cause}" for cause in rejected_by], object)
        pairs = pd.DataFrame(
            self.rebuilt or self._against(goal, self.rashomon_set.reference_decisions)
        )
        if at_most is not None:
            is_eligible = (pairs["after"] <= at_most).to_numpy()
            causes[:] = SHORT
        is_eligible = is_eligible.copy()
        for number, reason in enumerate(ruled_out):
            if reason:
                causes[number] = reason
                is_eligible[number] = False
        gain = -pairs["change"]
        needed = self._gain_threshold(goal, is_eligible) * pairs["change_error"]
        outcome = np.select(
            [~is_eligible, gain <= 0, gain <= needed], [causes, NO_GAIN, NOISE], LESS
        )
        if (is_significant := outcome == LESS).any():
            chosen = int(gain.where(is_significant).argmax())
            if not self.rebuilt:  # the least loss, of those that are about as good as the best
                behind = pd.DataFrame(self._against(goal, self.candidate_decisions[chosen]))
                is_tied = (behind["change"] <= behind["change_error"]) | (at_most is not None)
                is_tied = is_significant & is_tied
                outcome[is_tied] = COSTLIER
                chosen = int(self.rashomon_set.candidates["val_loss"].where(is_tied).argmin())
            outcome[chosen] = CHOSEN
        return pd.DataFrame({"outcome": outcome, "val_gain": gain, "val_gain_needed": needed})

    @cached_property
    def candidate_decisions(self) -> list[np.ndarray]:
        """Each candidate's decisions."""
        return [self._decisions(candidate)[1] for candidate in range(len(self.rashomon_set))]

    def _against(self, goal: str, before: np.ndarray) -> list[Paired]:
        rates = GOALS[goal].on(self.cases)
        assert rates, "a goal is checked before the search"
        return [rates.paired(before, after, self.seed) for after in self.candidate_decisions]

    def _gain_threshold(self, goal: str, is_eligible: np.ndarray) -> float:
        """Return the gain that chance may explain for the best candidate, in standard errors."""
        if not (rates := GOALS[goal].on(self.cases)):
            # Stability has no rates by row, so Bonferroni's correction serves.
            return float(ndtri(1 - self.level / len(self.rashomon_set)))
        compared = [*compress(self.candidate_decisions, is_eligible)] or self.candidate_decisions
        before = self.rashomon_set.reference_decisions
        return rates.gain_threshold(before, compared, self.seed, self.level)

    def by_candidate(self, goal: str) -> pd.DataFrame:
        """Return each candidate's goal figure, overall figures, and share of changed decisions."""
        figures = {name: (GOALS | OVERALL)[name].on(self.cases) for name in (goal, *OVERALL)}
        lines = [
            {name: rates.value(after) for name, rates in figures.items() if rates}
            | {"changed": np.mean(before != after)}
            for before, after in map(self._decisions, range(len(self.rashomon_set)))
        ]
        table = pd.DataFrame(lines).reindex(columns=[*figures, "changed"])
        # Churn between builds does not follow from one model's decisions, so it comes from
        # `rebuilt`.
        for suffix in ("", "_low", "_high") if self.rebuilt else ():
            table[goal + suffix] = [getattr(pair, f"after{suffix}") for pair in self.rebuilt]
        return table

    def before_and_after(self, candidate: int | None) -> list[dict[str, Any]]:
        """Compare the reference with a candidate, in a row for each figure that is defined.

        A group figure has a row for each grouping. If `candidate` is None, the rows have only the
        reference's "before" values.
        """
        names = *OVERALL, *OF_THE_PREVIOUS
        pairs = {(name, ALL_ROWS): self._paired(name, candidate, self.cases) for name in names}
        pairs[STABILITY, ALL_ROWS] = self.rebuilt[candidate or 0] if self.rebuilt else None
        pairs["loss", ALL_ROWS] = self._losses(candidate)
        for number, (grouping, codes, _) in enumerate(self.groupings):
            cases = self.cases._replace(groups=self.counted[number] if self.counted else codes)
            for name in (name for name, figure in GOALS.items() if figure.across):
                pairs[name, grouping] = self._paired(name, candidate, cases)
        lines = (
            {"figure": figure, "grouping": grouping, **pair._asdict()}
            for (figure, grouping), pair in pairs.items()
            if pair
        )
        dropped = ("change_error",) if candidate is not None else ("after", "change")
        return [
            {key: number for key, number in line.items() if not key.startswith(dropped)}
            for line in lines
        ]

    def by_group(self, candidate: int | None) -> pd.DataFrame:
        """Return the rates before and after, and what changes, for all rows and then each group.

        Each rate has a paired test, corrected over the whole table. If `candidate` is None, there
        are only the reference's rates.
        """
        decisions = np.array(self._decisions(candidate))
        decided = Decided(decisions, self.cases.truth, self.cases.positive, self.cases.clusters)
        present = [_without_absent(*grouping) for grouping in self.groupings]
        table = changes_by_group(self.rashomon_set, decisions[1], present).drop(columns="share")
        table.insert(3, "small", table["rows"] < SMALL)
        if candidate is None:
            # Keep "grouping", "group", "rows" and "small", and drop the counts of changes.
            table = table.iloc[:, :4].copy()
        all_codes = [np.zeros(self.cases.rows, int), *(codes for _, codes, _ in present)]
        for measure in _RATES:
            parts = [part for codes in all_codes if (part := decided.rates(measure, codes))]
            if not parts:
                continue
            rates, rows = (np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True))
            # Rows in clusters count as fewer independent ones, by this factor.
            effect = max(decided.design_effect(measure, codes) for codes in all_codes)
            times = ("before",) if candidate is None else ("before", "after")
            for when, group_rates in zip(times, rates, strict=False):
                name = f"{measure}_{when}"
                interval = wilson(group_rates, rows / effect)
                table[name] = group_rates
                table[f"{name}_low"], table[f"{name}_high"] = interval
            if candidate is not None:
                tests = np.concatenate(
                    [decided.change_tests(measure, codes) for codes in all_codes]
                )
                table[f"{measure}_p_value"] = np.where(rows >= SMALL, tests, np.nan)
        if len(tested := table.filter(like="_p_value").columns):
            p_values = table[tested].to_numpy()
            table[tested] = corrected(p_values.ravel()).reshape(p_values.shape)
        return table

    def _paired(self, name: str, candidate: int | None, cases: Cases) -> Paired | None:
        """Compare the reference with a candidate, or with itself if that is None."""
        rates = (GOALS | OVERALL)[name].on(cases)
        return rates.paired(*self._decisions(candidate), self.seed) if rates else None

    def _predictions(self, candidate: int | None) -> tuple[np.ndarray, np.ndarray]:
        reference = self.rashomon_set.reference
        return reference, reference if candidate is None else self.rashomon_set.predictions[
            candidate
        ]

    def _decisions(self, candidate: int | None) -> tuple[np.ndarray, np.ndarray]:
        """Return the reference's decisions and the candidate's. None stands for the reference."""
        before = self.rashomon_set.reference_decisions
        after = self._predictions(candidate)[1]
        if candidate is None:
            return before, before
        return before, self.rashomon_set.decisions_of(candidate, after).astype(before.dtype)

    def _losses(self, candidate: int | None) -> Paired | None:
        """Return the reference's mean loss, a candidate's, and the change, with intervals.

        Return None if the split has no labels.
        """
        if (labels := self.split.labels) is None:
            return None
        task = self.rashomon_set.task
        weights = normalised(self.split.weights, len(labels))
        before, after = (
            task.row_losses(labels, predictions) for predictions in self._predictions(candidate)
        )
        figures = []
        for losses in (before, after, after - before):
            mean = np.mean(weights * losses)
            error = np.sqrt(np.sum(np.square(weights * (losses - mean)))) / len(losses)
            error *= np.sqrt(design_effect(losses, self.split.clusters))
            figures += [mean, mean - Z * error, mean + Z * error]
        # The last `error` is that of the difference.
        return Paired(*map(float, [*figures, error]))


def _without_absent(name: str, codes: np.ndarray, names: list[str]) -> Grouping:
    present, codes = np.unique(codes, return_inverse=True)
    return name, codes, [names[code] for code in present]
