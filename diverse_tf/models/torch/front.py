"""Find the *front* of a module: the layers that no site affects, such as a frozen backbone.

They run once for each row. From then on their cached outputs are returned in place of running them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

from diverse_tf.errors import DiverseError
from diverse_tf.models.torch.placement import ModuleSite
from diverse_tf.models.torch.trace import ROWS, Call, Trace, tensors_in

_LEAST_SAVING = 0.2  # of the arithmetic


class OtherPathError(DiverseError):
    """Some rows take another path through the front than the rows that were traced."""

    def __init__(self) -> None:
        super().__init__(
            "On some rows the module takes another path through its first layers, so they cannot "
            "be run once for all members. --sites all (sites='all') runs them each time."
        )


class Stand(NamedTuple):
    """Holds the place of one tensor of the front's output.

    `kept` is its index among the cached tensors. If that is None, any tensor of its form will do,
    which needs memory of its own only if something `is_read` from it.
    """

    kept: int | None
    shape: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device
    is_read: bool

    def tensor(self, hidden: Sequence[torch.Tensor], may_be_changed: bool) -> torch.Tensor:
        """Return the cached tensor, copied if it may be changed, or else a filler of its form."""
        if self.kept is not None:
            return hidden[self.kept].clone() if may_be_changed else hidden[self.kept]
        shape = (len(hidden[0]), *self.shape)
        # It must never reach the scores. If it does after all, NaN shows that.
        fill_value = torch.nan if self.dtype.is_floating_point else 0
        filler = torch.full(
            shape if self.is_read else (), fill_value, dtype=self.dtype, device=self.device
        )
        return filler.expand(shape)


class Skipped(NamedTuple):
    """Describes a skipped layer's output: its `leaves`, with a `Stand` for each tensor, nested."""

    leaves: list[Any]
    nesting: Any

    def output(self, hidden: Sequence[torch.Tensor], changed: set[int]) -> Any:
        """Rebuild the layer's output from the cached tensors in `hidden`."""
        leaves = [
            leaf.tensor(hidden, leaf.kept in changed) if isinstance(leaf, Stand) else leaf
            for leaf in self.leaves
        ]
        return tree_unflatten(leaves, self.nesting)


@dataclass(frozen=True, eq=False)
class Front:
    """Describes which layers are skipped, and which tensors are cached in their place.

    Attributes:
        inputs: the placeholders for the module's inputs.
        layers: the skipped layers, by their paths, in order.
        kept: the tensors that the rest of the module needs.
        changed: those of them that the rest of the module may write to.
        ops: the indices of the operations that are skipped.
        branches: whether the rest looks at its numbers, and so may take another path on other rows.
    """

    inputs: Skipped
    layers: dict[str, Skipped]
    kept: list[Stand]
    changed: set[int]
    ops: set[int]
    branches: bool

    @classmethod
    def of(cls, trace: Trace, inputs: int, sites: Sequence[ModuleSite], spares: bool) -> Self:
        """Find the layers that can be skipped in a trace, and the tensors to cache in their place.

        `inputs` is the number of the module's inputs, which are the trace's first values. A *value*
        is an index into `trace.tensors`. If `spares` is false, or skipping would save too little,
        no layer is skipped and just the inputs are kept.
        """
        calls = _unaffected(trace, sites) if spares else []
        ops = {index for call in calls for index in call.ops}
        saving = sum(trace.ops[index].operations for index in ops)
        if saving < _LEAST_SAVING * sum(op.operations for op in trace.ops):
            calls, ops = [], set()
        rest = [op for index, op in enumerate(trace.ops) if index not in ops]
        # The module's output must be real, and so must what Python reads from a tensor, as by
        # `item()`. Such a read is the only operation that writes no value.
        roots = [
            *trace.calls[-1].values,
            *(value for op in rest if not op.writes for value in op.reads),
        ]
        needed = {
            *roots,
            *(value for index in trace.behind(roots, ops) for value in trace.ops[index].reads),
        }
        branches = any(not op.writes for op in rest)
        read = {value for op in rest for value in op.reads}
        kept: dict[int, int] = {}

        def stand(value: int) -> Stand:
            """Return a value's placeholder, and give it a place in the cache if it is needed."""
            tensor = trace.tensors[value]
            is_kept = value in needed or not calls
            # Another path may need more than the traced one. A filler that is no float could not
            # show that by NaN.
            is_kept |= branches and (value < inputs or not tensor.is_floating_point())
            position = kept.setdefault(value, len(kept)) if is_kept else None
            return Stand(
                position, tuple(tensor.shape[1:]), tensor.dtype, tensor.device, value in read
            )

        def skipped(nest: Any, values: Sequence[int]) -> Skipped:
            leaves, nesting = tree_flatten(nest)
            stands = map(stand, values)
            return Skipped([leaf if leaf is None else next(stands) for leaf in leaves], nesting)

        input_stands = skipped(trace.tensors[:inputs], range(inputs))
        layers = {call.path: skipped(call.output, call.values) for call in calls}
        # A site makes a new tensor from its layer's first output, so that needs no copy.
        hooked = {call.values[0] for call in calls if _has_a_site(call, sites)}
        changed = {position for value, position in kept.items() if value not in hooked}
        return cls(input_stands, layers, [*map(stand, kept)], changed, ops, branches)


