"""Score candidates on the validation rows: all that the rule reads, and how much each uses."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from diverse_tf.models.knobs import Knobs
from diverse_tf.models.rows import Columns, Rows
from diverse_tf.sets.admission import SCORE_COLUMNS, rule_around, validation_columns
from diverse_tf.sets.guards import TEMPERED_LOSS, ReferenceMetrics
from diverse_tf.sets.rules import Rule

_COSTLY_PASS = 3e10


@dataclass(frozen=True, eq=False)
class Judge:
    """Measure candidates on the validation rows against the rule and its guards."""

    knobs: Knobs
    val: Rows
    rule: Rule
    reference_metrics: ReferenceMetrics

    @classmethod
    def of(cls, knobs: Knobs, val: Rows, epsilon: float | str, guards: Any) -> "Judge":
        """Return the judge of the rows `val`, under the rule that they set."""
        return cls(knobs, val, *rule_around(knobs.task, val, epsilon, guards))

    @cached_property
    def is_costly(self) -> bool:
        """Whether a pass over the validation rows takes about a second or more."""
        return self.knobs.cost(self.val.inputs).operations * len(self.val) > _COSTLY_PASS

    @property
    def names(self) -> set[str]:
        """The names of the `columns`."""
        return {*SCORE_COLUMNS, *self.reference_metrics.columns}

    @property
    def unit(self) -> float:
        """The change of a logit that matters for this model."""
        return self.knobs.task.unit(self.val.loss, self.val.reference)

    def columns(self, modulations: np.ndarray) -> Columns:
        """Return each modulation's validation scores, and the figures that the guards read."""
        evaluator = self.knobs.evaluator
        if self.names == set(SCORE_COLUMNS):  # then no prediction has to leave the device
            return evaluator.score(self.val, modulations).columns("val")
        return validation_columns(self.reference_metrics, evaluator.evaluate(self.val, modulations))

    def used(self, columns: Mapping[str, np.ndarray], standard_errors: float) -> np.ndarray:
        """Return how much of its tightest limit each candidate uses, as an increase of the loss.

        The limits are on the loss, on the loss at the best temperature if the rule has that, and
        the guards. A guard is scaled so that, like a loss, it is used up at the rule's `slack`.
        Each loss is first raised by `standard_errors` times its standard error, as a margin for new
        rows.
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
