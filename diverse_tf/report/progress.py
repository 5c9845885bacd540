"""Progress bars, on standard error."""

from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def progress_bar(
    label: str,
    total: int | None,
    shown: bool | None,
    items: Iterable[Any] | None = None,
    unit: str = "models",
) -> tqdm:
    """`shown=None` draws it only on a terminal."""
    hidden = None if shown is None else not shown
    return tqdm(items, desc=label, total=total, unit=f" {unit}", disable=hidden, leave=False)
