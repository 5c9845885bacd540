"""Choose the fastest way to run a module's members that agrees with the simplest way.

A *member* is the module under one modulation, which is FiLM's γ and β for every channel. The
*front* is the first layers, which no site affects, so they need to run only once for all members.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from diverse_tf.errors import DiverseError
from diverse_tf.models.knobs import Cost
from diverse_tf.models.torch.front import Front
from diverse_tf.models.torch.head import Head
from diverse_tf.models.torch.network import Network
from diverse_tf.models.torch.placement import ModuleSite
from diverse_tf.models.torch.running import Hidden, Runner
from diverse_tf.models.torch.trace import Trace

_CHECKED_ROWS = 4  # not as many as were traced, so that no axis passes for the rows' by chance
_CHUNK_FLOATS = 2**22
_CHUNK_ROWS = (8, 16384)
_OPERATIONS_PER_SECOND = 4e10


@dataclass(frozen=True, eq=False)
class Plan:
    """Runs members on rows of one shape. If it `stacks`, several members share a call."""

    network: Network
    trace: Trace
    runner: Runner
    stacks: bool = False

    @cached_property
    def widest(self) -> int:
        """The most numbers that an operation after the front makes for one row."""
        return self.trace.widest(self.runner.front.ops)

    @cached_property
    def cost(self) -> Cost:
        """The arithmetic and the time that one row takes, and the most rows for one call."""
        front = sum(self.trace.ops[index].operations for index in self.runner.front.ops)
        rest = sum(op.operations for op in self.trace.ops) - front
        rows = int(np.clip(_CHUNK_FLOATS // self.widest, *_CHUNK_ROWS))
        return Cost(rest, rows, rest / _OPERATIONS_PER_SECOND, front / _OPERATIONS_PER_SECOND)

    @property
    def kept_bytes(self) -> int:
        """The size of the front's cached tensors for one row."""
        return sum(
            math.prod(stand.shape) * max(stand.dtype.itemsize, 4)
            for stand in self.runner.front.kept
        )

    def prefix(self, inputs: Sequence[np.ndarray], rows: np.ndarray) -> Hidden:
        """Return what the front gives for these rows, or the inputs if no layer is skipped."""
        if not self.runner.front.layers:
            return self.network.tensors(inputs, rows)
        batches = self.network.batches(len(rows), self.trace.widest())
        parts = [self.runner.prefix(self.network.tensors(inputs, rows[batch])) for batch in batches]
        return [torch.cat(pieces)[: len(rows)] for pieces in zip(*parts, strict=True)]

    def kept(self, inputs: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
        """Return the `prefix` of all the rows, as arrays on the host."""
        count = len(inputs[0])
        arrays: list[np.ndarray] = []
        for rows in self.network.batches(count, self.trace.widest()):
            parts = [_on_the_host(tensor) for tensor in self.prefix(inputs, rows)]
            if not arrays:
                arrays = [np.empty((count, *part.shape[1:]), part.dtype) for part in parts]
            for array, part in zip(arrays, parts, strict=True):
                array[rows] = part
        return tuple(arrays)

    def restored(self, kept: Sequence[np.ndarray], rows: np.ndarray) -> Hidden:
        """Return the `prefix` of some rows, from the arrays that `kept` gave."""
        pairs = zip(kept, self.runner.front.kept, strict=True)
        return [
            torch.from_numpy(array[rows]).to(stand.device, stand.dtype) for array, stand in pairs
        ]

    def logits(self, hidden: Hidden, modulations: torch.Tensor) -> torch.Tensor:
        """Return the logits of each member, (members, rows, width).

        `hidden` is the `prefix` of the first member's rows, then of the second's, and so on.
        """
        if self.stacks or len(modulations) == 1:
            return self.runner.logits(hidden, modulations).unflatten(0, (len(modulations), -1))
        parts = zip(
            modulations, *(tensor.chunk(len(modulations)) for tensor in hidden), strict=True
        )
        return torch.stack(
            [self.runner.logits(tensors, modulation[None]) for modulation, *tensors in parts]
        )


@torch.no_grad()
def plan_for(
    network: Network,
    head: Head,
    sites: Sequence[ModuleSite],
    inputs: Sequence[np.ndarray],
    spares: bool = True,
) -> Plan:
    """Return the fastest plan that gives the same logits as the simplest one, on a few rows.

    The two shortcuts are to run the front once for all members, which is tried only if `spares` is
    set, and to stack members in one call. Refuse a module that predicts otherwise under hooks.
    """
    trace = network.trace(inputs)
    rows = np.linspace(0, len(inputs[0]) - 1, _CHECKED_ROWS).astype(int)
    identity = np.repeat([[1], [0]], sum(site.channels for site in sites), axis=1)
    # Two random members, on which the plans are compared. The `identity` is γ = 1 and β = 0.
    noise = np.random.default_rng(0).normal(0, 0.05, (2, *identity.shape))

    def make_plan(skips_front: bool) -> Plan:
        front = Front.of(trace, len(inputs), sites, skips_front)
        runner = Runner(network.working_copy, network.signature, head, sites, front)
        return Plan(network, trace, runner)

    def logits(plan: Plan, modulations: np.ndarray) -> np.ndarray:
        tensor = torch.tensor(modulations, dtype=torch.float32, device=network.device)
        return plan.logits(plan.prefix(inputs, rows), tensor).flatten(0, 1).cpu().numpy()

    best = make_plan(False)
    without_hooks = network.logits(head, [array[rows] for array in inputs])
    is_finite = np.isfinite(without_hooks).all()
    if is_finite and not network.agree(without_hooks, logits(best, identity[None])):
        raise DiverseError(
            "With hooks on its layers, the module predicts otherwise than without. If it has a "
            "TransformerEncoder, leave the padding out of the pooling, or make that with "
            "enable_nested_tensor=False."
        )
    expected = logits(best, identity + noise)

    def agrees(plan: Plan) -> bool:
        try:
            return network.agree(expected, logits(plan, identity + noise))
        except (DiverseError, RuntimeError, LookupError, ValueError):
            return False

    if spares:
        shorter = make_plan(True)
        if shorter.runner.front.layers and agrees(shorter):
            best = shorter
    stacked = replace(best, stacks=True)
    return stacked if agrees(stacked) else best


def _on_the_host(tensor: torch.Tensor) -> np.ndarray:
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).cpu().numpy()
