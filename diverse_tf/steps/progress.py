"""This module draws progress bars on standard error. Lower layers get only a callback."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from tqdm import tqdm

from diverse_tf.models.rows import Advance


@contextmanager
def progress_bar(
    label: str, total: int | None, shown: bool | None, unit: str = "models"
) -> Iterator[Advance]:
    """Yield a function that advances a new bar. `shown=None` draws it only on a terminal."""
    hidden = None if shown is None else not shown
    with tqdm(desc=label, total=total, unit=f" {unit}", disable=hidden, leave=False) as bar:
        yield bar.update


def tell(text: str, shown: bool | None) -> None:
    """Print a line unless `shown` is False. Unlike a bar, it helps in a log or a notebook too."""
    if shown is not False:
        tqdm.write(text, sys.stderr)
