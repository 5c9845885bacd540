"""Models that were fitted elsewhere, or their predictions, on the way to a `RashomonSet`."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.data.prepare import Data
from diverse_tf.data.splits import Split
from diverse_tf.errors import DiverseError, check_number, listing, noted
from diverse_tf.sets.fit_checks import note_misfit
from diverse_tf.sets.fitted import Pool, PooledModels
from diverse_tf.sets.guards import Yardstick, checked_guards
from diverse_tf.sets.rashomon_set import RashomonSet
from diverse_tf.sets.rules import AnyRule, Rule, Threshold, admitted
from diverse_tf.tasks import Measure, Task

_MOST_MISFITS = 4


@dataclass(frozen=True)
class Bar:
    """How well a model has to do on the validation rows. `from_models` describes the options."""

    alpha: float | None
    epsilon: float | None
    score: Any
    guards: Any = None

    def __post_init__(self) -> None:
        checked_guards(self.guards)
        if (self.alpha is None) == (self.epsilon is None):
            raise DiverseError("Pass one of alpha (the least score) and epsilon (from the best).")
        if self.alpha is None:
            check_number("epsilon", self.epsilon, 0)
        else:
            check_number("alpha", self.alpha, -math.inf)

    def rule(self, candidates: pd.DataFrame, relative: bool = False) -> tuple[AnyRule, int]:
        """The rule for these candidates, and the position of the best."""
        if self.epsilon is not None and self.score is None:
            best = int(candidates["val_loss"].argmin())
            loss = float(candidates["val_loss"].iloc[best])
            return Rule(loss, float(self.epsilon), relative), best
        best = int(candidates["val_score"].argmax())
        least = candidates["val_score"].iloc[best] - (self.epsilon or 0)
        return Threshold(float(least if self.alpha is None else self.alpha)), best


@dataclass(frozen=True, eq=False)
class Contenders:
    """
    Attributes:
        predict: a model's predictions on a split, both by name.
        pool, x: the models, and each split as they take it. Stored predictions have neither.
    """

    names: list[Any]
    task: Task
    predict: Callable[[Any, str], np.ndarray]
    pool: Pool | None = None
    x: Mapping[str, Any] = field(default_factory=dict)

    def check_name(self, reference: Any) -> None:
        if reference not in self.names:
            raise DiverseError(f"reference {reference!r} is not among {listing(self.names)}.")

    def note_misfit(self, data: Data, names: list[Any]) -> None:
        """Of these models, on the first split. Past a few, more caveats would add nothing."""
        (split, rows), before = next(iter(data.splits.items())), len(noted())
        for name in names:
            if len(noted()) - before < _MOST_MISFITS:
                probs, classes = self.predict(name, split), data.annotations.classes
                note_misfit(self.task, split, rows, probs, classes, model=f"Model {name!r}")

    def scored(self, split: str, rows: Split, score: Any = None) -> pd.DataFrame:
        """A line per model: its loss, its `score`, and its accuracy, named by the split."""
        y: Any = rows.labels
        loss = partial(self.task.mean_loss, weights=rows.weights)
        measures: dict[str, Measure] = {"loss": loss, "score": self.task.score(score)}
        measures |= {"accuracy": self.task.accuracy} if self.task.decides else {}
        lines = []
        for name in self.names:
            predictions = self.predict(name, split)
            lines.append({key: float(measure(y, predictions)) for key, measure in measures.items()})
            if not math.isfinite(lines[-1]["score"]):
                raise DiverseError(f"The score of model {name!r} is not finite. Is y constant?")
        return pd.DataFrame(lines).add_prefix(f"{split}_")

    def guarded(
        self, table: pd.DataFrame, rule: AnyRule, val: Split, reference: Any, guards: Any
    ) -> tuple[pd.DataFrame, AnyRule]:
        """The table with the figures that the guards read, and the rule under those."""
        own, labels = self.predict(reference, "val"), np.asarray(val.labels)
        yardstick = Yardstick.of(self.task, labels, val.weights, own, guards)
        lines = [yardstick.figures(self.predict(name, "val"), table.columns) for name in self.names]
        table, rule = table.join(pd.DataFrame(lines)), rule.under(yardstick)
        return yardstick.marked(table, admitted(rule, table)), rule

    def admit(
        self, candidates: pd.DataFrame, rule: AnyRule, reference: Any, split: str, labels: Any
    ) -> RashomonSet:
        """The set, measured on `split`."""
        members = [self.names[row] for row in np.flatnonzero(admitted(rule, candidates))]
        of_reference = self.predict(reference, split)
        predictions = np.array([self.predict(name, split) for name in members])
        predictions = predictions.reshape(-1, *of_reference.shape)
        models = PooledModels.of(self.pool, members) if self.pool else None
        found = candidates, rule, of_reference, predictions, labels, models
        return RashomonSet(*found, self.task.threshold, self.task)
