"""FiLM's γ and β in a module, as `Knobs`. All but the module itself is in NumPy."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import asdict, replace
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from torch import nn

from diverse_tf.data.splits import Split
from diverse_tf.errors import DiverseError
from diverse_tf.models.knobs import Cost, Weigh
from diverse_tf.models.rows import Rows
from diverse_tf.models.sited import SitedKnobs
from diverse_tf.models.torch.folding import folded, why_unfoldable
from diverse_tf.models.torch.front import OtherPathError, reached_from
from diverse_tf.models.torch.head import Head
from diverse_tf.models.torch.network import Network
from diverse_tf.models.torch.placement import ModuleSite, unseen_layers
from diverse_tf.models.torch.plans import Plan, plan_for
from diverse_tf.models.torch.running import Hidden
from diverse_tf.tasks import Task

MAX_KEPT_BYTES = 2**31

_TOGETHER = 16  # the members whose predictions are held at once


class ModuleKnobs(SitedKnobs):
    """Once it is `shortened`, its inputs are what the front of one plan keeps."""

    def __init__(
        self,
        network: Network,
        head: Head,
        task: Task,
        sites: Sequence[ModuleSite],
        projections: np.ndarray,
    ) -> None:
        self.network, self.head, self.task, self._sites = network, head, task, sites
        self.projections = projections
        self.identity = np.repeat(np.array([[1], [0]], np.float32), projections.shape[2], axis=1)
        self._plans: dict[Any, Plan] = {}
        self._spares = True  # the front, unless some rows turn out to take another path
        self._past: WeakKeyDictionary[Split, Split] = WeakKeyDictionary()
        self._whole: ModuleKnobs | None = None  # what it was shortened from
        self.chunk_rows = min(self._plan(network.probe).cost.largest_chunk, self.chunk_rows)

    @property
    def sites(self) -> Sequence[ModuleSite]:
        return self._sites

    @property
    def parts(self) -> list[tuple[int, slice]]:
        pairs = zip(self.sites, self.channels.values(), strict=True)
        return [(line, part) for site, part in pairs for line in range(1 + site.shifts)]

    def shortened(self, splits: Sequence[Split]) -> tuple[Self, Sequence[Split]]:
        plans = [self._plan(split.inputs) for split in splits]
        size = sum(plan.kept_bytes * len(split) for plan, split in zip(plans, splits, strict=True))
        if not all(plan.runner.front.layers for plan in plans) or size > MAX_KEPT_BYTES:
            return self, splits
        try:
            for plan, split in zip(plans, splits, strict=True):
                if split not in self._past:
                    self._past[split] = replace(split, inputs=plan.kept(split.inputs))
        except OtherPathError:
            self._plans, self._spares = {}, False
            return self, splits
        other, splits = copy(self), [self._past[split] for split in splits]
        other._whole = self
        other._plans = {_shapes(own.inputs): plan for own, plan in zip(splits, plans, strict=True)}
        return other, splits

    def prefix(self, inputs: Sequence[np.ndarray], rows: np.ndarray) -> tuple[Plan, Hidden]:
        plan = self._plan(inputs)
        return plan, (plan.restored if self._whole else plan.prefix)(inputs, rows)

    def repeated(self, hidden: tuple[Plan, Hidden], times: int) -> tuple[Plan, Hidden]:
        return hidden[0], [torch.cat([own] * times) for own in hidden[1]]

    def logits(self, hidden: tuple[Plan, Hidden], modulations: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            return hidden[0].logits(hidden[1], self._tensor(modulations)).cpu().numpy()

    def slopes(self, hidden: Any, modulations: np.ndarray, weigh: Weigh) -> tuple[Any, Any]:
        with torch.enable_grad():
            logits = hidden[0].logits(hidden[1], at := self._tensor(modulations).requires_grad_())
        weights, other = weigh(logits.detach().cpu().numpy())
        try:
            [slopes] = torch.autograd.grad(logits, at, self._tensor(weights).expand_as(logits))
        except RuntimeError as error:
            raise DiverseError(
                f"The module has no gradient ({error}). An audit with method='rays' needs none."
            ) from error
        return slopes.cpu().numpy(), other

    def has_slopes(self) -> bool:
        whole = self._whole or self
        hidden = whole.prefix(self.network.probe, np.arange(2))
        try:
            return bool(whole.slopes(hidden, self.identity[None], lambda own: (own, 0))[0].any())
        except DiverseError:
            return False

    def predict(self, inputs: Sequence[np.ndarray], modulations: np.ndarray) -> np.ndarray:
        count, plan = len(inputs[0]), self._plan(inputs)
        found = np.empty((len(modulations), count, *self.task.shape), np.float32)
        for rows in self.network.batches(count, plan.widest):
            hidden = self.prefix(inputs, rows)
            for own, modulation in zip(found, modulations, strict=True):
                own[rows] = self.task.predict(self.logits(hidden, modulation[None])[0], self.ops)
        return found

    def on_each(self, rows: Rows, modulations: np.ndarray) -> Iterator[tuple[np.ndarray, None]]:
        for start in range(0, len(modulations), _TOGETHER):
            for own in self.predict(rows.inputs, modulations[start : start + _TOGETHER]):
                yield own, None

    def compiled(self, step: Callable[..., Any]) -> Callable[..., Any]:
        """NumPy's threads would spin on the cores that PyTorch's need."""
        return ThreadpoolController().wrap(limits=1, user_api="blas")(step)

    def cost(self, inputs: Sequence[np.ndarray]) -> Cost:
        return self._plan(inputs).cost

    def operations_from_sites(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        trace = self.network.trace(inputs)
        reached = (reached_from(trace, [site]) for site in self.sites)
        return np.array([sum(trace.ops[place].operations for place in own) for own in reached])

    def export(self, modulation: np.ndarray) -> nn.Module:
        if why := why_unfoldable(self.network.module, self.sites):
            raise DiverseError(why)
        network, whole = self.network, self._whole or self
        plain = folded(network.module, self.sites, modulation)
        ours = whole.logits(
            whole.prefix(network.probe, np.arange(len(network.probe[0]))), modulation[None]
        )
        exported = replace(network, module=plain).logits(self.head, network.probe)
        if not network.agree(ours[0], exported):
            raise DiverseError(
                "With the modulation folded into its weights, the module does not predict what "
                "was measured. Search with fewer sites, leaving out any custom layers."
            )
        return plain

    def facts(self) -> dict[str, Any]:
        unseen = unseen_layers(self.network.trace(self.network.probe), self.network.module)
        return {"sites": len(self.sites), "unseen_layers": unseen}

    def described(self) -> dict[str, Any]:
        return {"sites": [*map(asdict, self.sites)]}

    def stored(self, modulations: np.ndarray) -> dict[str, np.ndarray]:
        direct = modulations.astype(np.float32, copy=False)
        return {"projections": self.projections, "modulations": direct}

    def _plan(self, inputs: Sequence[np.ndarray]) -> Plan:
        if (shapes := _shapes(inputs)) not in self._plans:
            self._plans[shapes] = plan_for(
                self.network, self.head, self.sites, inputs, self._spares
            )
        return self._plans[shapes]

    def _tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(np.array(array, np.float32)).to(self.network.device)


def _shapes(inputs: Sequence[np.ndarray]) -> tuple[tuple[int, ...], ...]:
    return tuple(own.shape[1:] for own in inputs)
