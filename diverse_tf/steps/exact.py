"""Solve the whole Rashomon set of a linear model, of which a search finds only a part."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.analysis.exact_rows import exact_figures
from diverse_tf.data.files.storage import read_arrays, table_arrays, table_from, write_arrays
from diverse_tf.data.prepared import Data
from diverse_tf.data.tables import write_table
from diverse_tf.errors import DiverseError
from diverse_tf.models.knobs import Knobs
from diverse_tf.runs.run import EXACT
from diverse_tf.search.exact import limits
from diverse_tf.search.exact.questions import ExactSet
from diverse_tf.steps.progress import progress_bar
from diverse_tf.steps.search import SEARCH
from diverse_tf.steps.step import FindingStep, Work

_FILE = "exact.npz"
_FOR_PEOPLE = "coefficients.csv"
_TABLES = ("rows", "coefficients")


class ExactStep(FindingStep[dict[str, Any]]):
    """Gives the exact ambiguity, and the range of each row's score and of each coefficient.

    Its value has the summary's "facts". An audit's also has the tables "rows" and "coefficients",
    and while it runs the "headline" figures that replace its search's. A review asks for the facts
    alone, which take far less time.
    """

    name = EXACT
    needs = (SEARCH,)
    files = (_FILE, _FOR_PEOPLE)

    def __init__(self, knobs: Knobs | None, data: Data, with_tables: bool = True) -> None:
        self.knobs = knobs
        self.data = data
        self.with_tables = with_tables

    @classmethod
    def for_an_audit(cls, knobs: Knobs, data: Data) -> "ExactStep":
        """Return the step, or refuse a model or a size that it cannot take."""
        try:
            _check(knobs, data, limits.MOST_WORK)
        except DiverseError as cause:
            raise DiverseError(
                f"The method 'exact' cannot take this model: {cause}. Use --method aimed "
                "(method='aimed'), which gives a lower bound."
            ) from cause
        return cls(knobs, data)

    @classmethod
    def for_a_review(cls, knobs: Knobs, data: Data, skipped: dict[str, str]) -> list["ExactStep"]:
        """Return the step if the model has an exact ambiguity. If that is slow, note it instead."""
        if not data.task.decides:
            return []
        try:
            _check(knobs, data, limits.MOST_WORK_UNASKED)
        except limits.TooLargeError as cause:
            skipped[EXACT] = (
                f"The most that this linear model's weights can change was not solved: {cause}."
            )
            return []
        except DiverseError:
            return []
        return [cls(knobs, data, with_tables=False)]

    def run(self, work: Work) -> dict[str, Any]:
        epsilon = work.results[SEARCH].summary["epsilon"]
        exact = ExactSet(self.knobs, self.data.splits["val"], epsilon)
        test = self.data.splits["test"]
        free_rows = 0
        tables = []
        is_shown = work.progress if self.with_tables else False
        with progress_bar("Solving", len(test), is_shown, "rows") as advance:
            for design in exact.designs(test):
                free_rows += int(exact.is_free(design).sum())
                if self.with_tables:
                    tables.append(exact.rows(design, advance))
                else:
                    tables.append(pd.DataFrame({"can_flip": exact.can_flip(design)}))
        rows = pd.concat(tables, ignore_index=True)
        facts = {
            "least_loss_increase": exact.least_rise,
            "free_rows": free_rows,
            "unsolved_rows": int(rows.isna().any(axis=1).sum()),
        }
        if not self.with_tables:
            # A row that was not solved counts, so that the figure stays an upper bound.
            return {"facts": {"ambiguity": float(np.mean(rows["can_flip"] != 0)), **facts}}
        figures = exact_figures(rows, exact.task, epsilon, test.clusters)
        headline = _headline(figures)
        return {
            "facts": {"ambiguity": headline.get("ambiguity"), "figures": [*figures], **facts},
            "headline": headline,
            "rows": rows,
            "coefficients": self._coefficients(exact),
        }

    def _coefficients(self, exact: ExactSet) -> pd.DataFrame:
        table = exact.coefficient_ranges()
        if "class" in table and (classes := self.data.annotations.classes):
            table["class"] = [classes[index] for index in table["class"]]
        return table

    def facts(self, value: dict[str, Any]) -> dict[str, Any]:
        return {EXACT: value["facts"], **value.get("headline", {})}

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


def _headline(figures: dict[str, Any]) -> dict[str, Any]:
    """Return the entries of the summary that the exact `figures` replace."""
    entries: dict[str, Any] = {"source": EXACT}
    # These say how far a search has got with the main figure, which no longer rests on it.
    entries |= {"late_share": None, "levelled_off": None, "at_smaller_epsilon": []}
    for name, (value, interval) in figures.items():
        entries |= {name: value, f"{name}_interval": interval}
    return entries


def _check(knobs: Knobs, data: Data, most_work: float) -> None:
    form, _ = limits.solvable_form(knobs)
    limits.check_size(form, len(data.splits["test"]), len(data.splits["val"]), most_work)
