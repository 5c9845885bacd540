"""The empirical Rashomon set (Eq. 2), whichever search produced it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from diverse_tf.errors import DiverseError, check_number
from diverse_tf.multiplicity import metrics

METRICS = ("ambiguity", "discrepancy", "vpr", "capacity_bits", "capacity")


@dataclass(frozen=True)
class Rule:
    """A model is admitted if its loss is at most `epsilon` above the reference's."""

    reference_loss: float
    epsilon: float

    def admits(self, losses: ArrayLike) -> np.ndarray:
        return np.asarray(losses) <= self.reference_loss + self.epsilon  # Eq. 2; NaN is refused


@dataclass(frozen=True, eq=False, repr=False)
class RashomonSet:
    """The candidates of a search, the rule that admits some, and their predictions on test rows.

    Attributes:
        candidates: a row per candidate. `rule` is applied to its `val_loss` column.
        rule: the membership rule.
        reference: the reference's probabilities, (rows, classes).
        probabilities: the members', (members, rows, classes), in the candidates' order.
        labels: the rows' classes, (rows,), or None if they are unknown.
    """

    candidates: pd.DataFrame
    rule: Rule
    reference: np.ndarray
    probabilities: np.ndarray
    labels: np.ndarray | None = None

    def __post_init__(self) -> None:
        expected = (len(self.members), *self.reference.shape)
        if self.probabilities.shape != expected:
            raise DiverseError(
                f"probabilities must be (members, rows, classes) = {expected}, "
                f"not {self.probabilities.shape}."
            )

    def __len__(self) -> int:
        return len(self.members)

    def __repr__(self) -> str:
        return f"<RashomonSet: {len(self)} members of {len(self.candidates)} candidates>"

    @cached_property
    def members(self) -> np.ndarray:
        """For each member, its row in `candidates`."""
        return np.flatnonzero(self.rule.admits(self.candidates["val_loss"]))

    def within(self, epsilon: float) -> "RashomonSet":
        """The set at a smaller `epsilon`, from the same candidates."""
        rule = replace(self.rule, epsilon=check_number("epsilon", epsilon, 0, self.rule.epsilon))
        kept = rule.admits(self.candidates["val_loss"])[self.members]
        if not kept.all():
            return replace(self, rule=rule, probabilities=self.probabilities[kept])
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

    def votes(self) -> np.ndarray:
        """How many members decide each class, (rows, classes)."""
        votes = np.zeros(self.reference.shape, np.int64)
        for member in self.probabilities:
            votes[np.arange(len(votes)), member.argmax(axis=1)] += 1
        return votes

    def metrics(self) -> dict[str, float | None]:
        """The set's size and multiplicity. An empty set measures nothing, so it gives None."""
        size = {
            "candidates": len(self.candidates),
            "members": len(self),
            "rashomon_ratio": len(self) / len(self.candidates),  # Eq. A.1
        }
        if not len(self):
            return {**size, **dict.fromkeys(METRICS)}
        bits = self.samples["capacity_bits"]
        return {
            **size,
            "ambiguity": metrics.ambiguity(self.probabilities, self.reference),
            "discrepancy": metrics.discrepancy(self.probabilities, self.reference),
            "vpr": float(self.samples["vpr"].mean()),
            "capacity_bits": float(bits.mean()),
            "capacity": float(np.exp2(bits).mean()),
        }

    @cached_property
    def samples(self) -> pd.DataFrame:
        """A row per test row: the reference's decision, and how far the members depart from it."""
        decisions = self.reference.argmax(axis=1)
        rows = np.arange(len(decisions))
        labels = decisions if self.labels is None else self.labels
        flipper, flipped_to, dissent = self._flips(decisions)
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
            }
        )
        if not len(self):
            table[["disagreement", "vpr", "capacity_bits"]] = np.nan
        return table

    def _flips(self, decisions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Per row: the member that flips it most firmly, its class, and how many members flip it.

        The firmest flip is the one that survives rounding when the member is exported.
        """
        rows = np.arange(len(decisions))
        flipper, flipped_to = np.full((2, len(rows)), -1)
        firmest, dissent = np.full(len(rows), -1.0), np.zeros(len(rows))
        for index, member in enumerate(self.probabilities):
            choice = member.argmax(axis=1)
            margin = member[rows, choice] - member[rows, decisions]
            flips = choice != decisions
            firmer = flips & (margin > firmest)
            flipper[firmer], flipped_to[firmer] = index, choice[firmer]
            firmest[firmer] = margin[firmer]
            dissent += flips
        return flipper, flipped_to, dissent


def _nullable(indices: np.ndarray) -> pd.arrays.IntegerArray:
    return pd.arrays.IntegerArray(indices.astype(np.int64), mask=indices < 0)
