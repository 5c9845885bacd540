"""One pass of a module, as it is watched: which operation and which layer made each tensor.

It only tells where things are. Nothing is replayed from it, so any `forward` will do.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

ROWS = 3

_OPERATIONS_PER_ACTIVATION = 20
# These hand a tensor's values to Python, which may then branch on them.
_LOOKING = {
    "item",
    "bool",
    "int",
    "float",
    "index",
    "tolist",
    "numpy",
    "array",
    "equal",
    "allclose",
}


class Op(NamedTuple):
    """A *value* is the number of a tensor as it was at one time. `weights` are named as in the
    module, and `matrices` counts the numbers in those that mix channels."""

    name: str
    reads: list[int]
    writes: list[int]
    weights: list[str]
    matrices: int
    operations: float
    is_in_place: bool
    has_gradient: bool


class Call(NamedTuple):
    """Of a layer. It ran the `ops` and gave the `values` that are the tensors of its `output`."""

    path: str
    ops: range
    reads: list[int]
    values: list[int]
    output: Any


@dataclass(eq=False)
class Trace:
    """The first of its `tensors` are the inputs, and the last of its `calls` is the module's."""

    tensors: list[torch.Tensor] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    _latest: dict[int, int] = field(default_factory=dict)

    def add(self, tensor: torch.Tensor) -> int:
        self._latest[id(tensor)] = len(self.tensors)
        self.tensors.append(tensor)
        return len(self.tensors) - 1

    def values(self, nest: Any) -> list[int]:
        return [self._latest[id(x)] for x in tensors_in(nest) if id(x) in self._latest]

    @cached_property
    def maker(self) -> dict[int, int]:
        """By value, the place of its operation."""
        return {value: place for place, op in enumerate(self.ops) for value in op.writes}

    @cached_property
    def times_called(self) -> Counter[str]:
        return Counter(call.path for call in self.calls)

    def widest(self, skipped: Collection[int] = ()) -> int:
        """The most numbers that an operation makes for one row."""
        run = (op for place, op in enumerate(self.ops) if place not in skipped and op.reads)
        return max([ROWS, *(self.tensors[own].numel() for op in run for own in op.writes)]) // ROWS

    def readers(self, value: int) -> list[int]:
        return [place for place, op in enumerate(self.ops) if value in op.reads]

    def behind(self, values: Iterable[int], skipped: Collection[int] = ()) -> set[int]:
        """The places of the operations that these depend on, but not by way of the `skipped`."""
        needed, found = {*values}, set()
        for place in reversed(range(len(self.ops))):
            if place not in skipped and not needed.isdisjoint(self.ops[place].writes):
                found.add(place)
                needed.update(self.ops[place].reads)
        return found

    def ahead(self, values: Iterable[int], places: Collection[int] = ()) -> set[int]:
        """The places of those that depend on these values, or on the operations at `places`."""
        reached, found = {*values}, set()
        for place, op in enumerate(self.ops):
            if place in places or not reached.isdisjoint(op.reads):
                found.add(place)
                reached.update(op.writes)
        return found


def traced(
    module: nn.Module, run: Callable[[Sequence[torch.Tensor]], Any], inputs: Sequence[torch.Tensor]
) -> Trace:
    """`run` calls the module, which must be a copy, since it keeps the hooks."""
    trace, begun = Trace(), list[tuple[int, list[int]]]()

    def before(_: nn.Module, args: Any) -> None:
        begun.append((len(trace.ops), trace.values(args)))

    def after(path: str, _: nn.Module, args: Any, output: Any) -> None:
        first, reads = begun.pop()
        ops = range(first, len(trace.ops))
        trace.calls.append(Call(path, ops, reads, trace.values(output), output))

    for path, layer in module.named_modules():
        if not isinstance(layer, torch.jit.ScriptModule):  # which takes no hook
            layer.register_forward_pre_hook(before)
            layer.register_forward_hook(partial(after, path))
    for tensor in inputs:
        trace.add(tensor)
    names = {id(weight): name for name, weight in module.named_parameters()}
    with torch.enable_grad(), _Watching(trace, names):
        output = run(inputs)
    if not trace.calls or trace.calls[-1].path:
        trace.calls.append(Call("", range(len(trace.ops)), [], trace.values(output), output))
    return trace


def tensors_in(nest: Any) -> list[torch.Tensor]:
    return [own for own in tree_leaves(nest) if isinstance(own, torch.Tensor)]


def name_of(function: Any) -> str:
    """The same for a function, its method, its operator and their forms in place."""
    name = getattr(function, "__name__", "").strip("_")
    return "add" if name in ("iadd", "radd") else name


class _Watching(TorchFunctionMode):
    def __init__(self, trace: Trace, names: dict[int, str]) -> None:
        self.trace, self.names = trace, names

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        trace, name = self.trace, name_of(func)
        given, reads = tensors_in((args, kwargs)), trace.values((args, kwargs))
        result = func(*args, **(kwargs or {}))
        made = given[:1] if name == "setitem" else tensors_in(result)
        if not made and name not in _LOOKING:
            return result
        weights = [own for own in given if id(own) in self.names]
        matrices = sum(own.numel() for own in weights if own.ndim > 1 and made)
        operations, is_in_place = 0.0, bool(made and given) and made[0] is given[0]
        if made and made[0].ndim and (matrices or made[0]._base is None):
            channels = made[0].shape[1 if name.startswith("conv") else -1]
            each = 0 if name == "embedding" else matrices / max(channels, 1)
            operations = made[0].numel() * (each + _OPERATIONS_PER_ACTIVATION) / ROWS
        named = [self.names[id(own)] for own in weights]
        known = named, matrices, operations, is_in_place, torch.is_grad_enabled()
        trace.ops.append(Op(name, reads, [*map(trace.add, made)], *known))
        return result
