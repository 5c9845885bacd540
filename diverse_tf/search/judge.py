"""Score candidates on the validation rows: all that the rule reads, and how much each uses."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np

from diverse_tf.models.knobs import Knobs
from diverse_tf.models.rows import Columns, Rows, Scores
from diverse_tf.models.variants import Variants
from diverse_tf.sets.guards import TEMPERED_LOSS, ReferenceMetrics
from diverse_tf.sets.rules import Rule

_COSTLY_PASS = 3e10
_IN_THE_KERNEL = tuple(f"val_{name}" for name in Scores._fields)


@dataclass(frozen=True, eq=False)
class Judge:
    """Measure candidates on the validation rows against the rule and its guards."""

    variants: Variants
    val: Rows
    rule: Rule
    reference_metrics: ReferenceMetrics

    @classmethod
    def of(cls, variants: Variants, val: Rows, epsilon: float | str, guards: Any) -> "Judge":
        """Return the judge of the rows `val`.

        An `epsilon` of "auto" is one standard error of the loss.
        """
        is_relative = variants.task.has_relative_epsilon
        if isinstance(epsilon, str):
            epsilon = val.loss_error / (val.loss if is_relative and val.loss else 1)
        reference_metrics = ReferenceMetrics.of(
            variants.task, val.labels, val.weights, val.reference, guards, val.decisions
        )
        rule = Rule(val.loss, epsilon, relative=is_relative).under(reference_metrics)
        return cls(variants, val, rule, reference_metrics)

    @property
    def knobs(self) -> Knobs:
        """The variants as a search's knobs. A forecast has none."""
        return cast(Knobs, self.variants)

    @cached_property
    def is_costly(self) -> bool:
        """Whether a pass over the validation rows takes about a second or more."""
        return self.knobs.cost(self.val.inputs).operations * len(self.val) > _COSTLY_PASS

    @property
    def names(self) -> set[str]:
        """The names of the `columns`."""
        return {*_IN_THE_KERNEL, *self.reference_metrics.columns}

    @property
    def unit(self) -> float:
        """The change of a logit that matters for this model."""
        return self.variants.task.unit(self.val.loss, self.val.reference)

    def columns(self, modulations: np.ndarray) -> Columns:
        """Return each modulation's validation scores, and the figures that the guards read."""
        if self.names == set(_IN_THE_KERNEL):
            return self.variants.score(self.val, modulations).columns("val")
        lines = []
        rule_decisions = iter(self.variants.rules_on(self.val, modulations)[1:])
        for scores, predictions in self.variants.probabilities(self.val, modulations):
            for member_predictions, *member_scores in zip(predictions, *scores, strict=True):
                line = dict(zip(_IN_THE_KERNEL, member_scores, strict=True))
                decisions = next(rule_decisions, None)
                lines.append(
                    line | self.reference_metrics.figures(member_predictions, line, decisions)
                )
        return {name: np.array([line[name] for line in lines]) for name in lines[0]}

    def used(self, columns: Mapping[str, np.ndarray], standard_errors: float) -> np.ndarray:
        """Return the most that each candidate uses of any limit, as an increase of the loss.

        It may reach the rule's `slack`. A loss counts with `standard_errors` of its standard errors
        added.
        """
        rule = self.rule
        reference_losses = {rule.column: rule.reference_loss, TEMPERED_LOSS: rule.tempered_loss}
        uses = [
            columns[name] - reference_loss + standard_errors * columns[f"{name}_error"]
            for name, reference_loss in reference_losses.items()
            if reference_loss is not None
        ]
        slack = max(rule.slack, 1e-12)
        uses += [slack * guard.used(columns[guard.column]) for guard in rule.guards]
        return np.max(uses, axis=0)
