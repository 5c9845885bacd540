"""This module defines the empirical Rashomon set (Eq. 2), whichever source produced it."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.data.files.spill import each, stacked
from diverse_tf.errors import DiverseError, check_integer, check_number
from diverse_tf.models.fitted.model import FittedModel
from diverse_tf.sets.dissent import Dissent, differing_pairs
from diverse_tf.sets.predictions import Predictions
from diverse_tf.sets.rules import IS_REFERENCE, IS_RETRAINING, AnyRule, Rule, admitted, rejections
from diverse_tf.sets.samples import nullable, samples_of
from diverse_tf.tasks import Classification, MultiLabel, Regression, Task
from diverse_tf.tasks.classification import both_classes

_METRICS: dict[str, Callable[["RashomonSet"], Any]] = {
    "ambiguity": lambda rashomon: rashomon.dissent.ambiguity,
    "discrepancy": lambda rashomon: rashomon.dissent.discrepancy,
    "vpr": lambda rashomon: rashomon.samples["vpr"].mean(),
    "capacity_bits": lambda rashomon: rashomon.samples["capacity_bits"].mean(),
    "capacity": lambda rashomon: np.exp2(rashomon.samples["capacity_bits"]).mean(),
    "prediction_range": lambda rashomon: rashomon.samples["prediction_range"].mean(),
}
_AS_SHAPED = Regression()


@dataclass(frozen=True, eq=False, repr=False)
class RashomonSet(Predictions):
    """A set holds the candidates, the rule that admits some, and their test predictions.

    Attributes:
        candidates: a row per candidate, with the column that `rule` reads.
        rule: the membership rule.
        reference: the reference's probabilities, (rows, classes), or a regressor's values, (rows,).
            With several labels per row, the probability of each, (rows, labels).
        predictions: the same for each member, in the candidates' order.
        labels: the rows' classes or values, (rows,), or None if they are unknown.
        models: the members by name, for a set from `from_models`.
        threshold: the probability or the value above which a model decides 1.
        task: what the predictions mean. Default: classes, or a quantity if there is one per row.
        own_decisions: the reference's and then each member's, (1 + members, rows), if some model
            decides by a rule of its own. Otherwise they follow from the predictions.
        clusters: a number for each row, if some rows belong together. Intervals allow for them.
    """

    candidates: pd.DataFrame
    rule: AnyRule
    reference: np.ndarray
    predictions: np.ndarray
    labels: np.ndarray | None = None
    models: Mapping[Any, Any] | None = None
    threshold: float | None = None
    task: Task = _AS_SHAPED
    own_decisions: np.ndarray | None = None
    clusters: np.ndarray | None = None
    _adapted: Sequence[FittedModel] = ()  # the `models` as they were read when they were admitted

    def __post_init__(self) -> None:
        """Fit the task to the predictions and the threshold, and refuse a wrong shape."""
        task = self.task
        # The default task is a regression, so it is replaced if the rows have class probabilities.
        if task.shape != (shape := self.reference.shape[1:]):
            task = Classification(shape[0]) if shape else Regression()
        object.__setattr__(self, "task", replace(task, threshold=self.threshold))
        expected = (len(self.members), *self.reference.shape)
        if self.predictions.shape != expected:
            raise DiverseError(
                f"predictions must hold one array for each member, {expected} in all, "
                f"not {self.predictions.shape}."
            )

    def __repr__(self) -> str:
        return f"<RashomonSet: {len(self)} members of {len(self.candidates)} candidates>"

    @cached_property
    def members(self) -> np.ndarray:
        """For each member, its row in `candidates`."""
        return np.flatnonzero(admitted(self.rule, self.candidates))

    @property
    def retrainings(self) -> np.ndarray:
        """Which of the retrainings among the candidates are members, numbered as in the forecast.

        Only a review's set has any. They are its last members.
        """
        is_retraining = np.asarray(
            self.candidates.get(IS_RETRAINING, np.zeros(len(self.candidates), bool))
        )
        return np.flatnonzero(admitted(self.rule, self.candidates)[is_retraining])

    def within(self, epsilon: float) -> "RashomonSet":
        """Return the set at a smaller `epsilon`, without the members that it no longer admits.

        Nothing is predicted again. A set that was not admitted by a loss is refused.
        """
        if not isinstance(self.rule, Rule):
            raise DiverseError(
                "This set was not admitted by a loss. Make another with from_models."
            )
        rule = replace(self.rule, epsilon=check_number("epsilon", epsilon, 0, self.rule.epsilon))
        kept = admitted(rule, self.candidates)[self.members]
        if not kept.all():
            models = self.models and dict(compress(self.models.items(), kept))
            if isinstance(self.predictions, np.memmap):
                members = (probs[None] for probs in each(self.predictions, np.flatnonzero(kept)))
                predictions = stacked(members, (int(kept.sum()), *self.reference.shape), None)
            else:
                predictions = self.predictions[kept]
            # The first entry is the reference's, which always stays.
            decisions = None if self.own_decisions is None else self.own_decisions[[True, *kept]]
            return replace(
                self, rule=rule, predictions=predictions, models=models, own_decisions=decisions
            )
        unchanged = replace(self, rule=rule)
        vars(unchanged)["samples"] = self.samples  # spares solving for the capacities again
        return unchanged

    def candidate_table(self) -> pd.DataFrame:
        """Return `candidates`, led by whether each is a member, its index, and what rejected it."""
        numbers = np.full(len(self.candidates), -1)
        numbers[self.members] = np.arange(len(self))
        leading = {
            "candidate": np.arange(len(numbers)),
            "member": numbers >= 0,
            "member_index": nullable(numbers),
            "rejected_by": rejections(self.rule, self.candidates),
        }
        return pd.concat([pd.DataFrame(leading, self.candidates.index), self.candidates], axis=1)

    def for_label(self, label: int) -> "RashomonSet":
        """Return the members of a multi-label set as classifiers of one label, counted from 0."""
        if not isinstance(self.task, MultiLabel):
            raise DiverseError("This set has one decision per row, not several labels.")
        label = check_integer("label", label, 0, self.task.labels - 1)
        members = (both_classes(probs[None, :, label]) for probs in each(self.predictions))
        reference = both_classes(self.reference[:, label])
        return replace(
            self,
            reference=reference,
            predictions=stacked(members, (len(self), *reference.shape), None),
            labels=None if self.labels is None else self.labels[:, label].astype(np.int64),
            task=self.task.of_one_label,
        )

    def pairwise_disagreement(self) -> float | None:
        """Return the mean share of rows on which two members differ.

        It is None with fewer than two members, or if the task makes no decisions.
        """
        if (count := len(self)) < 2 or not self.task.decides:
            return None
        if isinstance(self.task, MultiLabel):
            differing = differing_pairs(self.member_decisions())
        else:
            # Of all ordered pairs, take away those that vote for the same class.
            differing = count**2 - np.square(self.votes()).sum(axis=1)
        return float(differing.mean() / (count * (count - 1)))

    def distinct_members(self) -> int:
        """Count the members that differ in their decisions or, with none, in their predictions."""
        members = self.member_decisions() if self.task.decides else each(self.predictions)
        return len({hashlib.sha256(outputs.tobytes()).digest() for outputs in members})

    def growth(self) -> pd.DataFrame:
        """Return the ambiguity and discrepancy of the first 1, 2, ... members.

        While they still rise, it pays to search on.
        """
        dissent = Dissent(self.reference_decisions)
        lines = []
        for count, decisions in enumerate(self.member_decisions(), 1):
            dissent.add(decisions)
            lines.append((count, dissent.ambiguity, dissent.discrepancy))
        return pd.DataFrame(lines, columns=["members", "ambiguity", "discrepancy"])

    def metrics(self) -> dict[str, float | None]:
        """Return the set's size and multiplicity.

        The multiplicity metrics are None if the set holds no model but the reference.
        """
        return {
            "candidates": len(self.candidates),
            "members": len(self),
            "rashomon_ratio": len(self) / len(self.candidates),  # Eq. A.1
            **{
                name: float(_METRICS[name](self)) if self.is_measured else None
                for name in self.task.metrics
            },
        }

    @cached_property
    def samples(self) -> pd.DataFrame:
        """A row per test row: the reference's decision, and how far the members depart from it."""
        labels = range(self.task.labels if isinstance(self.task, MultiLabel) else 0)
        return samples_of(
            self, [self.for_label(label).samples for label in labels], self.is_measured
        )

    @property
    def is_measured(self) -> bool:
        """Whether it holds any model but the reference."""
        return len(self) > np.sum(self.candidates.get(IS_REFERENCE, 0))

    def with_rules(self, own: Sequence[np.ndarray | None]) -> "RashomonSet":
        """Return the set with the decisions of those models that decide by a rule of their own.

        `own` has an entry for the reference and then for each member: its decisions, or None if
        they follow from its predictions.
        """
        if all(decisions is None for decisions in own):
            return self
        defaults = self.reference_decisions, *self.member_decisions()
        merged = [
            default if custom is None else custom
            for custom, default in zip(own, defaults, strict=True)
        ]
        return self.deciding(np.array(merged, np.min_scalar_type(self.task.width)))

    def deciding(self, own: np.ndarray) -> "RashomonSet":
        """Return the set with these `own_decisions`, unless they follow from the predictions."""
        defaults = [self.reference_decisions, *self.member_decisions()]
        return self if np.array_equal(defaults, own) else replace(self, own_decisions=own)
