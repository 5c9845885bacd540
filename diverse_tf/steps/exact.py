"""Solve the whole Rashomon set of a linear model, of which a search finds only a part."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.data.files.storage import read_arrays, table_arrays, table_from, write_arrays
from diverse_tf.data.prepared import Data
from diverse_tf.data.tables import write_table
from diverse_tf.errors import DiverseError
from diverse_tf.models.knobs import Knobs
from diverse_tf.runs.run import EXACT
from diverse_tf.search.exact.questions import ExactSet, solvable_form
from diverse_tf.steps.progress import progress_bar
from diverse_tf.steps.search import SEARCH
from diverse_tf.steps.step import FindingStep, Work

_FILE = "exact.npz"
_FOR_PEOPLE = "coefficients.csv"
_TABLES = ("rows", "coefficients")
# Test rows × validation rows × coefficients × rivals: a few seconds' work.
_MOST_WORK_IN_A_REVIEW = 2e10


class ExactStep(FindingStep[dict[str, Any]]):
    """Gives the exact ambiguity, and the range of each row's score and of each coefficient.

    Its value has the summary's "facts", and the tables "rows" and "coefficients". A review asks for
    the facts alone, which take far less time.
    """

    name = EXACT
    needs = (SEARCH,)
    files = (_FILE, _FOR_PEOPLE)

    def __init__(self, knobs: Knobs | None, data: Data, with_tables: bool = True) -> None:
        """Refuse a model whose set cannot be solved."""
        self.form, _ = solvable_form(knobs)
        self.knobs = knobs
        self.data = data
        self.with_tables = with_tables

    @classmethod
    def for_a_review(cls, knobs: Knobs, data: Data) -> list["ExactStep"]:
        """Return the step if the model has an exact ambiguity that is quick to find."""
        try:
            step = cls(knobs, data, with_tables=False)
        except DiverseError:
            return []
        coefficients = step.form.coefficients
        work = len(data.splits["test"]) * len(data.splits["val"]) * coefficients.size
        is_quick = work * len(coefficients) <= _MOST_WORK_IN_A_REVIEW
        return [step] if data.task.decides and is_quick else []

    def run(self, work: Work) -> dict[str, Any]:
        epsilon = work.results[SEARCH].summary["epsilon"]
        exact = ExactSet(self.knobs, self.data.splits["val"], epsilon)
        design = exact.form.design(self.data.splits["test"].inputs)
        facts: dict[str, Any] = {
            "ambiguity": None,
            "least_loss_increase": exact.least_rise,
            "free_rows": int(exact.is_free(design).sum()),
        }
        if not self.with_tables:
            verdicts = exact.can_flip(design)
            # A row that was not solved counts, so that the figure stays an upper bound.
            facts["ambiguity"] = float(np.mean(verdicts != 0))
            return {"facts": facts | {"unsolved_rows": int(np.isnan(verdicts).sum())}}
        with progress_bar("Solving", len(design), work.progress, "rows") as advance:
            rows = exact.rows(design, advance)
        facts["unsolved_rows"] = int(rows.isna().any(axis=1).sum())
        if exact.task.decides:
            facts["ambiguity"] = float(1 - np.mean(rows["flip_cost"] > epsilon))
        return {"facts": facts, "rows": rows, "coefficients": self._coefficients(exact)}

    def _coefficients(self, exact: ExactSet) -> pd.DataFrame:
        table = exact.coefficient_ranges()
        if "class" in table and (classes := self.data.annotations.classes):
            table["class"] = [classes[index] for index in table["class"]]
        return table

    def facts(self, value: dict[str, Any]) -> dict[str, Any]:
        return {EXACT: value["facts"]}

    @classmethod
    def save(cls, value: dict[str, Any], folder: Path) -> None:
        if "rows" in value:
            rows, coefficients = (table_arrays(value[name], f"{name}.") for name in _TABLES)
            write_arrays(folder / _FILE, rows | coefficients)
            write_table(folder / _FOR_PEOPLE, value["coefficients"])

    @classmethod
    def load(cls, folder: Path, summary: Mapping[str, Any]) -> dict[str, Any] | None:
        if not summary.get(EXACT):
            return None
        value = {"facts": summary[EXACT]}
        if summary["method"] == EXACT:
            arrays = read_arrays(folder / _FILE)
            value |= {name: table_from(arrays, f"{name}.") for name in _TABLES}
        return value
