"""`Explanation`: one test decision, and how arbitrary it is."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from diverse_tf.data.tables import records
from diverse_tf.errors import DiverseError, check_integer
from diverse_tf.models.members import Members
from diverse_tf.report.explanation import explanation_of, explanation_view
from diverse_tf.report.words.explanation import explanation_words
from diverse_tf.report.words.findings import wrapped
from diverse_tf.runs.run import Run
from diverse_tf.workflows.results.flips import can_flip, flip_in_run


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """It prints as sentences, and draws in a notebook. `Audit.explain` makes one."""

    _run: Run
    _data: dict[str, Any]

    def __repr__(self) -> str:
        return wrapped(explanation_words(self._run, self._data))

    def _repr_html_(self) -> str:
        return explanation_view(self._run, self._data)

    @property
    def data(self) -> dict[str, Any]:
        """The same as plain values, ready for JSON. docs/acting.md lists the keys."""
        return deepcopy(self._data)


def explained(run: Run, members: Members, given: Any, row: Any, flip: bool) -> Explanation:
    if (given is None) == (row is None):
        raise DiverseError("Name one test row, either by its id (--id) or by its number (--row).")
    if given is not None and run.annotations.ids:
        [row] = run.annotations.rows_of([given])
    elif given is not None:
        row = int(given) if isinstance(given, str) and given.strip().isdecimal() else given
    name = "row" if given is None else "This audit has no ids, so the row"
    row, cheapest = check_integer(name, row, 0, run.summary["rows"]["test"] - 1), None
    if flip and can_flip(run):
        table = flip_in_run(run, members, [row], None, None, None).table
        [cheapest] = records(table.iloc[:, 1 + len(run.annotations.ids) :])
    return Explanation(run, explanation_of(run, row) | {"flip": cheapest})
