"""Run a search: it proposes on the training rows, and is scored on the validation rows."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.models.knobs import Knobs
from diverse_tf.models.rows import Advance, Columns, Scored
from diverse_tf.search.base import Search, SearchData, latent_columns
from diverse_tf.search.checkpoint import Checkpoint, collect
from diverse_tf.search.judge import Judge
from diverse_tf.search.loaded import LoadedKnobs
from diverse_tf.sets.admission import Admission, Candidates


@dataclass(frozen=True, eq=False)
class FinishedSearch:
    """Holds a `search`, with the settings that it chose, and the `checkpoint` of all it tried."""

    search: Search
    loaded: LoadedKnobs
    checkpoint: Checkpoint

    @property
    def are_latent(self) -> bool:
        """Whether the `vectors` are z, and not modulations."""
        return "modulation" not in self.checkpoint.columns

    @property
    def vectors(self) -> np.ndarray:
        """Each candidate's modulation or z."""
        return self.checkpoint.columns["z" if self.are_latent else "modulation"]

    def candidates(self, admission: Admission, notes_guards: bool) -> Candidates:
        """Return all that was tried, with its scores and any z, for a rule to admit.

        If it `notes_guards`, a caveat says how many members would fail guards that are not applied.
        """
        columns = self.checkpoint.columns
        scalars = {name: column for name, column in columns.items() if column.ndim == 1}
        table = admission.table(scalars, notes_guards)
        z = columns.get("z", np.zeros((len(table), 0)))
        table = pd.concat([table, pd.DataFrame(z, columns=latent_columns(z.shape[1]))], axis=1)
        return Candidates(admission, table, self._evaluate)

    def _evaluate(self, split: str, chosen: np.ndarray) -> Iterator[Scored]:
        knobs = self.loaded.knobs
        columns = self.checkpoint.columns
        modulations = (_modulations(knobs, columns, [candidate])[0] for candidate in chosen)
        return self.loaded.evaluate(split, modulations)


def run_search(
    search: Search,
    loaded: LoadedKnobs,
    admission: Admission,
    advance: Advance,
    folder: Path | None = None,
    resumed: Checkpoint | None = None,
) -> FinishedSearch:
    """Run the search, or go on from where it was `resumed`, and return all that it tried.

    Progress is saved in `folder`, and `advance` is told the size of each finished generation.
    `admission` has the rule that candidates are measured against.
    """
    began = time.perf_counter()
    knobs = loaded.knobs
    rule = admission.rule
    judge = Judge(knobs, loaded.rows["val"], rule, admission.reference_metrics)
    start = resumed or Checkpoint(knobs.evaluator.compiler)
    data = SearchData(loaded.guide, judge, start.columns)
    # Settings that are derived from the rows, such as sigma0, stay as they were on resuming.
    choices = start.choices if start.columns else search.choose(knobs, data, rule)
    seconds = start.seconds + loaded.seconds + time.perf_counter() - began
    start = replace(start, compiler=knobs.evaluator.compiler, choices=choices, seconds=seconds)
    settings = {field.name for field in fields(search)} & choices.keys()
    search = replace(search, **{name: choices[name] for name in settings})

    def generations() -> Iterator[Columns]:
        """Yield the generations, numbered, with any validation scores that they lack added."""
        for number, columns in enumerate(search.run(knobs, data, rule)):
            if not judge.names <= columns.keys():
                judged = judge.columns(_modulations(knobs, columns, slice(None)))
                columns = columns | {name: judged[name] for name in judged if name not in columns}
            count = len(columns["val_loss"])
            yield {"generation": np.full(count, number), **columns}
            advance(count)

    return FinishedSearch(search, loaded, collect(generations(), start, folder))


def _modulations(knobs: Knobs, columns: Columns, candidates: Any) -> np.ndarray:
    if "modulation" in columns:
        return columns["modulation"][candidates]
    return knobs.latent_space.modulations(columns["z"][candidates])
