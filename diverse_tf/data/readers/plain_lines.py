"""The quick way through a CSV file: lines with nothing unusual in them, with numbers as numbers."""

import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.data.tables import EXACT_UP_TO, parse_numbers

# By position, `float` or `str` for each column that has a name. The reader fills it in once it has
# seen the first rows; while it is empty, all cells are text.
Typing = dict[int, type]


@dataclass(frozen=True)
class PlainLines:
    dialect: Mapping[str, Any]
    decimal: str
    header: Sequence[str]
    typing: Typing

    def parsed(self, lines: Sequence[str]) -> pd.DataFrame | None:
        """The named columns. None unless each line is one whole row, with a finite number wherever
        one belongs: the careful way then reads these lines, or names the one at fault."""
        numeric, width = [at for at, kind in self.typing.items() if kind is float], len(self.header)
        if not numeric or not self._are_whole_rows(text := "".join(lines), len(lines)):
            return None
        try:
            cells = pd.read_csv(
                io.BytesIO(text.encode()),
                header=None,
                dtype=dict.fromkeys(range(width), str) | self.typing,
                decimal=self.decimal,
                na_filter=False,
                low_memory=False,
                **self.dialect,
            )
        except ValueError:
            return None
        if cells.shape != (len(lines), width):
            return None
        numbers, names = cells[numeric].to_numpy(), pd.Series(self.header, dtype=str)[numeric]
        may_be_header = (numbers == parse_numbers(names, self.decimal).to_numpy()).all(axis=1)
        has_strays = cells.drop(columns=[*self.typing]).ne("").to_numpy().any()
        is_plain = (
            (np.abs(numbers) < EXACT_UP_TO).all() and not may_be_header.any() and not has_strays
        )
        return cells[[*self.typing]] if is_plain else None

    def _are_whole_rows(self, text: str, lines: int) -> bool:
        """pandas would pass over a stray quote or a short row. It does refuse a long one, so the
        right count of delimiters in all means the right count in each."""
        delimiter = self.dialect["delimiter"]
        inside = rf"[^{re.escape(delimiter)}\r\n]"
        bare = re.sub(rf'"(?<!{inside}")[^"\r\n]*"(?!{inside})', "", text)
        is_odd = '"' in bare or "\0" in text or "\ufeff" in text
        return not is_odd and bare.count(delimiter) == lines * (len(self.header) - 1)
