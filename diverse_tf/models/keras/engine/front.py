"""A costly front that no site affects, such as a frozen backbone, is run once for each row."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
from keras import ops

from diverse_tf.data.splits import Split
from diverse_tf.errors import DiverseError, brief
from diverse_tf.film.graph.inputs import take_rows
from diverse_tf.film.graph.probe import to_tensors
from diverse_tf.film.graph.steps import Call, Step, Value, infer
from diverse_tf.film.network import FilmNetwork
from diverse_tf.models.keras.backends.chosen import backend
from diverse_tf.models.keras.engine.compilers import prove
from diverse_tf.models.keras.engine.plan import measure_row

MAX_BYTES = 2**31

# Short of these, running the front again for a few rows costs less than a call does.
_LEAST_OPERATIONS = 1e6
_LEAST_RATIO = 10
_ROWS = 32


@dataclass(frozen=True, eq=False, repr=False)
class _PastTheFront(FilmNetwork):
    """This is the part of the network `whole` that comes after its front.

    Its inputs are the tensors that leave the front, each followed by its mask if it has one.
    """

    whole: FilmNetwork
    has_mask: tuple[bool, ...]

    @cached_property
    def blocks(self) -> Any:
        return self.whole.blocks

    @cached_property
    def modulated(self) -> Any:
        return self.whole.modulated

    @cached_property
    def _halves(self) -> tuple[list[Step], list[Value], list[Step]]:
        return self.whole._halves

    def prefix(self, inputs: Sequence[Any], call: Call = infer) -> list[tuple[Any, Any]]:
        tensors = iter(inputs)
        return [(next(tensors), next(tensors) if has_mask else None) for has_mask in self.has_mask]


def past_the_front(
    network: FilmNetwork, splits: Sequence[Split]
) -> tuple[FilmNetwork, Sequence[Split]]:
    """Return the network without its front, and the splits as they leave that front.

    Where this would not pay, both come back unchanged. Modulations are the same for both networks.
    """
    cost = measure_row(network, splits[0].inputs)
    is_costly = cost.front_operations > max(_LEAST_OPERATIONS, _LEAST_RATIO * cost.operations)
    fits_in_memory = 4 * cost.hidden * sum(map(len, splits)) <= MAX_BYTES
    if not (network.sites and is_costly and fits_in_memory):
        return network, splits
    graph = network.graph
    front = backend.compiled(network.prefix, network.graph.weights, xla=False)

    def run(split: Split, start: int) -> Any:
        """Run the front on `_ROWS` rows from `start`, padded with the split's last row."""
        rows = np.minimum(np.arange(start, start + _ROWS), len(split) - 1)
        try:
            return front(to_tensors(graph, take_rows(graph, split.inputs, rows)))
        except backend.KernelError as error:
            raise DiverseError(
                f"The model fails on rows {start} to {rows[-1]} ({brief(error)})."
            ) from error

    # The front's outputs can replace the inputs only if all are numbers, with a line for each row.
    first_batch = run(splits[0], 0)
    if any(tensor is None for tensor, _ in first_batch):
        return network, splits
    arrays = _flat(first_batch)
    if not all(map(_are_rows, arrays)):
        return network, splits

    def through_front(split: Split) -> Split:
        batches = (_flat(run(split, start)) for start in range(0, len(split), _ROWS))
        joined = (np.concatenate(pieces)[: len(split)] for pieces in zip(*batches, strict=True))
        return replace(split, inputs=tuple(joined))

    inputs = [Value((None,) * array.ndim, array.dtype.name) for array in arrays]
    attributes = {field.name: getattr(network, field.name) for field in fields(FilmNetwork)}
    attributes |= {"graph": replace(graph, inputs=inputs), "whole": network}
    rest = _PastTheFront(**attributes, has_mask=tuple(mask is not None for _, mask in first_batch))
    # Refuse the shortened network unless it predicts as the whole one does.
    probs = network.task.predict(rest.reference_logits(arrays, slice(None)), ops)
    prove("graph", ops.convert_to_numpy(probs), network, splits[0].inputs)
    return rest, [*map(through_front, splits)]


def _flat(hidden: Sequence[tuple[Any, Any]]) -> list[np.ndarray]:
    return [np.asarray(ops.convert_to_numpy(x)) for pair in hidden for x in pair if x is not None]


def _are_rows(array: np.ndarray) -> bool:
    return array.shape[:1] == (_ROWS,) and array.dtype.kind in "biuf"
