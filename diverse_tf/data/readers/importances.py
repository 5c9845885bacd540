"""Read a table of importances: a row per model and a column per feature.

One more column may hold the models' names.
"""

import numpy as np
import pandas as pd

from diverse_tf.data.tables import Table, parse_numbers
from diverse_tf.errors import DiverseError, listing

NO_COLUMN = "none"

_NAME_HEADERS = ("", "model", "models", "member", "unnamed: 0")
_MISSING = r"#?n/?a|nan|null|none"
_SUMMARY_ROWS = ("total", "totals", "sum", "mean", "average")


def importances_of(table: Table, model_column: str | None, ignored: list[str]) -> pd.DataFrame:
    """Return the importances as (models, features), indexed by the models' names if given.

    `model_column` is the column of those names: None to detect it, or `NO_COLUMN` if there is none.
    The `ignored` columns are left out. A table with other text or a row of totals is refused.
    """
    left_out = {table.find(name) for name in ignored}
    table = table.only(name for name in table.cells.columns if name not in left_out)
    if repeated := [first for later, first in table.repeats.items() if later in table.cells]:
        raise DiverseError(f"{table.source}: two columns are both named {repeated[0]!r}.")
    header = pd.Series(table.cells.columns)
    decimal = table.decimal
    if (parse_numbers(header, decimal) % 1 > 0).any():  # sorted importances pass for a series
        raise DiverseError(
            f"{table.source} has no header: its first row is {listing(header)}. Name the features."
        )
    if model_column is None:
        names_column = _names_column(table, decimal)
    else:
        names_column = None if model_column == NO_COLUMN else table.find(model_column)
    features = [column for column in header if column != names_column]
    if len(features) < 2:
        raise DiverseError(
            f"{table.source} needs two feature columns or more, but its header reads "
            f"{listing(header)}. Check that each row has the same separators; if that line is a "
            "title, pass --skip-rows."
        )
    if text_columns := [name for name in features if _is_text(table.cells[name], decimal)]:
        raise DiverseError(
            f"{table.source}: {listing(text_columns)} holds text, not importances. Leave it out "
            "with --ignore."
        )
    importances = table.numbers(features).reset_index(drop=True)
    if names_column is None:
        return importances
    last = table.cells[names_column].iloc[-1]
    if last.casefold() in _SUMMARY_ROWS:
        raise DiverseError(f"{table.source}: the last row, {last!r}, is not a model. Remove it.")
    return importances.set_axis(table.cells[names_column].tolist())


def _is_text(cells: pd.Series, decimal: str) -> bool:
    """Return whether all cells that are not empty hold words, as in a column of remarks."""
    cells = cells[cells != ""]
    is_word = cells.str.contains(r"[^\W\d_]") & ~cells.str.fullmatch(_MISSING, case=False)
    return bool(len(cells) and (is_word & parse_numbers(cells, decimal).isna()).all())


def _names_column(table: Table, decimal: str) -> str | None:
    """Return the column of model names, if there is one.

    It is one with a header such as "model", or else the first column if that is all text.
    """
    if matches := [name for name in table.cells if name.casefold() in _NAME_HEADERS]:
        return matches[0]
    name = table.cells.columns[0]
    cells = table.cells[name]
    if _is_text(cells, decimal):
        return name
    numbers = parse_numbers(cells, decimal).astype(float).to_numpy()
    if len(numbers) > 2 and (np.diff(numbers) == 1).all():
        raise DiverseError(
            f"{table.source}: column {name!r} counts up, as model numbers do. Pass "
            f"--model-column {name!r}, or --model-column {NO_COLUMN} if it is a feature."
        )
    return None
