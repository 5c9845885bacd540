"""Read the cells of one sheet of a workbook."""

import re
import zipfile
from pathlib import Path
from typing import Any

import pandas as pd
import python_calamine

from diverse_tf.data.readers import reading as limits
from diverse_tf.data.readers.reading import Reading, check_cells
from diverse_tf.errors import DiverseError, brief, caveat, check_choice, listing

_ZERO_PADDED = re.compile("00+")


def sheet_cells(path: Path, reading: Reading) -> pd.DataFrame:
    """Return the cells of the chosen sheet, starting with the header."""
    if path.stat().st_size > limits.MAX_WORKBOOK_BYTES:
        limit = limits.MAX_WORKBOOK_BYTES // 2**20
        raise DiverseError(f"{path} is past the limit of {limit} MiB for a workbook. Use CSV.")
    try:
        # From an open file, calamine goes by the content and not by the name.
        with path.open("rb") as file, python_calamine.CalamineWorkbook.from_filelike(file) as book:
            name = _sheet_name(path, book, reading.sheet)
            sheet = book.get_sheet_by_name(name, load_merged_cells=False)
            check_cells(path, sheet.total_height, sheet.total_width)
            rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    except (python_calamine.CalamineError, OSError) as error:
        raise DiverseError(f"{path} cannot be read as a workbook ({brief(error)}).") from error
    error_type = python_calamine.CellError
    rows = [[cell.value if type(cell) is error_type else cell for cell in row] for row in rows]
    if _has_padded_format(path):
        _pad_as_shown(path, name, rows)
    rows = rows[reading.skip_rows :]
    if reading.skip_rows is None:
        rows = rows[_count_title_rows(rows) :]
    cells = pd.DataFrame(rows, dtype=object)
    if reading.decimal == ",":  # it is meant for the numbers that were typed as text
        cells = cells.map(_with_decimal_comma)
    return cells


def _with_decimal_comma(cell: Any) -> Any:
    return str(cell).replace(".", ",") if type(cell) is float and cell % 1 else cell


def _count_title_rows(rows: list[list[Any]]) -> int:
    """Return how many rows stand above the header. A title fills one cell.

    So does the header of one column, with or without an index. It stands right above a row of two
    cells that is no header itself: one with a number, with an index, or with a stray note.
    """
    widths = [sum(cell != "" for cell in row) for row in rows]
    first = next((index for index, width in enumerate(widths) if width > 1), 0)
    if not first or not widths[first - 1]:
        return first
    is_all_text = all(isinstance(cell, str) for cell in rows[first])
    has_an_index = rows[first - 1][0] == "" and rows[first][0] != ""
    # If most rows from here on have one cell, the table has one column and this is a note.
    is_a_stray_note = 2 * widths[first:].count(1) > len(widths) - first
    if widths[first] == 2 and (not is_all_text or has_an_index or is_a_stray_note):
        return _first_of_a_run(widths, first) if is_a_stray_note else first - 1
    return first


def _first_of_a_run(widths: list[int], end: int) -> int:
    """Return the first of the rows above `end` that no empty row separates from it."""
    return next((index + 1 for index in reversed(range(end)) if not widths[index]), 0)


def _sheet_name(path: Path, book: Any, wanted: str | None) -> str:
    """Return the `wanted` sheet, or the first visible one, with a caveat if there are several."""
    if wanted:
        return check_choice("sheet", wanted, book.sheet_names)
    visible = python_calamine.SheetVisibleEnum.Visible
    names = [sheet.name for sheet in book.sheets_metadata if sheet.visible == visible]
    if len(names) > 1:
        caveat(
            "first_sheet",
            f"{path} has the sheets {listing(names)}. The first is read; see --sheet.",
        )
    return (names or book.sheet_names)[0]


def _has_padded_format(path: Path) -> bool:
    """Return whether an .xlsx file has a format such as 0000, which calamine drops."""
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        styles = zipfile.Path(archive, "xl/styles.xml")
        return styles.exists() and bool(re.search(rb'formatCode="00+"', styles.read_bytes()))


def _pad_as_shown(path: Path, name: str, rows: list[list[Any]]) -> None:
    """Replace integers in `rows` with the zero-padded text that the sheet displays."""
    import openpyxl  # far slower than calamine, so only for the workbooks that need it

    with path.open("rb") as file:
        sheet = openpyxl.load_workbook(file, read_only=True, data_only=True)[name]
        sheet.reset_dimensions()  # some programs write wrong ones
        for cell in (cell for row in sheet.iter_rows() for cell in row):
            if isinstance(cell.value, int) and _ZERO_PADDED.fullmatch(cell.number_format):
                width = len(cell.number_format)
                rows[cell.row - 1][cell.column - 1] = str(cell.value).zfill(width)
