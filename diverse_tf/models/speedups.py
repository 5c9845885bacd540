"""Some `Knobs` run faster once they have seen the rows. Each such ability is a protocol here.

A search calls the two functions, which return any other knobs as they are.
"""

from collections.abc import Sequence
from typing import Protocol, Self, TypeVar, runtime_checkable

import numpy as np

from diverse_tf.data.splits import Split
from diverse_tf.models.knobs import Knobs

AnyKnobs = TypeVar("AnyKnobs", bound=Knobs)


@runtime_checkable
class CachesFront(Protocol):
    """These knobs can run a costly front that no modulation affects just once for each row."""

    def shortened(self, splits: Sequence[Split]) -> tuple[Self, Sequence[Split]]:
        """Return knobs without that front, and splits that hold its outputs as their inputs."""


@runtime_checkable
class Compiles(Protocol):
    """These knobs choose a chunk size and a compiler for the work ahead."""

    def planned(
        self, inputs: Sequence[Sequence[np.ndarray]], passes: int, compiler: str, precision: str
    ) -> Self:
        """Return knobs whose evaluator is `Evaluator.planned` with the first three arguments.

        Their `logits` and `logit_gradients` only guide a search, and may compute in `precision`.
        """


def shortened(knobs: AnyKnobs, splits: Sequence[Split]) -> tuple[AnyKnobs, Sequence[Split]]:
    """Return the knobs and the splits past a cached front, if the knobs can cache one."""
    if isinstance(knobs, CachesFront):
        return knobs.shortened(splits)
    return knobs, splits


def planned(
    knobs: AnyKnobs,
    inputs: Sequence[Sequence[np.ndarray]],
    passes: int,
    compiler: str,
    precision: str = "float32",
) -> AnyKnobs:
    """Return the knobs, set up for about `passes` passes over these splits if they compile."""
    if isinstance(knobs, Compiles):
        return knobs.planned(inputs, passes, compiler, precision)
    return knobs
