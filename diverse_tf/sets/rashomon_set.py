"""The empirical Rashomon set (Eq. 2), whichever search produced it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from diverse_tf.errors import DiverseError, check_number
from diverse_tf.sets import metrics
from diverse_tf.sets.spill import each, stacked
from diverse_tf.tasks.classification import class_weights, decide

METRICS = ("ambiguity", "discrepancy", "vpr", "capacity_bits", "capacity")


@dataclass(frozen=True)
class Rule:
    """A model is admitted if its loss is at most `epsilon` above the reference's."""

    column: ClassVar[str] = "val_loss"
    reference_loss: float
    epsilon: float

    def admits(self, losses: ArrayLike) -> np.ndarray:
        return np.asarray(losses) <= self.reference_loss + self.epsilon  # Eq. 2; NaN is refused


@dataclass(frozen=True)
class Threshold:
    """A model is admitted if its score is at least `alpha`."""

    column: ClassVar[str] = "val_score"
    alpha: float

    def admits(self, scores: ArrayLike) -> np.ndarray:
        # 0.9 - 0.1 must admit an accuracy of 0.8.
        return np.asarray(scores) >= self.alpha - 1e-12 * abs(self.alpha)


@dataclass(frozen=True, eq=False, repr=False)
class RashomonSet:
    """The candidates of a search, the rule that admits some, and their predictions on test rows.

    Attributes:
        candidates: a row per candidate, with the column that `rule` reads.
        rule: the membership rule.
        reference: the reference's probabilities, (rows, classes), or a regressor's values, (rows,).
        predictions: the same for each member, in the candidates' order.
        labels: the rows' classes or values, (rows,), or None if they are unknown.
        models: the members by name, for a set from `from_models`.
        threshold: for two classes, the probability above which a model decides 1.
    """

    candidates: pd.DataFrame
    rule: Rule | Threshold
    reference: np.ndarray
    predictions: np.ndarray
    labels: np.ndarray | None = None
    models: Mapping[Any, Any] | None = None
    threshold: float | None = None

    def __post_init__(self) -> None:
        expected = (len(self.members), *self.reference.shape)
        if self.predictions.shape != expected:
            raise DiverseError(
                f"predictions must hold one array for each member, {expected} in all, "
                f"not {self.predictions.shape}."
            )

    def __len__(self) -> int:
        return len(self.members)

    def __repr__(self) -> str:
        return f"<RashomonSet: {len(self)} members of {len(self.candidates)} candidates>"

    @property
    def classifies(self) -> bool:
        return self.reference.ndim == 2

    @property
    def probabilities(self) -> np.ndarray:
        """The members' predictions, (members, rows, classes)."""
        if not self.classifies:
            raise DiverseError("A set of regressors has predictions, but no probabilities.")
        return self.predictions

    @cached_property
    def members(self) -> np.ndarray:
        """For each member, its row in `candidates`."""
        return np.flatnonzero(self.rule.admits(self.candidates[self.rule.column]))

    def within(self, epsilon: float) -> "RashomonSet":
        """The set at a smaller `epsilon`, from the same candidates."""
        if not isinstance(self.rule, Rule):
            raise DiverseError("This set was admitted by a score. Make another with from_models.")
        rule = replace(self.rule, epsilon=check_number("epsilon", epsilon, 0, self.rule.epsilon))
        kept = rule.admits(self.candidates["val_loss"])[self.members]
        if not kept.all():
            models = self.models and dict(compress(self.models.items(), kept))
            if isinstance(self.predictions, np.memmap):
                members = (probs[None] for probs in each(self.predictions, np.flatnonzero(kept)))
                predictions = stacked(members, (int(kept.sum()), *self.reference.shape), None)
            else:
                predictions = self.predictions[kept]
            return replace(self, rule=rule, predictions=predictions, models=models)
        same = replace(self, rule=rule)
        vars(same)["samples"] = self.samples  # spares solving for the capacities again
        return same

    def candidate_table(self) -> pd.DataFrame:
        """`candidates`, led by whether each is a member and by its number among the members."""
        numbers = np.full(len(self.candidates), -1)
        numbers[self.members] = np.arange(len(self))
        leading = {
            "candidate": np.arange(len(numbers)),
            "member": numbers >= 0,
            "member_index": _nullable(numbers),
        }
        return pd.concat([pd.DataFrame(leading, self.candidates.index), self.candidates], axis=1)

    def decide(self, probs: np.ndarray) -> np.ndarray:
        """The classes that these probabilities mean, under the set's threshold."""
        return decide(probs, self.threshold)

    def votes(self) -> np.ndarray:
        """How many members decide each class, (rows, classes)."""
        votes = np.zeros(self.reference.shape, np.int64)
        for member in each(self.probabilities):
            votes[np.arange(len(votes)), self.decide(member)] += 1
        return votes

    def growth(self) -> pd.DataFrame:
        """Ambiguity and discrepancy of the first 1, 2, ... members. While they rise, search on."""
        decisions = self.decide(self.reference)
        contested, lines, widest = np.zeros(len(self.reference), bool), [], 0.0
        for count, member in enumerate(each(self.probabilities), 1):
            flips = self.decide(member) != decisions
            contested |= flips
            widest = max(widest, flips.mean())
            lines.append((count, contested.mean(), widest))
        return pd.DataFrame(lines, columns=["members", "ambiguity", "discrepancy"])

    def metrics(self) -> dict[str, float | None]:
        """The set's size and multiplicity. An empty set measures nothing, so it gives None."""
        size = {
            "candidates": len(self.candidates),
            "members": len(self),
            "rashomon_ratio": len(self) / len(self.candidates),  # Eq. A.1
        }
        if not self.classifies:
            spread = float(self.samples["prediction_range"].mean()) if len(self) else None
            return {**size, "prediction_range": spread}
        if not len(self):
            return {**size, **dict.fromkeys(METRICS)}
        bits, last = self.samples["capacity_bits"], self.growth().iloc[-1]
        return {
            **size,
            "ambiguity": float(last["ambiguity"]),
            "discrepancy": float(last["discrepancy"]),
            "vpr": float(self.samples["vpr"].mean()),
            "capacity_bits": float(bits.mean()),
            "capacity": float(np.exp2(bits).mean()),
        }

    @cached_property
    def samples(self) -> pd.DataFrame:
        """A row per test row: the reference's decision, and how far the members depart from it."""
        if not self.classifies:
            return self._regression_samples()
        decisions = self.decide(self.reference)
        rows = np.arange(len(decisions))
        labels = decisions if self.labels is None else self.labels
        flipper, flipped_to, dissent = self._flips(decisions)
        votes = 2 * self.votes()
        votes[rows, decisions] += 1  # the reference settles a tie
        table = pd.DataFrame(
            {
                "row": rows,
                "label": _nullable(np.full(len(rows), -1) if self.labels is None else labels),
                "reference_class": decisions,
                "reference_probability": self.reference[rows, decisions].astype(float),
                "disagreement": dissent / max(len(self), 1),
                "vpr": metrics.viable_prediction_range(self.probabilities, labels),
                "capacity_bits": metrics.rashomon_capacity(self.probabilities),
                "flipping_member": _nullable(flipper),
                "flipped_to": _nullable(flipped_to),
                "majority_class": votes.argmax(axis=1),
            }
        )
        if not len(self):
            table[["disagreement", "vpr", "capacity_bits"]] = np.nan
        return table

    def _regression_samples(self) -> pd.DataFrame:
        values = pd.DataFrame(self.predictions)
        columns = {
            "row": np.arange(len(self.reference)),
            "label": np.nan if self.labels is None else self.labels,
            "reference_prediction": self.reference,
            "lowest": values.min(),
            "highest": values.max(),
            "prediction_range": values.max() - values.min(),
        }
        return pd.DataFrame(columns)

    def _flips(self, decisions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Per row: the member that flips it most firmly, its class, and how many members flip it.

        The firmest flip is the one that survives rounding when the member is exported.
        """
        rows = np.arange(len(decisions))
        flipper, flipped_to = np.full((2, len(rows)), -1)
        firmest, dissent = np.full(len(rows), -1.0), np.zeros(len(rows))
        for index, member in enumerate(each(self.probabilities)):
            choice = self.decide(member)
            weighted = member * class_weights(member.shape[1], self.threshold)
            margin = weighted[rows, choice] - weighted[rows, decisions]
            flips = choice != decisions
            firmer = flips & (margin > firmest)
            flipper[firmer], flipped_to[firmer] = index, choice[firmer]
            firmest[firmer] = margin[firmer]
            dissent += flips
        return flipper, flipped_to, dissent


def _nullable(indices: np.ndarray) -> pd.arrays.IntegerArray:
    return pd.arrays.IntegerArray(indices.astype(np.int64), mask=indices < 0)
