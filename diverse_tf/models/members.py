"""`Members` is the interface to the models behind a set, as far as they can still be run."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pandas as pd

from diverse_tf.data.annotations import Annotations
from diverse_tf.data.prepare import TableReader
from diverse_tf.data.splits import Split
from diverse_tf.errors import DiverseError

# A progress callback, which is told how many more items of the work are done.
Advance = Callable[[int], Any]
# Maps labelled rows and some members' numbers to their unweighted losses, (members, rows).
RowLosses = Callable[[Split, np.ndarray], np.ndarray]


class OnRows(NamedTuple):
    """Holds the reference's predictions, the members', and any `own_decisions` of them all."""

    reference: np.ndarray
    predictions: np.ndarray
    own_decisions: Sequence[np.ndarray | None] = ()


class Members:
    """Runs, saves and exports the members of a set, which are numbered from 0.

    This base class stands for predictions without models, so it refuses whatever needs a model.
    Each source of members overrides what it can do.
    """

    def opened(self) -> "Members":
        """Return members that are ready to run. Only a loaded run has to open files for that."""
        return self

    def arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays that a run needs to rebuild the members, besides `save`'s files."""
        return {}

    def save(self, folder: Path) -> None:
        """Write the models into the run's `folder`, if they can be stored without a pickle."""

    def reader(self, annotations: Annotations) -> TableReader:
        """Return the reader that turns a table of new rows into the `x` of `predict`.

        `annotations` describe the audit's own data, such as the columns that the models read.
        """
        _no_models()

    def predict(self, x: Any, divide_by: float | None = None) -> Iterator[np.ndarray]:
        """Yield the predictions on `x` for one batch of rows after another.

        Each is (1 + members, rows, ...), with the reference first. If `divide_by` is given, divide
        the input by it first, as for the pixels of images.
        """
        _no_models()

    def own_decisions(self, x: Any, divide_by: float | None) -> list[np.ndarray | None]:
        """Return the decisions on all of `x` of the reference and then of each member.

        An entry is None for a model without a decision rule of its own, and the list is empty if
        none can have one. The arguments are those of `predict`.
        """
        return []

    def export(self, member: int) -> Any:
        """Return the member with this number as a plain model of the user's library."""
        _no_models()

    def on_validation(self, val: Split | None) -> OnRows:
        """Return the predictions of the reference and the members on the validation rows.

        `val` is the run's validation split, or None if the run does not hold its inputs.
        """
        raise DiverseError("This audit holds no validation rows.")

    def sensitivity(self, val: Split | None, chosen: np.ndarray, advance: Advance) -> pd.DataFrame:
        """Return the table of `Knobs.sensitivity` on `val`, for the members numbered `chosen`.

        Call `advance(1)` after each. Only the members of a search support this.
        """
        not_searched("Sensitivity")


def _no_models() -> NoReturn:
    raise DiverseError(
        "This audit holds predictions, but no models to run: a run stores none that would be a "
        "pickle. Pass the models to dv.compare, and use its result."
    )


def not_searched(what: str) -> NoReturn:
    """Refuse `what`, a feature that needs the result of a search."""
    raise DiverseError(
        f"{what} needs the result of a search, and this run holds only fitted models. dv.audit and "
        "dv.review search a network, boosted trees or a linear model, but no other kind."
    )
