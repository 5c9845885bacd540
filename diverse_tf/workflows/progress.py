"""Progress bars, on standard error. The floors below are given only a callback."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from tqdm import tqdm

from diverse_tf.models.members import Advance


@contextmanager
def progress_bar(
    label: str, total: int | None, shown: bool | None, unit: str = "models"
) -> Iterator[Advance]:
    """`shown=None` draws it only on a terminal."""
    hidden = None if shown is None else not shown
    with tqdm(desc=label, total=total, unit=f" {unit}", disable=hidden, leave=False) as bar:
        yield bar.update


def tell(text: str, shown: bool | None) -> None:
    """Unlike a bar, it is of use in a log or a notebook too."""
    if shown is not False:
        tqdm.write(text, sys.stderr)
