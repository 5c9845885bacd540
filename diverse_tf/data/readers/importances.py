"""A table of importances: a row per model, a column per feature, and perhaps one of names."""

import numpy as np
import pandas as pd

from diverse_tf.data.tables import Table, parse_numbers
from diverse_tf.errors import DiverseError, listing

NO_COLUMN = "none"

_NAME_HEADERS = ("", "model", "models", "member", "unnamed: 0")
_MISSING = r"#?n/?a|nan|null|none"
_SUMMARY_ROWS = ("total", "totals", "sum", "mean", "average")


def importances_of(table: Table, model_column: str | None, ignored: list[str]) -> pd.DataFrame:
    """(models, features), indexed by the models' names."""
    left_out = {table.find(name) for name in ignored}
    table = table.only(name for name in table.cells.columns if name not in left_out)
    if repeated := [first for later, first in table.repeats.items() if later in table.cells]:
        raise DiverseError(f"{table.source}: two columns are both named {repeated[0]!r}.")
    header, decimal = pd.Series(table.cells.columns), table.decimal
    if (parse_numbers(header, decimal) % 1 > 0).any():  # sorted importances pass for a series
        raise DiverseError(
            f"{table.source} has no header: its first row is {listing(header)}. Name the features."
        )
    if model_column is None:
        names = _names_column(table, decimal)
    else:
        names = None if model_column == NO_COLUMN else table.find(model_column)
    features = [column for column in header if column != names]
    if len(features) < 2:
        raise DiverseError(
            f"{table.source} needs two feature columns or more, but its header reads "
            f"{listing(header)}. Check that each row has the same separators; if that line is a "
            "title, pass --skip-rows."
        )
    if words := [name for name in features if _is_text(table.cells[name], decimal)]:
        raise DiverseError(
            f"{table.source}: {listing(words)} holds text, not importances. Leave it out with "
            "--ignore."
        )
    values = table.numbers(features).reset_index(drop=True)
    if names is None:
        return values
    if (last := table.cells[names].iloc[-1]).casefold() in _SUMMARY_ROWS:
        raise DiverseError(f"{table.source}: the last row, {last!r}, is not a model. Remove it.")
    return values.set_axis(table.cells[names].tolist())


def _is_text(cells: pd.Series, decimal: str) -> bool:
    """Words throughout, or where it is not empty, as in a column of remarks."""
    cells = cells[cells != ""]
    is_word = cells.str.contains(r"[^\W\d_]") & ~cells.str.fullmatch(_MISSING, case=False)
    return bool(len(cells) and (is_word & parse_numbers(cells, decimal).isna()).all())


def _names_column(table: Table, decimal: str) -> str | None:
    """The first column, if it is all text; or any that is headed as names are."""
    if headed := [name for name in table.cells if name.casefold() in _NAME_HEADERS]:
        return headed[0]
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
