"""The data of the page's script: the test rows as columns of codes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from jinja2.utils import htmlsafe_json_dumps

INDEX_BYTES = 6_000_000
_CELL_CHARACTERS = 60


class Coded(NamedTuple):
    """Each row's text is one of the `texts`, or none for a code of -1. Those of numbers are in the
    numbers' order, so that the codes sort."""

    texts: list[str]
    codes: np.ndarray

    @classmethod
    def of(cls, texts: Sequence[str | None], most: int = _CELL_CHARACTERS) -> Self:
        codes, known = pd.factorize(np.array(texts, object), sort=True)
        return cls([own if len(own) <= most else f"{own[:most]}…" for own in known], codes)

    @classmethod
    def of_numbers(cls, values: Any, shown: Callable[[float], str]) -> Self:
        places, known = pd.factorize(np.asarray(values), sort=True)
        codes, texts = pd.factorize(np.array([*map(shown, known.tolist())], object))
        return cls([*texts], np.append(codes, -1)[places])

    def first(self, count: int) -> list[Any]:
        """Only the texts of so many rows, and their codes up to the last that has one."""
        codes = self.codes[:count]
        codes = codes[: np.flatnonzero(codes >= 0).max(initial=-1) + 1]
        used, codes = np.unique(np.append(codes, -1), return_inverse=True)
        return [[self.texts[own] for own in used[1:]], (codes[:-1] - 1).tolist()]


@dataclass
class Index:
    """`columns` go by the page's own words, and `about` says what the script does with them."""

    ids: list[str]
    columns: dict[str, Coded] = field(default_factory=dict)
    about: dict[str, Any] = field(default_factory=dict)

    def as_json(self) -> tuple[str, int]:
        """With the number of rows that fit."""
        count = len(self.ids)
        while True:
            columns = {name: own.first(count) for name, own in self.columns.items()}
            content = {"ids": self.ids[:count], "columns": columns, **self.about}
            text = htmlsafe_json_dumps(content, separators=(",", ":"))
            if len(text) <= INDEX_BYTES or not count:
                return text, count
            count = int(0.95 * count * INDEX_BYTES / len(text))
