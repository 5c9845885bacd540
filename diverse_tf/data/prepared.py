"""`Data`: the checked splits, and what else is known of their rows."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from diverse_tf.data.annotations import Annotations
from diverse_tf.data.checks.labels import note_doubtful_labels
from diverse_tf.data.checks.overlap import note_shared_rows
from diverse_tf.data.splits import Split, hold_out
from diverse_tf.data.weights import check_total
from diverse_tf.errors import Caveat, DiverseError, noted
from diverse_tf.tasks import Task


@dataclass(frozen=True, eq=False)
class Data:
    """The splits by name, what else is known of their rows, and the caveats met on the way.

    `inputs_of` makes a split's inputs of its `columns`, by the user's `preprocess`. `target` is the
    name of the labels, if they are one column that has one. Unless `knows_class_order`, that
    follows from the labels alone.
    """

    splits: dict[str, Split]
    annotations: Annotations
    caveats: tuple[Caveat, ...]
    task: Task
    by_class: np.ndarray | None = None  # the class weights
    inputs_of: Callable[[Sequence[np.ndarray]], tuple[np.ndarray, ...]] = tuple
    preprocess: Any = None
    target: str | None = None
    knows_class_order: bool = False

    @property
    def sha256(self) -> dict[str, str]:
        return {name: split.sha256 for name, split in self.splits.items()}

    @property
    def lacks_val(self) -> bool:
        return "train" in self.splits and "val" not in self.splits

    def with_val(self, seed: int, keeps_train: bool = False) -> "Data":
        """If it has to be drawn from train, `keeps_train` leaves those rows there as well."""
        if not self.lacks_val:
            return self
        train, val = hold_out(self.splits["train"], seed, keeps_train)
        return replace(
            self, splits={"train": train, "val": val, "test": self.splits["test"]}
        ).checked()

    def checked(self) -> "Data":
        for name, split in self.splits.items():
            check_total(split, name)
        self.annotations.check_rows(len(self.splits.get("val", ())), len(self.splits["test"]))
        note_doubtful_labels(self.splits, self.task, self.annotations.classes)
        return replace(self, caveats=noted())

    def weights_sha256(self) -> str | None:
        """Of the weights that judge and measure. Class weights give the same on any rows."""
        digest, judged = hashlib.sha256(), (s for k, s in self.splits.items() if k != "train")
        weighted: list[Any] = [(s.labels, s.weights) for s in judged if s.weights is not None]
        for labels, weights in weighted:
            digest.update(np.unique(np.column_stack([labels, weights]), axis=0).tobytes())
        return digest.hexdigest() if weighted else None

    def check_one_for_each_row(self, given: str, count: int, what: str) -> None:
        """`given` is a split as the user made it."""
        rows = sum(len(s) for k, s in self.splits.items() if (s.origin or (k,))[0] == given)
        if count != rows:
            raise DiverseError(f"{what} has {count:,} values for the {rows:,} rows of {given}.")

    def by_split(self, given: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Values for the rows as the user split them, for the rows as they are split here."""
        origins = {k: split.origin or (k, slice(None)) for k, split in self.splits.items()}
        return {k: given[name][rows] for k, (name, rows) in origins.items() if name in given}

    def note_doubts(self) -> None:
        """Those that matter once multiplicity is measured on the test rows and their groups."""
        note_shared_rows(self.splits)
        self.annotations.note_doubts()
