"""The members that a search or a forecast finds: variants of one model."""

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
_ANY_ROWS = (2048, 8192)


@dataclass(frozen=True, eq=False)
class VariedMembers(Members):
    """`given` is each member's modulation, or else its z if they `are_latent`."""

    model: Model
    variants: Variants
    given: np.ndarray
    compiler: str
    are_latent: bool = False
    _planned: dict[Any, tuple[int, Variants]] = field(default_factory=dict, init=False)

    def arrays(self) -> dict[str, np.ndarray]:
        """The candidate table has each z."""
        stored = self.variants.stored(self.given)
        return {k: own for k, own in stored.items() if k != "modulations" or not self.are_latent}

    def save(self, folder: Path) -> None:
        if (plain := self.model.storable()) is not None:
            try:
                with writing(folder / f"{REFERENCE}{self.model.suffix_of(plain)}") as path:
                    self.model.store(plain, path)
            except UnsavableError as error:
                warn(f"{error} To score or export later, use dv.load(folder, model=model).")
        self.variants.save(folder, self.given)

    def reader(self, annotations: Annotations) -> Model:
        return replace(self.model, feeds=annotations.feeds)

    def predict(self, x: Any, divide_by: float | None = None) -> Iterator[np.ndarray]:
        variants, inputs = self.variants, self.model.inputs_of(x, "The new data")
        modulations = np.array([variants.identity, *map(self._modulation, range(len(self.given)))])
        most = int(np.clip(_PART_FLOATS // (len(modulations) * variants.task.width), 1, _PART_ROWS))
        most = math.ceil(len(inputs[0]) / math.ceil(len(inputs[0]) / most))  # so none is padding
        for start in range(0, len(inputs[0]), most):
            some = [array[start : start + most] for array in inputs]
            some = some if divide_by is None else [divided(some[0], divide_by)]
            shapes = tuple(array.shape[1:] for array in some)
            # A plan is for a number of rows. It serves fewer too, but more only slowly.
            if shapes not in self._planned or self._planned[shapes][0] < len(some[0]):
                planned = variants.planned([some], len(modulations), self.compiler)
                self._planned[shapes] = len(some[0]), planned
            yield self._planned[shapes][1].predict(some, modulations)

    def on_inputs(self, inputs: Sequence[np.ndarray], members: Sequence[int]) -> np.ndarray:
        """The model itself is member -1. Any number of rows takes one of two compiled kernels."""
        size = _ANY_ROWS[len(inputs[0]) > 2 * _ANY_ROWS[1]]
        if (shapes := (size, *(array.shape[1:] for array in inputs))) not in self._planned:
            rows = np.zeros(max(min(size, _PART_FLOATS // inputs[0][:1].size // 32), 1), int)
            self._planned[shapes] = (
                0,
                self.variants.planned([[x[rows] for x in inputs]], 1, "graph"),
            )
        modulations = [self.variants.identity if k < 0 else self._modulation(k) for k in members]
        return self._planned[shapes][1].predict(inputs, np.array(modulations))

    def own_decisions(self, x: Any, divide_by: float | None) -> list[np.ndarray | None]:
        if not self.variants.may_have_own_rules:
            return []
        inputs = self.model.inputs_of(x, "The new data")
        inputs = inputs if divide_by is None else (divided(inputs[0], divide_by),)
        return self.variants.own_decisions(inputs, np.array([self.variants.identity, *self.given]))

    def export(self, member: int) -> Any:
        return self.variants.export(self._modulation(member))

    def on_validation(self, val: Split | None) -> OnRows:
        assert val is not None, "a search always keeps its validation rows"
        planned = self.variants.planned([val.inputs], count := len(self.given), self.compiler)
        rows = planned.load_split(val, "val")
        parts = planned.probabilities(rows, map(self._modulation, range(count)))
        shape = count, *rows.reference.shape
        ruled = planned.rules_on(rows, self.given)
        return OnRows(rows.reference, stacked((part for _, part in parts), shape, None), ruled)

    def sensitivity(self, val: Split | None, chosen: np.ndarray, advance: Advance) -> pd.DataFrame:
        knobs = self.knobs("Sensitivity")
        assert val is not None, "a search always keeps its validation rows"
        passes = len(chosen) * (len(knobs.parts) // len(knobs.identity) + 1)
        knobs, members = (
            knobs.planned([val.inputs], passes, self.compiler),
            map(self._modulation, chosen),
        )
        return knobs.sensitivity(knobs.load_split(val, "val"), members, len(chosen), advance)

    def knobs(self, needed_for: str) -> Knobs:
        return self.variants if isinstance(self.variants, Knobs) else not_searched(needed_for)

    def losses_on(self, like: Split, passes: int) -> RowLosses:
        """For about `passes` passes over rows like these."""
        planned = self.variants.planned([like.inputs], passes, self.compiler)
        modulation = cache(self._modulation)
        return lambda rows, chosen: planned.row_losses(rows, np.array([*map(modulation, chosen)]))

    def _modulation(self, member: int) -> np.ndarray:
        given = self.given[member]
        return self.knobs("A z").modulations(given[None])[0] if self.are_latent else given
