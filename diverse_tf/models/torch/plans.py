"""The fastest way to run a module's members that gives what the plainest way gives."""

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

_PROVED_ROWS = 4  # not as many as were traced, so that no axis passes for the rows' by chance
_CHUNK_FLOATS, _CHUNK_ROWS = 2**22, (8, 16384)
_OPERATIONS_A_SECOND = 4e10


@dataclass(frozen=True, eq=False)
class Plan:
    """For rows of one shape. If it `stacks`, several members share a call."""

    network: Network
    trace: Trace
    runner: Runner
    stacks: bool = False

    @cached_property
    def widest(self) -> int:
        return self.trace.widest(self.runner.front.ops)

    @cached_property
    def cost(self) -> Cost:
        front = sum(self.trace.ops[place].operations for place in self.runner.front.ops)
        rest = sum(op.operations for op in self.trace.ops) - front
        rows = int(np.clip(_CHUNK_FLOATS // self.widest, *_CHUNK_ROWS))
        return Cost(rest, rows, rest / _OPERATIONS_A_SECOND, front / _OPERATIONS_A_SECOND)

    @property
    def kept_bytes(self) -> int:
        """For one row."""
        return sum(
            math.prod(own.shape) * max(own.dtype.itemsize, 4) for own in self.runner.front.kept
        )

    def prefix(self, inputs: Sequence[np.ndarray], rows: np.ndarray) -> Hidden:
        if not self.runner.front.layers:
            return self.network.tensors(inputs, rows)
        batches = self.network.batches(len(rows), self.trace.widest())
        parts = [self.runner.prefix(self.network.tensors(inputs, rows[own])) for own in batches]
        return [torch.cat(own)[: len(rows)] for own in zip(*parts, strict=True)]

    def kept(self, inputs: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
        """The `prefix` of all these rows, on the host."""
        count, found = len(inputs[0]), list[np.ndarray]()
        for rows in self.network.batches(count, self.trace.widest()):
            parts = [_on_the_host(own) for own in self.prefix(inputs, rows)]
            found = found or [np.empty((count, *own.shape[1:]), own.dtype) for own in parts]
            for whole, own in zip(found, parts, strict=True):
                whole[rows] = own
        return tuple(found)

    def restored(self, kept: Sequence[np.ndarray], rows: np.ndarray) -> Hidden:
        """The `prefix` of some rows that were `kept`."""
        pairs = zip(kept, self.runner.front.kept, strict=True)
        return [torch.from_numpy(own[rows]).to(like.device, like.dtype) for own, like in pairs]

    def logits(self, hidden: Hidden, modulations: torch.Tensor) -> torch.Tensor:
        """(members, rows, width)."""
        if self.stacks or len(modulations) == 1:
            return self.runner.logits(hidden, modulations).unflatten(0, (len(modulations), -1))
        parts = zip(modulations, *(own.chunk(len(modulations)) for own in hidden), strict=True)
        return torch.stack([self.runner.logits(own, at[None]) for at, *own in parts])


@torch.no_grad()
def plan_for(
    network: Network,
    head: Head,
    sites: Sequence[ModuleSite],
    inputs: Sequence[np.ndarray],
    spares: bool = True,
) -> Plan:
    """Each short cut is taken only if it changes nothing on a few rows. Unless it `spares` the
    front, that runs for every member."""
    trace, rows = (
        network.trace(inputs),
        np.linspace(0, len(inputs[0]) - 1, _PROVED_ROWS).astype(int),
    )
    identity = np.repeat([[1], [0]], sum(site.channels for site in sites), axis=1)
    steps = np.random.default_rng(0).normal(0, 0.05, (2, *identity.shape))

    def planned(is_short: bool) -> Plan:
        front = Front.of(trace, len(inputs), sites, is_short)
        runner = Runner(network.working_copy, network.signature, head, sites, front)
        return Plan(network, trace, runner)

    def logits(plan: Plan, modulations: np.ndarray) -> np.ndarray:
        at = torch.tensor(modulations, dtype=torch.float32, device=network.device)
        return plan.logits(plan.prefix(inputs, rows), at).flatten(0, 1).cpu().numpy()

    best, own = planned(False), network.logits(head, [array[rows] for array in inputs])
    if np.isfinite(own).all() and not network.agree(own, logits(best, identity[None])):
        raise DiverseError(
            "With hooks on its layers, the module predicts otherwise than without. If it has a "
            "TransformerEncoder, leave the padding out of the pooling, or make that with "
            "enable_nested_tensor=False."
        )
    expected = logits(best, identity + steps)

    def holds(plan: Plan) -> bool:
        try:
            return network.agree(expected, logits(plan, identity + steps))
        except (DiverseError, RuntimeError, LookupError, ValueError):
            return False

    if spares and (shorter := planned(True)).runner.front.layers and holds(shorter):
        best = shorter
    return stacked if holds(stacked := replace(best, stacks=True)) else best


def _on_the_host(tensor: torch.Tensor) -> np.ndarray:
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).cpu().numpy()
