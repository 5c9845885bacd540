"""What a search is given, and what it has to do."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from diverse_tf.models.knobs import Knobs
from diverse_tf.models.rows import Columns, Rows
from diverse_tf.search.judge import Judge
from diverse_tf.sets.rules import Rule


@dataclass(frozen=True)
class SearchData:
    """The training rows, the judge of the validation rows, and the candidates of the search's
    interrupted run, if any."""

    train: Rows
    judge: Judge
    done: Mapping[str, np.ndarray]

    def stored(self, generation: int) -> Columns:
        """Its columns in the interrupted run; empty if the run did not get that far."""
        if not self.done or generation > self.done["generation"][-1]:
            return {}
        chosen = self.done["generation"] == generation
        return {name: column[chosen] for name, column in self.done.items()}


@dataclass(frozen=True, kw_only=True)
class Search(ABC):
    """Its fields are its settings: plain JSON values, which `audit` takes and a run records."""

    candidates: int = 162  # the paper's least budget
    seed: int = 0

    # Whether each candidate passes over the training rows, which are then worth caching.
    scores_on_train: ClassVar[bool] = False

    if_guards_fail: ClassVar[str] = (
        "The set is empty: every candidate within epsilon fails a guard, which the candidate table "
        "names. That does not show that the decisions are stable. Loosen them with --guards "
        "(guards=)."
    )

    @abstractmethod
    def run(self, knobs: Any, data: SearchData, rule: Rule) -> Iterator[Columns]:
        """One generation after another, from the first, until `candidates` are made.

        Each has a "modulation" or a "z" for each of its candidates. Validation scores are added
        to one that has none. The same settings must give the same candidates.
        """

    def checked(self) -> Self:
        """The settings as they are recorded. Bad ones are refused here, before any work."""
        return self

    def choose(self, knobs: Knobs, data: SearchData, rule: Rule) -> dict[str, Any]:
        """Settings that are found from the rows. A resumed run gets the same again."""
        return {}

    def facts(self) -> dict[str, Any]:
        """What the summary says of this search."""
        return {}

    def advice(self, closest: float, rule: Rule) -> str:
        """For an empty set. `closest` is the least rise of the loss among the candidates."""
        return "The set is empty: every candidate exceeded epsilon. Raise it."


def latent_columns(latent_dim: int) -> list[str]:
    """Of the candidate table."""
    return [f"z_{index}" for index in range(latent_dim)]
