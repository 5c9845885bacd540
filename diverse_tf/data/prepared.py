"""Define `Data`, which holds the checked splits and what else is known of their rows."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from diverse_tf.data.annotations import Annotations
from diverse_tf.data.checks.labels import note_doubtful_labels
from diverse_tf.data.checks.overlap import copied_rows, shared_row_caveats
from diverse_tf.data.splits import Split, hold_out, parted
from diverse_tf.data.weights import check_total
from diverse_tf.errors import Caveat, DiverseError, caveat, noted
from diverse_tf.tasks import Task

COPIES = "copies of a row"  # the `clustered_by` of oversampled or duplicated rows


@dataclass(frozen=True, eq=False)
class Data:
    """Holds the splits by name, what else is known of their rows, and the caveats met on the way.

    `inputs_of` makes a split's inputs from its `columns`, by the user's `preprocess`. `target` is
    the name of the labels, if they are one column that has one. Unless `knows_class_order`, the
    order of the classes follows from the labels alone. `predictions` are those that the model made
    while the data was read, by the name of the user's split. `clustered_by` says in words which
    training rows go together, if any do.

    Attributes:
        is_cross_validated: whether val is all the training rows. Only cross-validated refits may
            then be judged on it.
        is_one_table: whether the same goes for test.
        unseen_rows: the positions of training rows that the model was not fitted to, if any are
            known. They are then val.
        why_drawn: why cross-validation cannot take the place of a val that is drawn from train.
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
    predictions: Mapping[str, np.ndarray] = field(default_factory=dict)
    clustered_by: str | None = None
    is_cross_validated: bool = False
    is_one_table: bool = False
    unseen_rows: np.ndarray | None = None
    why_drawn: str | None = None

    @property
    def sha256(self) -> dict[str, str | None]:
        """The hash of each split by name, and that of their "clusters"."""
        hashes = {name: split.sha256 for name, split in self.splits.items()}
        return hashes | {"clusters": self._clusters_sha256()}

    def _clusters_sha256(self) -> str | None:
        clusters = {
            name: split.clusters.tolist()
            for name, split in self.splits.items()
            if split.clusters is not None
        }
        return hashlib.sha256(repr(clusters).encode()).hexdigest() if clusters else None

    @property
    def lacks_val(self) -> bool:
        """Whether validation rows have yet to be drawn from train."""
        return "train" in self.splits and "val" not in self.splits

    @property
    def val_source(self) -> str | None:
        """How val came from train, if it did: "cross-validation", "unseen" or "drawn"."""
        if self.is_cross_validated:
            return "cross-validation"
        if self.unseen_rows is not None:
            return "unseen"
        return "drawn" if self.splits["val"].origin else None

    def with_val(self, seed: int, keeps_train: bool = False) -> "Data":
        """Return the data with a validation split, which comes from train if there is none.

        It is all of train, or the `unseen_rows`, or else a random draw. `keeps_train` leaves the
        rows of the last two kinds in train as well.
        """
        if not self.lacks_val:
            return self
        train = self.splits["train"]
        if self.is_cross_validated:
            val = _as_another_split(train)
        elif self.unseen_rows is not None:
            train, val = parted(train, self.unseen_rows, keeps_train)
        else:
            train, val = hold_out(train, seed, keeps_train, self.why_drawn)
        return replace(
            self, splits={"train": train, "val": val, "test": self.splits["test"]}
        ).checked()

    def as_one_table(self) -> "Data":
        """Return the data with the training rows as its validation and test rows too.

        This is for a user who has only one table, on which the model is judged by cross-validation.
        Rows that belong together get clusters, so that they can be kept in one fold: the clusters
        of train, or else those found for test, or else the copies of a row.
        """
        train = self.splits["train"]
        clustered_by = self.clustered_by
        if train.clusters is None and self.splits["test"].clusters is not None:
            train = replace(train, clusters=self.splits["test"].clusters)
            clustered_by = "the rows of a cluster"
        if train.clusters is None and (copies := copied_rows(train)) is not None:
            train = replace(train, clusters=copies)
            clustered_by = COPIES
        same_rows = _as_another_split(train)
        return replace(
            self,
            splits={"train": train, "val": same_rows, "test": same_rows},
            annotations=replace(self.annotations, val_groups=self.annotations.groups),
            clustered_by=clustered_by,
            is_cross_validated=True,
            is_one_table=True,
        )

    def checked(self) -> "Data":
        """Check the weights, ids, groups and labels, and return a copy with the caveats so far."""
        for name, split in self.splits.items():
            check_total(split, name)
        self.annotations.check_rows(len(self.splits.get("val", ())), len(self.splits["test"]))
        note_doubtful_labels(self.splits, self.task, self.annotations.classes)
        return replace(self, caveats=noted())

    def weights_sha256(self) -> str | None:
        """Return a hash of the validation and test weights for a run's record, or None without any.

        Only the distinct pairs of label and weight are hashed, so class weights give the same hash
        on any rows.
        """
        digest = hashlib.sha256()
        judged = (split for name, split in self.splits.items() if name != "train")
        weighted: list[Any] = [
            (split.labels, split.weights) for split in judged if split.weights is not None
        ]
        for labels, weights in weighted:
            digest.update(np.unique(np.column_stack([labels, weights]), axis=0).tobytes())
        return digest.hexdigest() if weighted else None

    def check_one_for_each_row(self, user_split: str, count: int, what: str) -> None:
        """Refuse `count` values unless there is one for each row of a split as the user made it.

        `what` names the values in the message.
        """
        # A val that was drawn from train has train as its `origin`, and counts among its rows.
        rows = sum(
            len(split)
            for name, split in self.splits.items()
            if (split.origin or (name,))[0] == user_split
        )
        if self.is_cross_validated:  # then val only repeats them
            rows = len(self.splits[user_split])
        if count != rows:
            raise DiverseError(
                f"{what} has {count:,} values for the {rows:,} rows of {user_split}."
            )

    def by_split(self, values: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Rearrange per-row values from the user's splits into the splits that are used here.

        The two differ where val was drawn from train: it then gets its rows of `values["train"]`. A
        split is left out if `values` has nothing for the user's split that it came from.
        """
        origins = {name: split.origin or (name, slice(None)) for name, split in self.splits.items()}
        return {
            name: values[origin][rows]
            for name, (origin, rows) in origins.items()
            if origin in values
        }

    def note_shared_rows(self) -> None:
        """Record a caveat for any two splits that share rows, unless they are meant to."""
        for entry in self._shared_row_caveats:
            caveat(*entry)

    @cached_property
    def _shared_row_caveats(self) -> list[Caveat]:
        if not self.is_cross_validated:
            return [*shared_row_caveats(self.splits)]
        if self.is_one_table:
            return []
        return [*shared_row_caveats({name: self.splits[name] for name in ("train", "test")})]

    def note_caveats(self) -> None:
        """Record the caveats that matter once multiplicity is measured on test rows and groups."""
        self.note_shared_rows()
        self.annotations.note_caveats()


def _as_another_split(train: Split) -> Split:
    """Return all the training rows, not copied, and marked as coming from train."""
    return replace(train, origin=("train", np.arange(len(train))))