def reached_from(trace: Trace, sites: Sequence[ModuleSite]) -> set[int]:
    """Return the indices of the operations that these sites affect.

    A site is on a residual sum after its layer, on the layer's input, or else on its output.
    """
    values, op_indices = set[int](), set[int]()
    for site in sites:
        for call in (call for call in trace.calls if call.path == site.layer):
            if site.inner is not None:
                # The site is on a sum, and `inner` counts the sums between the layer and that one.
                after = range(call.ops.stop, len(trace.ops))
                sums = [index for index in after if trace.ops[index].name == "add"]
                op_indices.add(sums[site.inner])
            elif site.operand is not None:
                # The site is on the layer's input, so the layer itself is affected.
                op_indices.update(call.ops)
            else:
                values.add(call.values[0])
    return trace.ahead(values, op_indices)


def _has_a_site(call: Call, sites: Sequence[ModuleSite]) -> bool:
    return any(site.layer == call.path and site.operand is None for site in sites)


def _unaffected(trace: Trace, sites: Sequence[ModuleSite]) -> list[Call]:
    """Return the outermost calls of layers that can be skipped, in the order in which they ran.

    Such a layer is called once, no site affects it or lies inside it, its output is only tensors
    with the rows first, and nothing else that it makes is read later.
    """
    reached = reached_from(trace, sites)
    unaffected: list[Call] = []
    hooked = [call for call in trace.calls if any(call.path == site.layer for site in sites)]
    # The last call is the whole module's. A layer is recorded after those inside it, so in reverse
    # the outer one comes first, and those inside one that was taken are passed over.
    for call in reversed(trace.calls[:-1]):
        inside = call.ops
        tensors = tensors_in(call.output)
        if not inside or (unaffected and inside.start >= unaffected[-1].ops.start):
            continue
        written = {value for index in inside for value in trace.ops[index].writes}
        intermediates = written - {*call.values}
        leaves = [leaf for leaf in tree_flatten(call.output)[0] if leaf is not None]
        if (
            trace.times_called[call.path] == 1
            and reached.isdisjoint(inside)
            and not any(other is not call and other.ops.start in inside for other in hooked)
            and len(leaves) == len(call.values)
            and all(tensor.shape[:1] == (ROWS,) and not tensor.is_nested for tensor in tensors)
            and all(intermediates.isdisjoint(op.reads) for op in trace.ops[inside.stop :])
        ):
            unaffected.append(call)
    return unaffected[::-1]
