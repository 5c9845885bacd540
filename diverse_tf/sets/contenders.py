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
from diverse_tf.data.unread import Narrowed
from diverse_tf.errors import DiverseError, check_number, listing, noted
from diverse_tf.models.fitted.pool import Pool, PooledModels
from diverse_tf.sets.fit_checks import note_misfit, note_untrained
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

    def rule(self, candidates: pd.DataFrame, relative: bool) -> tuple[AnyRule, int]:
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
        only_decisions: the names of those that give no scores.
        pool, x: the models, and each split as they take it. Stored predictions have neither.
        narrowed: between such an x and a split's inputs.
    """

    names: list[Any]
    task: Task
    predict: Callable[[Any, str], np.ndarray]
    only_decisions: list[Any]
    pool: Pool | None = None
    x: Mapping[str, Any] = field(default_factory=dict)
    narrowed: Narrowed | None = None
    _decisions: dict[tuple[Any, str], np.ndarray] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.only_decisions and self.task.top_share is not None:
            raise DiverseError(
                f"top_k ranks the rows by their scores, but {listing(self.only_decisions)} gives "
                "only decisions. Pass probabilities, or leave out top_k."
            )

    def decide(self, name: Any, split: str) -> np.ndarray:
        if (name, split) not in self._decisions:
            own = self.predict(name, split)
            own = self.pool.decide(name, self.x[split], own) if self.pool else self.task.decide(own)
            self._decisions[name, split] = own.astype(np.min_scalar_type(self.task.width))
        return self._decisions[name, split]

    def check_name(self, reference: Any) -> None:
        if reference not in self.names:
            raise DiverseError(f"reference {reference!r} is not among {listing(self.names)}.")

    def note_misfit(self, data: Data, names: list[Any]) -> None:
        """Of these models, on the first split. Past a few, more caveats would add nothing."""
        split, before = next(iter(data.splits)), len(noted())
        for name in names:
            if len(noted()) - before < _MOST_MISFITS:
                note_misfit(self.task, data, split, self.predict(name, split), f"Model {name!r}")
                if self.pool:
                    note_untrained(self.pool.models[name], f"Model {name!r}")

    def scored(self, split: str, rows: Split, score: Any = None) -> pd.DataFrame:
        """A line per model: its loss, its `score`, and its accuracy, named by the split."""
        y: Any = rows.labels
        loss = partial(self.task.mean_loss, weights=rows.weights)
        measures: dict[str, Measure] = {"loss": loss, "score": self.task.score(score)}
        lines = []
        for name in self.names:
            predictions = self.predict(name, split)
            lines.append({key: float(measure(y, predictions)) for key, measure in measures.items()})
            if self.task.decides:
                lines[-1]["accuracy"] = float(
                    np.mean(self.decide(name, split) == self.task.truth(y))
                )
                if measures["score"] == self.task.accuracy:
                    lines[-1]["score"] = lines[-1]["accuracy"]
            if not math.isfinite(lines[-1]["score"]):
                raise DiverseError(f"The score of model {name!r} is not finite. Is y constant?")
        return pd.DataFrame(lines).add_prefix(f"{split}_")

    def guarded(
        self, table: pd.DataFrame, rule: AnyRule, val: Split, reference: Any, guards: Any
    ) -> tuple[pd.DataFrame, AnyRule]:
        """The table with the figures that the guards read, and the rule under those."""
        own, labels = self.predict(reference, "val"), np.asarray(val.labels)
        decided = {name: self.decide(name, "val") for name in self.names if self.task.decides}
        yardstick = Yardstick.of(
            self.task, labels, val.weights, own, guards, decided.get(reference)
        )
        lines = [
            yardstick.figures(self.predict(name, "val"), table.columns, decided.get(name))
            for name in self.names
        ]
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
        result = RashomonSet(*found, self.task.threshold, self.task)
        if not self.task.decides:
            return result
        return result._deciding(
            np.array([self.decide(own, split) for own in (reference, *members)])
        )
