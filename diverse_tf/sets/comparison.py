"""Build a `RashomonSet` from models that were fitted elsewhere, or from their predictions."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.data.prepared import Data
from diverse_tf.data.splits import Split
from diverse_tf.errors import DiverseError, check_number, noted
from diverse_tf.models.fitted.candidates import CandidateModels
from diverse_tf.sets.fit_checks import note_misfit
from diverse_tf.sets.guards import ReferenceMetrics
from diverse_tf.sets.rashomon_set import RashomonSet
from diverse_tf.sets.rules import AnyRule, Rule, Threshold, admitted
from diverse_tf.tasks import Measure

_MOST_MISFITS = 4


@dataclass(frozen=True)
class AdmissionOptions:
    """Says how well a model has to do on the validation rows.

    `from_models` describes the options.
    """

    alpha: float | None
    epsilon: float | None
    score: Any
    guards: Any = None

    def __post_init__(self) -> None:
        if (self.alpha is None) == (self.epsilon is None):
            raise DiverseError("Pass one of alpha (the least score) and epsilon (from the best).")
        if self.alpha is None:
            check_number("epsilon", self.epsilon, 0)
        else:
            check_number("alpha", self.alpha, -math.inf)

    def rule(self, candidates: pd.DataFrame, relative: bool) -> tuple[AnyRule, int]:
        """Return the rule for these candidates, and the position of the best.

        `epsilon` without a `score` admits losses near the lowest, and is a share of that loss if
        `relative`. Otherwise the score must reach `alpha`, or be within `epsilon` of the highest.
        """
        if self.epsilon is not None and self.score is None:
            best = int(candidates["val_loss"].argmin())
            loss = float(candidates["val_loss"].iloc[best])
            return Rule(loss, float(self.epsilon), relative), best
        best = int(candidates["val_score"].argmax())
        min_score = candidates["val_score"].iloc[best] - (self.epsilon or 0)
        return Threshold(float(min_score if self.alpha is None else self.alpha)), best


def note_misfits(candidates: CandidateModels, data: Data, names: list[Any]) -> None:
    """Check the named models on the first split, and note caveats such as a fit near chance.

    Labels that fit a model better in another class order may be refused. The checks stop once there
    are a few caveats, since more would add nothing.
    """
    split = next(iter(data.splits))
    caveats_before = len(noted())
    for name in names:
        if len(noted()) - caveats_before < _MOST_MISFITS:
            note_misfit(
                candidates.task, data, split, candidates.predict(name, split), f"Model {name!r}"
            )
            if candidates.adapted:
                candidates.adapted[name].note_caveats()


def scores_of(
    candidates: CandidateModels, split: str, rows: Split, score: Any = None
) -> pd.DataFrame:
    """Return a row per model with its loss, `score` and accuracy, prefixed by the split's name.

    `score` is a name, a function, or None for the task's default. One that is not finite is
    refused.
    """
    y: Any = rows.labels
    loss = partial(candidates.task.mean_loss, weights=rows.weights)
    measures: dict[str, Measure] = {"loss": loss, "score": candidates.task.score(score)}
    lines = []
    for name in candidates.names:
        predictions = candidates.predict(name, split)
        lines.append({key: float(measure(y, predictions)) for key, measure in measures.items()})
        if candidates.task.decides:
            lines[-1]["accuracy"] = float(
                np.mean(candidates.decide(name, split) == candidates.task.truth(y))
            )
            # Use the model's own decisions, which its predictions may not imply.
            if measures["score"] == candidates.task.accuracy:
                lines[-1]["score"] = lines[-1]["accuracy"]
        if not math.isfinite(lines[-1]["score"]):
            raise DiverseError(f"The score of model {name!r} is not finite. Is y constant?")
    return pd.DataFrame(lines).add_prefix(f"{split}_")


def guarded(
    candidates: CandidateModels,
    table: pd.DataFrame,
    rule: AnyRule,
    val: Split,
    reference: Any,
    guards: Any,
) -> tuple[pd.DataFrame, AnyRule]:
    """Return the table with the metrics that the guards read, and the rule with those guards.

    The guards are set around the model named `reference`, by the user's option `guards`. If that is
    None they are only measured, and a caveat says how many members would fail them.
    """
    reference_predictions = candidates.predict(reference, "val")
    labels = np.asarray(val.labels)
    decisions = {
        name: candidates.decide(name, "val") for name in candidates.names if candidates.task.decides
    }
    reference_metrics = ReferenceMetrics.of(
        candidates.task,
        labels,
        val.weights,
        reference_predictions,
        guards,
        decisions.get(reference),
    )
    lines = [
        reference_metrics.figures(
            candidates.predict(name, "val"), table.columns, decisions.get(name)
        )
        for name in candidates.names
    ]
    table = table.join(pd.DataFrame(lines))
    rule = rule.under(reference_metrics)
    reference_metrics.note_failing_members(table, admitted(rule, table))
    return reference_metrics.with_guard_column(table), rule


def set_of(
    candidates: CandidateModels,
    table: pd.DataFrame,
    rule: AnyRule,
    reference: Any,
    split: str,
    labels: Any,
) -> RashomonSet:
    """Return the set of the candidates that `rule` admits, measured on `split`.

    `table` has a line for each candidate, `reference` is the name of the model that the members are
    compared with, and `labels` are the split's, or None.
    """
    members = [candidates.names[row] for row in np.flatnonzero(admitted(rule, table))]
    reference_predictions = candidates.predict(reference, split)
    predictions = np.array([candidates.predict(name, split) for name in members])
    predictions = predictions.reshape(-1, *reference_predictions.shape)
    adapted = [model for name, model in candidates.adapted.items() if name in members]
    result = RashomonSet(
        table,
        rule,
        reference_predictions,
        predictions,
        labels,
        models={model.name: model.wrapped for model in adapted} if candidates.adapted else None,
        threshold=candidates.task.threshold,
        task=candidates.task,
        _adapted=adapted,
    )
    if not candidates.task.decides:
        return result
    return result.deciding(
        np.array([candidates.decide(name, split) for name in (reference, *members)])
    )
