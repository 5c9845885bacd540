"""`Variations` is the `ModelSet` of one model under several values of its parameters."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Self

import numpy as np
import pandas as pd

from diverse_tf.data.splits import Split
from diverse_tf.errors import DiverseError
from diverse_tf.models.evaluator import Evaluator
from diverse_tf.models.knobs import Knobs
from diverse_tf.models.model import Model
from diverse_tf.models.model_set import THE_MODEL, ModelSet, not_searched
from diverse_tf.models.rows import Advance, Predicted, RowLosses
from diverse_tf.models.sited import SitedKnobs
from diverse_tf.models.speedups import planned
from diverse_tf.models.variants import Variants

_KERNEL_ROWS = (2048, 8192)
_KERNEL_FLOATS = 2**20


@dataclass(frozen=True, eq=False)
class Variations(ModelSet):
    """Holds the members of a search, or the weights that the compiled trainer made.

    Attributes:
        vectors: each member's modulation, or else its z if they `are_latent`.
        has_fixed_kernels: whether any number of rows takes one of two compiled kernels.
    """

    model: Model
    variants: Variants
    vectors: np.ndarray
    compiler: str
    are_latent: bool = False
    has_fixed_kernels: bool = False
    # By the shapes of the rows: how many rows a plan is for, and the planned evaluator.
    _plans: dict[Any, tuple[int, Evaluator]] = field(default_factory=dict, init=False)

    @classmethod
    def restored(
        cls,
        model: Model,
        variants: Variants,
        arrays: Mapping[str, np.ndarray],
        members: pd.DataFrame,
        compiler: str,
    ) -> Self:
        """Rebuild the set from a run's `arrays`, or else from the z in the table of `members`."""
        if "modulations" in arrays:
            return cls(model, variants, arrays["modulations"], compiler)
        z = members.filter(regex=r"^z_\d+$").to_numpy(float)
        return cls(model, variants, z, compiler, are_latent=True)

    def __len__(self) -> int:
        return len(self.vectors)

    @property
    def knobs(self) -> Knobs | None:
        return self.variants if isinstance(self.variants, Knobs) else None

    def predict(self, inputs: Sequence[np.ndarray], members: Sequence[int]) -> np.ndarray:
        if self.has_fixed_kernels:
            evaluator = self._at_a_fixed_size(inputs)
        else:
            evaluator = self._planned_for(inputs, len(members))
        return evaluator.predict(inputs, np.array([*map(self._modulation, members)]))

    def export(self, member: int) -> Any:
        return self.variants.export(self._modulation(member))

    def take(self, members: Sequence[int]) -> Self:
        return replace(self, vectors=self.vectors[np.asarray(members, int)])

    def for_many_calls(self) -> Self:
        return replace(self, has_fixed_kernels=True)

    def on_validation(self, val: Split) -> Iterator[Predicted]:
        evaluator = self.variants.evaluator.planned([val.inputs], len(self), self.compiler)
        rows = evaluator.load(val, "val")
        yield Predicted(rows.reference)
        for scored in evaluator.evaluate(rows, map(self._modulation, range(len(self)))):
            yield Predicted(scored.predictions)

    def losses_on(self, like: Split, passes: int) -> RowLosses:
        evaluator = self.variants.evaluator.planned([like.inputs], passes, self.compiler)
        modulation = cache(self._modulation)
        return lambda rows, chosen: evaluator.row_losses(rows, np.array([*map(modulation, chosen)]))

    def arrays(self) -> dict[str, np.ndarray]:
        arrays = self.variants.stored(self.vectors)
        if self.are_latent:
            del arrays["modulations"]  # the table of candidates has each z
        return arrays

    def sensitivity(self, val: Split, advance: Advance) -> pd.DataFrame:
        """Return the table of `SitedKnobs.sensitivity` for these members on the validation rows.

        It says how much each FiLM site adds to the members' difference from the model. `advance` is
        told of each finished member.
        """
        knobs = self.knobs or not_searched("Sensitivity")
        if not isinstance(knobs, SitedKnobs):
            raise DiverseError("Sensitivity is by FiLM site, and only a network has those.")
        # Each member runs as it is, and once with each site off. A site has a part for γ and one
        # for β.
        passes = len(self) * (len(knobs.parts) // len(knobs.identity) + 1)
        knobs = planned(knobs, [val.inputs], passes, self.compiler)
        rows = knobs.evaluator.load(val, "val")
        members = map(self._modulation, range(len(self)))
        return knobs.sensitivity(rows, members, len(self), advance)

    def _planned_for(self, inputs: Sequence[np.ndarray], passes: int) -> Evaluator:
        """Return an evaluator whose chunk size and compiler suit `passes` passes over these rows.

        It is kept for later rows of this shape, but planned anew for more rows, which it would run
        slowly.
        """
        shapes = tuple(array.shape[1:] for array in inputs)
        count = len(inputs[0])
        if shapes not in self._plans or self._plans[shapes][0] < count:
            self._plans[shapes] = (
                count,
                self.variants.evaluator.planned([inputs], passes, self.compiler),
            )
        return self._plans[shapes][1]

    def _at_a_fixed_size(self, inputs: Sequence[np.ndarray]) -> Evaluator:
        """Return an evaluator planned for whichever of two fixed sizes suits `inputs`.

        Many calls with different numbers of rows then share two compilations.
        """
        small, large = _KERNEL_ROWS
        size = large if len(inputs[0]) > 2 * large else small
        key = (size, *(array.shape[1:] for array in inputs))
        if key not in self._plans:
            count = max(min(size, _KERNEL_FLOATS // inputs[0][:1].size), 1)
            # The first row, repeated to the size that is planned for.
            sample = [array[np.zeros(count, int)] for array in inputs]
            self._plans[key] = count, self.variants.evaluator.planned([sample], 1, "graph")
        return self._plans[key][1]

    def _modulation(self, member: int) -> np.ndarray:
        if member == THE_MODEL:
            return self.variants.identity
        if self.are_latent and self.knobs:
            return self.knobs.latent_space.modulations(self.vectors[member][None])[0]
        return self.vectors[member]
