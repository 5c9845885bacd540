"""Define what a search is given, and what it has to do."""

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
    """Hold a search's inputs: the training rows, the judge of the validation rows, and the
    candidates of its interrupted run, if any.
    """

    train: Rows
    judge: Judge
    done: Mapping[str, np.ndarray]

    def stored(self, generation: int) -> Columns:
        """Return a generation's columns from the interrupted run, or {} if it never got there."""
        if not self.done or generation > self.done["generation"][-1]:
            return {}
        in_generation = self.done["generation"] == generation
        return {name: column[in_generation] for name, column in self.done.items()}


@dataclass(frozen=True, kw_only=True)
class Search(ABC):
    """Propose candidate models, one generation at a time.

    Its fields are its settings: plain JSON values, which `audit` takes and a run records.
    """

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
    def run(self, knobs: Knobs, data: SearchData, rule: Rule) -> Iterator[Columns]:
        """Yield one generation after another, from the first, until `candidates` are made.

        Each has a "modulation" or a "z" for each of its candidates. Validation scores are added
        to one that has none. The same settings must give the same candidates.
        """

    def checked(self) -> Self:
        """Return the settings as they are recorded. Refuse bad ones here, before any work."""
        return self

    def choose(self, knobs: Knobs, data: SearchData, rule: Rule) -> dict[str, Any]:
        """Return the settings that are derived from the rows. A resumed run gets the same again."""
        return {}

    def facts(self) -> dict[str, Any]:
        """Return what the summary says of this search."""
        return {}

    def advice(self, closest: float, rule: Rule) -> str:
        """Return the message for an empty set. `closest` is the candidates' least loss increase."""
        return "The set is empty: every candidate exceeded epsilon. Raise it."


def latent_columns(latent_dim: int) -> list[str]:
    """Return the names of the candidate table's columns for z."""
    return [f"z_{index}" for index in range(latent_dim)]
