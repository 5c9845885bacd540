"""`Members`: the models behind a set, as far as they can still be run."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pandas as pd

from diverse_tf.data.annotations import Annotations
from diverse_tf.data.prepare import TableReader
from diverse_tf.data.splits import Split
from diverse_tf.errors import DiverseError

# Is told how many more items of the work are done.
Advance = Callable[[int], Any]
# Given labelled rows and some members: their unweighted losses, (members, rows).
RowLosses = Callable[[Split, np.ndarray], np.ndarray]


class OnRows(NamedTuple):
    """The reference's predictions, the members', and any `own_decisions` of them all."""

    reference: np.ndarray
    predictions: np.ndarray
    own_decisions: Sequence[np.ndarray | None] = ()


class Members:
    """This class stands for predictions without models. Each source overrides what it can do."""

    def opened(self) -> "Members":
        """Ready to run. Only those of a loaded run have anything to do for that."""
        return self

    def arrays(self) -> dict[str, np.ndarray]:
        """What a run has to hold to make them again, besides the files of `save`."""
        return {}

    def save(self, folder: Path) -> None:
        """Write the models, if they can be stored without a pickle."""

    def reader(self, annotations: Annotations) -> TableReader:
        """What turns a table of new rows into the x of `predict`."""
        _no_models()

    def predict(self, x: Any, divide_by: float | None = None) -> Iterator[np.ndarray]:
        """The reference and then each member, on one run of rows after another."""
        _no_models()

    def own_decisions(self, x: Any, divide_by: float | None) -> list[np.ndarray | None]:
        """As `predict` has them, if any may have a rule of its own."""
        return []

    def export(self, member: int) -> Any:
        _no_models()

    def on_validation(self, val: Split | None) -> OnRows:
        raise DiverseError("This audit holds no validation rows.")

    def sensitivity(self, val: Split | None, chosen: np.ndarray, advance: Advance) -> pd.DataFrame:
        not_searched("Sensitivity")


def _no_models() -> NoReturn:
    raise DiverseError(
        "This audit holds predictions, but no models to run: a run stores none that would be a "
        "pickle. Pass the models to dv.compare, and use its result."
    )


def not_searched(what: str) -> NoReturn:
    raise DiverseError(
        f"{what} needs the result of a search, and this run holds only fitted models. dv.audit and "
        "dv.review search a network, boosted trees or a linear model, but no other kind."
    )
