"""Encode the test rows as columns of codes, for the page's script."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from jinja2.utils import htmlsafe_json_dumps

INDEX_BYTES = 6_000_000
_CELL_CHARACTERS = 60


class Coded(NamedTuple):
    """A column stores each row's text as a code into `texts`, or -1 for no text.

    The texts of numbers are in numeric order, so sorting the codes sorts the numbers.
    """

    texts: list[str]
    codes: np.ndarray

    @classmethod
    def of(cls, texts: Sequence[str | None], most: int = _CELL_CHARACTERS) -> Self:
        """Encode texts, and cut those that are longer than `most` characters."""
        codes, distinct = pd.factorize(np.array(texts, object), sort=True)
        return cls([text if len(text) <= most else f"{text[:most]}…" for text in distinct], codes)

    @classmethod
    def of_numbers(cls, values: Any, shown: Callable[[float], str]) -> Self:
        """Encode numbers by the text that `shown` gives each."""
        value_codes, distinct = pd.factorize(np.asarray(values), sort=True)
        # Numbers that are shown alike share one text.
        codes, texts = pd.factorize(np.array([*map(shown, distinct.tolist())], object))
        # A missing value has the code -1, which picks the appended -1 and so stays without a text.
        return cls([*texts], np.append(codes, -1)[value_codes])

    def first(self, count: int) -> list[Any]:
        """Return the texts that the first `count` rows use, and those rows' codes.

        Trailing rows without a text are dropped.
        """
        codes = self.codes[:count]
        codes = codes[: np.flatnonzero(codes >= 0).max(initial=-1) + 1]
        # Number the used texts anew. The appended -1 makes sure that "no text" is always `used[0]`,
        # so that subtracting 1 gives it the code -1 again.
        used, codes = np.unique(np.append(codes, -1), return_inverse=True)
        return [[self.texts[code] for code in used[1:]], (codes[:-1] - 1).tolist()]


@dataclass
class Index:
    """The index holds the data of the page's script.

    `columns` are keyed by the page's own words, and `about` says what the script does with them.
    """

    ids: list[str]
    columns: dict[str, Coded] = field(default_factory=dict)
    about: dict[str, Any] = field(default_factory=dict)

    def as_json(self) -> tuple[str, int]:
        """Return the index as JSON within `INDEX_BYTES`, and the number of rows that fit."""
        count = len(self.ids)
        while True:
            columns = {name: column.first(count) for name, column in self.columns.items()}
            content = {"ids": self.ids[:count], "columns": columns, **self.about}
            text = htmlsafe_json_dumps(content, separators=(",", ":"))
            if len(text) <= INDEX_BYTES or not count:
                return text, count
            # Keep the share of the rows that should fit, less 5% since rows differ in size.
            count = int(0.95 * count * INDEX_BYTES / len(text))
