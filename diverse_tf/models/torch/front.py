"""The layers that no site affects, such as a frozen backbone. They run once for each row, and from
then on their outputs are handed back in place of running them."""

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
    def __init__(self) -> None:
        super().__init__(
            "On some rows the module takes another path through its first layers, so they cannot "
            "be run once for all members. --sites all (sites='all') runs them each time."
        )


class Stand(NamedTuple):
    """What stands for a tensor: that one of those that are `kept`; or else any of its form, which
    needs memory of its own only if something `is_read` from it."""

    kept: int | None
    shape: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device
    is_read: bool

    def tensor(self, hidden: Sequence[torch.Tensor], may_be_changed: bool) -> torch.Tensor:
        if self.kept is not None:
            return hidden[self.kept].clone() if may_be_changed else hidden[self.kept]
        shape = (len(hidden[0]), *self.shape)
        # It must never reach the scores. If it does after all, NaN shows that.
        blank = torch.nan if self.dtype.is_floating_point else 0
        own = torch.full(shape if self.is_read else (), blank, dtype=self.dtype, device=self.device)
        return own.expand(shape)


class Skipped(NamedTuple):
    """A layer's output: its `leaves`, with a `Stand` for each tensor, and how they nest."""

    leaves: list[Any]
    nesting: Any

    def output(self, hidden: Sequence[torch.Tensor], changed: set[int]) -> Any:
        made = [
            own.tensor(hidden, own.kept in changed) if isinstance(own, Stand) else own
            for own in self.leaves
        ]
        return tree_unflatten(made, self.nesting)


@dataclass(frozen=True, eq=False)
class Front:
    """
    Attributes:
        inputs: what stands for the module's.
        layers: by their paths, in order.
        kept: the tensors that the rest of the module needs.
        changed: those of them that the rest of the module may write to.
        ops: the places of the operations that are spared.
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
        """Unless it `spares` layers, it keeps just the inputs."""
        calls = _unaffected(trace, sites) if spares else []
        ops = {place for call in calls for place in call.ops}
        if sum(trace.ops[place].operations for place in ops) < _LEAST_SAVING * sum(
            op.operations for op in trace.ops
        ):
            calls, ops = [], set()
        rest = [op for place, op in enumerate(trace.ops) if place not in ops]
        roots = [*trace.calls[-1].values, *(v for op in rest if not op.writes for v in op.reads)]
        needed = {
            *roots,
            *(v for place in trace.behind(roots, ops) for v in trace.ops[place].reads),
        }
        branches = any(not op.writes for op in rest)
        read, kept = {value for op in rest for value in op.reads}, dict[int, int]()

        def stand(value: int) -> Stand:
            own = trace.tensors[value]
            is_kept = value in needed or not calls
            is_kept |= branches and (value < inputs or not own.is_floating_point())
            number = kept.setdefault(value, len(kept)) if is_kept else None
            return Stand(number, tuple(own.shape[1:]), own.dtype, own.device, value in read)

        def skipped(nest: Any, values: Sequence[int]) -> Skipped:
            (leaves, nesting), stands = tree_flatten(nest), map(stand, values)
            return Skipped([own if own is None else next(stands) for own in leaves], nesting)

        first = skipped(trace.tensors[:inputs], range(inputs))
        layers = {call.path: skipped(call.output, call.values) for call in calls}
        # A site makes a new tensor of its layer's first.
        hooked = {call.values[0] for call in calls if _has_a_site(call, sites)}
        changed = {number for value, number in kept.items() if value not in hooked}
        return cls(first, layers, [*map(stand, kept)], changed, ops, branches)


def reached_from(trace: Trace, sites: Sequence[ModuleSite]) -> set[int]:
    """The places of the operations that these sites affect."""
    values, places = set[int](), set[int]()
    for site in sites:
        for call in (call for call in trace.calls if call.path == site.layer):
            if site.inner is not None:
                after = range(call.ops.stop, len(trace.ops))
                places.add([k for k in after if trace.ops[k].name == "add"][site.inner])
            elif site.operand is not None:
                places.update(call.ops)
            else:
                values.add(call.values[0])
    return trace.ahead(values, places)


def _has_a_site(call: Call, sites: Sequence[ModuleSite]) -> bool:
    return any(site.layer == call.path and site.operand is None for site in sites)


def _unaffected(trace: Trace, sites: Sequence[ModuleSite]) -> list[Call]:
    """The outermost calls whose outputs follow from the rows alone, and which leave nothing else
    behind that is read later."""
    reached, found = reached_from(trace, sites), list[Call]()
    hooked = [call for call in trace.calls if any(call.path == site.layer for site in sites)]
    for call in reversed(trace.calls[:-1]):
        inside, tensors = call.ops, tensors_in(call.output)
        if not inside or (found and inside.start >= found[-1].ops.start):
            continue
        made = {value for place in inside for value in trace.ops[place].writes} - {*call.values}
        leaves = [own for own in tree_flatten(call.output)[0] if own is not None]
        if (
            trace.times_called[call.path] == 1
            and reached.isdisjoint(inside)
            and not any(own is not call and own.ops.start in inside for own in hooked)
            and len(leaves) == len(call.values)
            and all(own.shape[:1] == (ROWS,) and not own.is_nested for own in tensors)
            and all(made.isdisjoint(op.reads) for op in trace.ops[inside.stop :])
        ):
            found.append(call)
    return found[::-1]
