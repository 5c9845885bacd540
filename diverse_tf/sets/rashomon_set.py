"""The empirical Rashomon set (Eq. 2), whichever source produced it."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.errors import DiverseError, check_number
from diverse_tf.sets import spill
from diverse_tf.sets.dissent import Dissent
from diverse_tf.sets.rules import AnyRule, Rule, admitted
from diverse_tf.sets.samples import SAMPLES, nullable
from diverse_tf.sets.spill import each, stacked
from diverse_tf.tasks import Classification, Regression, Task

_METRICS: dict[str, Callable[["RashomonSet"], Any]] = {
    "ambiguity": lambda found: found._dissent.ambiguity,
    "discrepancy": lambda found: found._dissent.discrepancy,
    "vpr": lambda found: found.samples["vpr"].mean(),
    "capacity_bits": lambda found: found.samples["capacity_bits"].mean(),
    "capacity": lambda found: np.exp2(found.samples["capacity_bits"]).mean(),
    "prediction_range": lambda found: found.samples["prediction_range"].mean(),
}


@dataclass(frozen=True, eq=False, repr=False)
class RashomonSet:
    """The candidates, the rule that admits some, and their predictions on test rows.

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
    rule: AnyRule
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
    def task(self) -> Task:
        """What the predictions mean."""
        return self._classification if self.classifies else Regression()

    @property
    def probabilities(self) -> np.ndarray:
        """The members' predictions, (members, rows, classes)."""
        if not self.classifies:
            raise DiverseError("A set of regressors has predictions, but no probabilities.")
        return self.predictions

    @cached_property
    def members(self) -> np.ndarray:
        """For each member, its row in `candidates`."""
        return np.flatnonzero(admitted(self.rule, self.candidates))

    def within(self, epsilon: float) -> "RashomonSet":
        """The set at a smaller `epsilon`, from the same candidates."""
        if not isinstance(self.rule, Rule):
            raise DiverseError(
                "This set was not admitted by a loss. Make another with from_models."
            )
        rule = replace(self.rule, epsilon=check_number("epsilon", epsilon, 0, self.rule.epsilon))
        kept = admitted(rule, self.candidates)[self.members]
        if not kept.all():
            models: Any = copy(self.models)  # of its own kind, which may know more than a dict
            for name in list(compress(self.models or (), ~kept)):
                del models[name]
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
            "member_index": nullable(numbers),
        }
        return pd.concat([pd.DataFrame(leading, self.candidates.index), self.candidates], axis=1)

    def decide(self, probs: np.ndarray) -> np.ndarray:
        """The classes that these probabilities mean, under the set's threshold."""
        return Classification(probs.shape[-1], self.threshold).decide(probs)

    def votes(self) -> np.ndarray:
        """How many members decide each class, (rows, classes)."""
        votes = np.zeros(self.reference.shape, np.int64)
        for decisions in self._decisions():
            votes[np.arange(len(votes)), decisions] += 1
        return votes

    def pairwise_disagreement(self) -> float | None:
        """The mean share of rows on which two members differ. None with fewer than two."""
        if (count := len(self)) < 2:
            return None
        differing = count**2 - np.square(self.votes()).sum(axis=1)
        return float(differing.mean() / (count * (count - 1)))

    def distinct_members(self) -> int:
        """How many different sets of decisions the members make."""
        return len({hashlib.sha256(own.tobytes()).digest() for own in self._decisions()})

    def growth(self) -> pd.DataFrame:
        """Ambiguity and discrepancy of the first 1, 2, ... members. While they rise, search on."""
        dissent, lines = Dissent(self.decide(self.reference)), []
        for count, decisions in enumerate(self._decisions(), 1):
            dissent.add(decisions)
            lines.append((count, dissent.ambiguity, dissent.discrepancy))
        return pd.DataFrame(lines, columns=["members", "ambiguity", "discrepancy"])

    def metrics(self) -> dict[str, float | None]:
        """The set's size and multiplicity. An empty set measures nothing, so it gives None."""
        return {
            "candidates": len(self.candidates),
            "members": len(self),
            "rashomon_ratio": len(self) / len(self.candidates),  # Eq. A.1
            **{k: float(_METRICS[k](self)) if len(self) else None for k in self.task.metrics},
        }

    @cached_property
    def samples(self) -> pd.DataFrame:
        """A row per test row: the reference's decision, and how far the members depart from it."""
        return SAMPLES[self.task.kind](self)

    @property
    def _classification(self) -> Classification:
        return Classification(self.probabilities.shape[2], self.threshold)

    @cached_property
    def _dissent(self) -> Dissent:
        return Dissent(self.decide(self.reference)).after(self._decisions())

    def _decisions(self) -> Iterable[np.ndarray]:
        """Each member's. They are kept unless they are large, since many figures read them."""
        is_small = len(self) * len(self.reference) <= spill.IN_MEMORY_BYTES // 4
        return self._kept_decisions if is_small else self._decide_each()

    @cached_property
    def _kept_decisions(self) -> list[np.ndarray]:
        return list(self._decide_each())

    def _decide_each(self) -> Iterator[np.ndarray]:
        return map(self._classification.compact_decisions, each(self.probabilities))
