"""Hold models that were fitted elsewhere, or their predictions, as `prepare` returns them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from diverse_tf.data.unread import Narrowed
from diverse_tf.errors import DiverseError, listing
from diverse_tf.models.fitted.model import FittedModel
from diverse_tf.tasks import Task


@dataclass(frozen=True, eq=False)
class CandidateModels:
    """Holds the candidates of a comparison: fitted models, or stored predictions.

    Attributes:
        predict: a model's predictions on a split, both by name.
        only_decisions: the names of those that give no scores.
        adapted, x: the adapted models by name, and each split as they take it. Stored predictions
            have neither.
        narrowed: converts between such an x and a split's inputs.
    """

    names: list[Any]
    task: Task
    predict: Callable[[Any, str], np.ndarray]
    only_decisions: list[Any]
    adapted: Mapping[Any, FittedModel] = field(default_factory=dict)
    x: Mapping[str, Any] = field(default_factory=dict)
    narrowed: Narrowed | None = None
    _decisions: dict[tuple[Any, str], np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        models: Sequence[FittedModel],
        predict: Callable[[Any, str], np.ndarray],
        x: Mapping[str, Any],
        narrowed: Narrowed,
    ) -> Self:
        """Return the candidates for these adapted models, which share their task."""
        adapted = {model.name: model for model in models}
        only_decisions = [model.name for model in models if model.form == "decisions"]
        return cls(list(adapted), models[0].task, predict, only_decisions, adapted, x, narrowed)

    def __post_init__(self) -> None:
        if self.only_decisions and self.task.top_share is not None:
            raise DiverseError(
                f"top_k ranks the rows by their scores, but {listing(self.only_decisions)} gives "
                "only decisions. Pass probabilities, or leave out top_k."
            )

    def decide(self, name: Any, split: str) -> np.ndarray:
        """Return a model's decisions on a split, which are computed once."""
        if (name, split) not in self._decisions:
            predictions = self.predict(name, split)
            if self.adapted:
                decisions = self.adapted[name].decide_on(self.x[split], predictions)
            else:
                decisions = self.task.decide(predictions)
            self._decisions[name, split] = decisions.astype(np.min_scalar_type(self.task.width))
        return self._decisions[name, split]

    def check_name(self, reference: Any) -> None:
        """Refuse a reference that is not one of the models."""
        if reference not in self.names:
            raise DiverseError(f"reference {reference!r} is not among {listing(self.names)}.")
