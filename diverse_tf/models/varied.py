"""`VariedMembers` are the members that a search or a forecast finds: variants of one model."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.data.annotations import Annotations
from diverse_tf.data.files.atomic import writing
from diverse_tf.data.files.spill import stacked
from diverse_tf.data.row_views import divided
from diverse_tf.data.splits import Split
from diverse_tf.errors import UnsavableError, warn
from diverse_tf.models.knobs import Knobs
from diverse_tf.models.members import Advance, Members, OnRows, RowLosses, not_searched
from diverse_tf.models.model import REFERENCE, Model
from diverse_tf.models.variants import Variants

_PART_FLOATS = 2**25
_PART_ROWS = 2**14
_KERNEL_ROWS = (2048, 8192)


@dataclass(frozen=True, eq=False)
class VariedMembers(Members):
    """Runs the members as `variants` of the user's `model`.

    `given` is each member's modulation, or else its z if they `are_latent`.
    """

    model: Model
    variants: Variants
    given: np.ndarray
    compiler: str
    are_latent: bool = False
    _planned: dict[Any, tuple[int, Variants]] = field(default_factory=dict, init=False)

    def arrays(self) -> dict[str, np.ndarray]:
        """Return the variants' arrays, without any z, which the candidate table has already."""
        stored = self.variants.stored(self.given)
        return {
            name: array
            for name, array in stored.items()
            if name != "modulations" or not self.are_latent
        }

    def save(self, folder: Path) -> None:
        if (reference := self.model.storable()) is not None:
            try:
                with writing(folder / f"{REFERENCE}{self.model.suffix_of(reference)}") as path:
                    self.model.store(reference, path)
            except UnsavableError as error:
                warn(f"{error} To score or export later, use dv.load(folder, model=model).")
        self.variants.save(folder, self.given)

    def reader(self, annotations: Annotations) -> Model:
        return replace(self.model, feeds=annotations.feeds)

    def predict(self, x: Any, divide_by: float | None = None) -> Iterator[np.ndarray]:
        variants = self.variants
        inputs = self.model.inputs_of(x, "The new data")
        modulations = np.array([variants.identity, *map(self._modulation, range(len(self.given)))])
        batch_size = int(
            np.clip(_PART_FLOATS // (len(modulations) * variants.task.width), 1, _PART_ROWS)
        )
        # Batches of nearly equal size, so that none is mostly padding.
        batch_size = math.ceil(len(inputs[0]) / math.ceil(len(inputs[0]) / batch_size))
        for start in range(0, len(inputs[0]), batch_size):
            batch = [array[start : start + batch_size] for array in inputs]
            if divide_by is not None:
                batch = [divided(batch[0], divide_by)]
            shapes = tuple(array.shape[1:] for array in batch)
            # A plan is for a number of rows. It serves fewer too, but more only slowly.
            if shapes not in self._planned or self._planned[shapes][0] < len(batch[0]):
                planned = variants.planned([batch], len(modulations), self.compiler)
                self._planned[shapes] = len(batch[0]), planned
            yield self._planned[shapes][1].predict(batch, modulations)

    def on_inputs(self, inputs: Sequence[np.ndarray], members: Sequence[int]) -> np.ndarray:
        """Return these members' predictions, where member -1 is the model itself.

        Any number of rows takes one of two compiled kernels.
        """
        small, large = _KERNEL_ROWS
        size = large if len(inputs[0]) > 2 * large else small
        shapes = (size, *(array.shape[1:] for array in inputs))
        if shapes not in self._planned:
            rows = np.zeros(max(min(size, _PART_FLOATS // inputs[0][:1].size // 32), 1), int)
            planned = self.variants.planned([[x[rows] for x in inputs]], 1, "graph")
            self._planned[shapes] = 0, planned
        modulations = [
            self.variants.identity if member < 0 else self._modulation(member) for member in members
        ]
        return self._planned[shapes][1].predict(inputs, np.array(modulations))

    def own_decisions(self, x: Any, divide_by: float | None) -> list[np.ndarray | None]:
        if not self.variants.may_have_own_rules:
            return []
        inputs = self.model.inputs_of(x, "The new data")
        if divide_by is not None:
            inputs = (divided(inputs[0], divide_by),)
        return self.variants.own_decisions(inputs, np.array([self.variants.identity, *self.given]))

    def export(self, member: int) -> Any:
        return self.variants.export(self._modulation(member))

    def on_validation(self, val: Split | None) -> OnRows:
        assert val is not None, "a search always keeps its validation rows"
        count = len(self.given)
        planned = self.variants.planned([val.inputs], count, self.compiler)
        rows = planned.load_split(val, "val")
        parts = planned.probabilities(rows, map(self._modulation, range(count)))
        shape = count, *rows.reference.shape
        own_decisions = planned.rules_on(rows, self.given)
        return OnRows(
            rows.reference, stacked((part for _, part in parts), shape, None), own_decisions
        )

    def sensitivity(self, val: Split | None, chosen: np.ndarray, advance: Advance) -> pd.DataFrame:
        knobs = self.knobs("Sensitivity")
        assert val is not None, "a search always keeps its validation rows"
        passes = len(chosen) * (len(knobs.parts) // len(knobs.identity) + 1)
        knobs = knobs.planned([val.inputs], passes, self.compiler)
        members = map(self._modulation, chosen)
        return knobs.sensitivity(knobs.load_split(val, "val"), members, len(chosen), advance)

    def knobs(self, needed_for: str) -> Knobs:
        """Return the variants as `Knobs`, or else refuse the feature `needed_for`."""
        return self.variants if isinstance(self.variants, Knobs) else not_searched(needed_for)

    def losses_on(self, like: Split, passes: int) -> RowLosses:
        """Return a function for row losses, set up for about `passes` passes over such rows."""
        planned = self.variants.planned([like.inputs], passes, self.compiler)
        modulation = cache(self._modulation)
        return lambda rows, chosen: planned.row_losses(rows, np.array([*map(modulation, chosen)]))

    def _modulation(self, member: int) -> np.ndarray:
        if not self.are_latent:
            return self.given[member]
        z = self.given[member]
        return self.knobs("A z").modulations(z[None])[0]
