"""Measure how much of retraining's gain in loss an update keeps.

The previous model has no flips against itself, so few flips alone say nothing for an update.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from diverse_tf.analysis.clusters import design_effect
from diverse_tf.analysis.differences import Z
from diverse_tf.data.splits import Split
from diverse_tf.data.weights import normalised
from diverse_tf.improving.alternatives import Alternatives
from diverse_tf.sets.rules import Candidates, Rule
from diverse_tf.tasks import Task

LEAST_KEPT = 0.7
KEPT = "gain_kept"  # names the figure, and the part of the rule that holds it


@dataclass(frozen=True, eq=False)
class Gain:
    """Holds the loss of each row of a `split`, under the `previous` model and the `retrained`."""

    task: Task
    split: Split
    previous: np.ndarray
    retrained: np.ndarray

    @classmethod
    def of(cls, task: Task, split: Split, previous: np.ndarray, retrained: np.ndarray) -> Self:
        """Return the gain between two models' predictions on a labelled split."""
        labels: Any = split.labels
        losses = (task.row_losses(labels, each).astype(float) for each in (previous, retrained))
        return cls(task, split, *losses)

    @property
    def value(self) -> float:
        """The previous model's mean loss, less the retrained one's."""
        return self._mean(self.previous - self.retrained)

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% interval of the `value`."""
        half_width = Z * self._error(self.previous - self.retrained)
        return self.value - half_width, self.value + half_width

    @property
    def is_clear(self) -> bool:
        """Whether there is a gain beyond noise. A share of any other would mean nothing."""
        return self.interval[0] > 0

    def kept_at(self, losses: Any) -> Any:
        """Return the share of the gain that models with these mean losses keep, or else NaN."""
        return (self._mean(self.previous) - losses) / (self.value if self.is_clear else np.nan)

    def kept_by(self, predictions: np.ndarray) -> tuple[float, float, float]:
        """Return the share of a clear gain that these predictions keep, and its 95% interval."""
        labels: Any = self.split.labels
        losses = self.task.row_losses(labels, predictions)
        share = float(self.kept_at(self._mean(losses)))
        # The error of a ratio of two means, by the delta method.
        residuals = self.previous - losses - share * (self.previous - self.retrained)
        half_width = Z * self._error(residuals) / self.value
        return share, share - half_width, share + half_width

    def facts(self) -> dict[str, float]:
        """Return the previous model's loss and the gain, for a summary."""
        low, high = self.interval
        loss = self._mean(self.previous)
        return {"previous_loss": loss, "gain": self.value, "gain_low": low, "gain_high": high}

    def _mean(self, values: np.ndarray) -> float:
        return float(np.mean(normalised(self.split.weights, len(values)) * values))

    def _error(self, values: np.ndarray) -> float:
        """Return the standard error of the mean of `values`, allowing for weights and clusters."""
        deviations = normalised(self.split.weights, len(values)) * (values - self._mean(values))
        variance = np.mean(np.square(deviations)) * design_effect(values, self.split.clusters)
        return float(np.sqrt(variance / len(values)))


@dataclass(frozen=True)
class _KeepsTheGain(Rule):
    """Admits, of the models that the plain rule admits, those that keep enough of the gain."""

    def tests(self, candidates: Candidates) -> dict[str, np.ndarray]:
        keeps_enough = np.asarray(candidates[f"val_{KEPT}"]) >= LEAST_KEPT
        return super().tests(candidates) | {KEPT: keeps_enough}


def with_gain_kept(
    alternatives: Alternatives, previous: Mapping[str, np.ndarray] | None, is_required: bool
) -> Alternatives:
    """Return the candidates with the share of retraining's gain that each keeps.

    `previous` has the previous model's predictions by split, or is None if it gives only decisions.
    If it `is_required`, a candidate must keep `LEAST_KEPT` of any clear validation gain.
    """
    admission = alternatives.admission
    data = admission.data
    gains = {
        name: Gain.of(data.task, data.splits[name], previous[name], admission.rows[name].reference)
        for name in ("val", "test")
        if previous is not None and data.splits[name].labels is not None
    }
    table = alternatives.table.copy()
    table[f"val_{KEPT}"] = gains["val"].kept_at(table["val_loss"]) if gains else np.nan
    is_required = is_required and bool(gains) and gains["val"].is_clear
    if is_required:
        rule = {field.name: getattr(admission.rule, field.name) for field in fields(Rule)}
        admission = replace(admission, rule=_KeepsTheGain(**rule))

    def about_chosen(candidate: int, on_test: np.ndarray) -> dict[str, Any]:
        facts = dict(alternatives.about_chosen(candidate, on_test))
        if "test" in gains and gains["test"].is_clear:
            facts[KEPT], *facts[f"{KEPT}_interval"] = gains["test"].kept_by(on_test)
        return facts

    facts = {
        "retraining_gain": {name: gain.facts() for name, gain in gains.items()},
        f"least_{KEPT}": LEAST_KEPT if is_required else None,
        KEPT: None,
        f"{KEPT}_interval": None,
    }
    return replace(
        alternatives,
        admission=admission,
        table=table,
        facts={**alternatives.facts, **facts},
        about_chosen=about_chosen,
    )
