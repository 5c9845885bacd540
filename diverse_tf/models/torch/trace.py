"""Record one forward pass of a module: which operation and which layer made each tensor.

A trace only tells where things are. Nothing is replayed from it, so any `forward` will do.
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
_READ_BY_PYTHON = {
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
    """Records one tensor operation.

    It `reads` and `writes` *values*: a value is the index in `Trace.tensors` of a tensor as it was
    at one time. `weights` are named as in the module, and `matrices` counts the numbers in those
    that mix channels.
    """

    name: str
    reads: list[int]
    writes: list[int]
    weights: list[str]
    matrices: int
    operations: float
    is_in_place: bool
    has_gradient: bool


class Call(NamedTuple):
    """Records one call of a layer, which ran the `ops` and gave the `values` in its `output`."""

    path: str
    ops: range
    reads: list[int]
    values: list[int]
    output: Any


@dataclass(eq=False)
class Trace:
    """Holds the tensors, operations and layer calls of one pass.

    The first of its `tensors` are the inputs, and the last of its `calls` is the module's.
    """

    tensors: list[torch.Tensor] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    _latest: dict[int, int] = field(default_factory=dict)

    def add(self, tensor: torch.Tensor) -> int:
        """Record the tensor as it is now, and return its new value."""
        self._latest[id(tensor)] = len(self.tensors)
        self.tensors.append(tensor)
        return len(self.tensors) - 1

    def values(self, nest: Any) -> list[int]:
        """Return the latest value of each recorded tensor in a nested structure."""
        return [
            self._latest[id(tensor)] for tensor in tensors_in(nest) if id(tensor) in self._latest
        ]

    @cached_property
    def maker(self) -> dict[int, int]:
        """The index of the operation that wrote each value."""
        return {value: index for index, op in enumerate(self.ops) for value in op.writes}

    @cached_property
    def times_called(self) -> Counter[str]:
        """The number of calls of each layer, by its path."""
        return Counter(call.path for call in self.calls)

    def widest(self, skipped: Collection[int] = ()) -> int:
        """Return the most numbers that an operation, other than the `skipped`, makes for a row."""
        executed = (op for index, op in enumerate(self.ops) if index not in skipped and op.reads)
        sizes = (self.tensors[value].numel() for op in executed for value in op.writes)
        return max([ROWS, *sizes]) // ROWS

    def readers(self, value: int) -> list[int]:
        """Return the indices of the operations that read this value."""
        return [index for index, op in enumerate(self.ops) if value in op.reads]

    def behind(self, values: Iterable[int], skipped: Collection[int] = ()) -> set[int]:
        """Return the indices of the operations that `values` depend on, but not via `skipped`."""
        needed = {*values}
        upstream = set()
        for index in reversed(range(len(self.ops))):
            if index not in skipped and not needed.isdisjoint(self.ops[index].writes):
                upstream.add(index)
                needed.update(self.ops[index].reads)
        return upstream

    def ahead(self, values: Iterable[int], places: Collection[int] = ()) -> set[int]:
        """Return the indices of all the operations that depend on the `values` or on `places`.

        `places` are indices of operations, and are in the result themselves.
        """
        reached = {*values}
        downstream = set()
        for index, op in enumerate(self.ops):
            if index in places or not reached.isdisjoint(op.reads):
                downstream.add(index)
                reached.update(op.writes)
        return downstream


def traced(
    module: nn.Module, run: Callable[[Sequence[torch.Tensor]], Any], inputs: Sequence[torch.Tensor]
) -> Trace:
    """Call `run(inputs)`, which calls the module, and return the trace of that pass.

    The module must be a copy, since it keeps the hooks.
    """
    trace = Trace()
    open_calls: list[tuple[int, list[int]]] = []

    def before(_: nn.Module, args: Any) -> None:
        open_calls.append((len(trace.ops), trace.values(args)))

    def after(path: str, _: nn.Module, args: Any, output: Any) -> None:
        first_op, reads = open_calls.pop()
        ops = range(first_op, len(trace.ops))
        trace.calls.append(Call(path, ops, reads, trace.values(output), output))

    for path, layer in module.named_modules():
        if not isinstance(layer, torch.jit.ScriptModule):  # which takes no hook
            layer.register_forward_pre_hook(before)
            layer.register_forward_hook(partial(after, path))
    for tensor in inputs:
        trace.add(tensor)
    weight_names = {id(weight): name for name, weight in module.named_parameters()}
    with torch.enable_grad(), _Recorder(trace, weight_names):
        output = run(inputs)
    # The last call must be the module's own, whose path is "". A scripted one had no hook to add
    # it.
    if not trace.calls or trace.calls[-1].path:
        trace.calls.append(Call("", range(len(trace.ops)), [], trace.values(output), output))
    return trace


def tensors_in(nest: Any) -> list[torch.Tensor]:
    """Return the tensors in a nested structure, in order."""
    return [leaf for leaf in tree_leaves(nest) if isinstance(leaf, torch.Tensor)]


def name_of(function: Any) -> str:
    """Return one name for a function, its method, its operator and their in-place forms."""
    name = getattr(function, "__name__", "").strip("_")
    return "add" if name in ("iadd", "radd") else name


class _Recorder(TorchFunctionMode):
    """Adds each tensor operation to a trace, with an estimate of its arithmetic per row."""

    def __init__(self, trace: Trace, weight_names: dict[int, str]) -> None:
        self.trace = trace
        self.weight_names = weight_names

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Run one operation, and record it if it makes a tensor or hands numbers to Python."""
        trace = self.trace
        name = name_of(func)
        inputs = tensors_in((args, kwargs))
        reads = trace.values((args, kwargs))
        result = func(*args, **(kwargs or {}))
        # `x[i] = y` returns nothing, but writes to x.
        outputs = inputs[:1] if name == "setitem" else tensors_in(result)
        if not outputs and name not in _READ_BY_PYTHON:
            return result
        weights = [tensor for tensor in inputs if id(tensor) in self.weight_names]
        matrices = sum(weight.numel() for weight in weights if weight.ndim > 1 and outputs)
        operations = 0.0
        is_in_place = bool(outputs and inputs) and outputs[0] is inputs[0]
        # A mere view of another tensor, which has a `_base`, costs nothing.
        if outputs and outputs[0].ndim and (matrices or outputs[0]._base is None):
            channels = outputs[0].shape[1 if name.startswith("conv") else -1]
            # Each output takes one channel's share of the weights. An embedding only looks up.
            per_output = 0 if name == "embedding" else matrices / max(channels, 1)
            operations = outputs[0].numel() * (per_output + _OPERATIONS_PER_ACTIVATION) / ROWS
        weight_names = [self.weight_names[id(weight)] for weight in weights]
        has_gradient = torch.is_grad_enabled()
        writes = [*map(trace.add, outputs)]
        trace.ops.append(
            Op(name, reads, writes, weight_names, matrices, operations, is_in_place, has_gradient)
        )
        return result
