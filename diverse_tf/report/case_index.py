"""Encode the test rows as columns of codes, for the page's script."""

import string
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from jinja2.utils import htmlsafe_json_dumps

INDEX_BYTES = 6_000_000

_DIGITS = np.frombuffer(f"{string.digits}{string.ascii_letters}-_".encode(), np.uint8)


class Coded(NamedTuple):
    """A column stores each row's text as a code into `texts`, or -1 for no text.

    The texts of numbers are in numeric order, so sorting the codes sorts the numbers.
    """

    texts: list[str]
    codes: np.ndarray

    @classmethod
    def of(cls, texts: Sequence[str | None] | np.ndarray) -> Self:
        """Encode texts."""
        codes, distinct = pd.factorize(np.asarray(texts, object), sort=True)
        return cls([*distinct], codes)

    @classmethod
    def of_numbers(cls, values: Any, shown: Callable[[Any], str]) -> Self:
        """Encode numbers by the text that `shown` gives each.

        It must give the same text to any number between two that it shows alike, as rounding does.
        """
        value_codes, distinct = pd.factorize(np.asarray(values), sort=True)
        codes, texts = pd.factorize(_shown_in_order(distinct, shown))
        # A missing value has the code -1, which picks the appended -1 and so stays without a text.
        return cls([*texts], np.append(codes, -1)[value_codes])

    def at(self, rows: np.ndarray) -> "Coded":
        """Return the column for these rows, in their order."""
        return Coded(self.texts, self.codes[rows])

    def spread(self, places: np.ndarray, count: int) -> "Coded":
        """Return a column of `count` rows that has these texts at `places`, and none elsewhere."""
        codes = np.full(count, -1)
        codes[places] = self.codes
        return Coded(self.texts, codes)

    def text(self, row: int) -> str | None:
        """Return a row's text, if it has one."""
        return self.texts[self.codes[row]] if self.codes[row] >= 0 else None

    def count_texts(self, rows: int) -> int:
        """Return how many of the first `rows` have a text."""
        return int((self.codes[:rows] >= 0).sum())

    def first(self, count: int) -> list[Any]:
        """Return the texts that the first `count` rows use, and those rows' `_packed` codes.

        There the texts count from 1, and 0 is for none. Trailing rows without a text are dropped.
        """
        codes = self.codes[:count]
        codes = codes[: np.flatnonzero(codes >= 0).max(initial=-1) + 1]
        is_used = np.bincount(codes[codes >= 0], minlength=len(self.texts)) > 0
        new_codes = np.append(np.cumsum(is_used), 0)
        return [[*compress(self.texts, is_used)], *_packed(new_codes[codes])]


def _packed(numbers: np.ndarray) -> tuple[str, int]:
    """Return the numbers as one text in base 64, and how many digits each of them takes.

    That is half as long as a list in JSON, and far quicker to write.
    """
    width = 1
    while len(_DIGITS) ** width <= numbers.max(initial=0):
        width += 1
    place_values = len(_DIGITS) ** np.arange(width)[::-1]
    digits = numbers[:, None] // place_values % len(_DIGITS)
    return _DIGITS[digits].tobytes().decode(), width


def _shown_in_order(values: np.ndarray, shown: Callable[[Any], str]) -> np.ndarray:
    """Return the text of each of the sorted `values`, by bisection, since most share theirs."""
    texts = np.empty(len(values), object)
    is_known = np.zeros(len(values), bool)
    unknown = np.array([0, len(values) - 1] if len(values) else [], int)
    while len(unknown):
        texts[unknown] = [*map(shown, values[unknown].tolist())]
        is_known[unknown] = True
        known = np.flatnonzero(is_known)
        low, high = known[:-1], known[1:]
        unknown = ((low + high) // 2)[(high - low > 1) & (texts[low] != texts[high])]
    return texts[is_known][np.cumsum(is_known) - 1]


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
