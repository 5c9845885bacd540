"""Expose FiLM's γ and β in a module as `Knobs`. All but the module itself is in NumPy."""

from collections.abc import Sequence
from copy import copy
from dataclasses import asdict, replace
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import nn

from diverse_tf.data.splits import Split
from diverse_tf.errors import DiverseError
from diverse_tf.models.array_backend import NUMPY_ON_ONE_THREAD, ArrayBackend
from diverse_tf.models.evaluator import Evaluator
from diverse_tf.models.knobs import Cost, Weigh
from diverse_tf.models.latent_space import LatentSpace
from diverse_tf.models.numpy_evaluator import CHUNK_ROWS, NumpyEvaluator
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

_MEMBERS_AT_ONCE = 16  # the members whose predictions are held at once


class ModuleKnobs(SitedKnobs):
    """Runs a module with FiLM at its sites.

    The *front* is the first layers, which no site affects. A `hidden` is a pair: the `Plan` that
    runs rows of one shape, and what its front gives for some rows. Once the knobs are `shortened`,
    their inputs are the cached outputs of the front.
    """

    def __init__(
        self,
        network: Network,
        head: Head,
        task: Task,
        sites: Sequence[ModuleSite],
        projections: np.ndarray,
    ) -> None:
        self.network = network
        self.head = head
        self.task = task
        self._sites = sites
        # γ = 1 and β = 0 for every channel.
        self.identity = np.repeat(np.array([[1], [0]], np.float32), projections.shape[2], axis=1)
        self.latent_space = LatentSpace(self.identity, projections)
        self._plans: dict[Any, Plan] = {}
        self._skips_front = True  # unless some rows turn out to take another path through it
        self._cached_splits: WeakKeyDictionary[Split, Split] = WeakKeyDictionary()
        self._unshortened: ModuleKnobs | None = None  # the knobs that these were shortened from
        self._chunk_rows = min(self._plan(network.probe).cost.largest_chunk, CHUNK_ROWS)

    @property
    def sites(self) -> Sequence[ModuleSite]:
        return self._sites

    @property
    def parts(self) -> list[tuple[int, slice]]:
        pairs = zip(self.sites, self.channels.values(), strict=True)
        # Row 0 is γ. Row 1 is β, which only a site that `shifts` has.
        return [(row, channels) for site, channels in pairs for row in range(1 + site.shifts)]

    def shortened(self, splits: Sequence[Split]) -> tuple[Self, Sequence[Split]]:
        """Run the front once on each split, and return knobs and splits that begin after it.

        The new splits hold the front's outputs as their inputs. Both are returned unchanged if
        there is no front, if its outputs are too large, or if some rows take another path through
        it. In that last case these knobs stop skipping the front from then on.
        """
        plans = [self._plan(split.inputs) for split in splits]
        cache_bytes = sum(
            plan.kept_bytes * len(split) for plan, split in zip(plans, splits, strict=True)
        )
        if not all(plan.runner.front.layers for plan in plans) or cache_bytes > MAX_KEPT_BYTES:
            return self, splits
        try:
            for plan, split in zip(plans, splits, strict=True):
                if split not in self._cached_splits:
                    self._cached_splits[split] = replace(split, inputs=plan.kept(split.inputs))
        except OtherPathError:
            self._plans = {}
            self._skips_front = False
            return self, splits
        shortened = copy(self)
        splits = [self._cached_splits[split] for split in splits]
        shortened._unshortened = self
        shortened._plans = {
            _shapes(split.inputs): plan for split, plan in zip(splits, plans, strict=True)
        }
        return shortened, splits

    def prefix(self, inputs: Sequence[np.ndarray], rows: np.ndarray) -> tuple[Plan, Hidden]:
        plan = self._plan(inputs)
        if self._unshortened:
            return plan, plan.restored(inputs, rows)
        return plan, plan.prefix(inputs, rows)

    def repeated(self, hidden: tuple[Plan, Hidden], times: int) -> tuple[Plan, Hidden]:
        return hidden[0], [torch.cat([tensor] * times) for tensor in hidden[1]]

    def logits(self, hidden: tuple[Plan, Hidden], modulations: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            return hidden[0].logits(hidden[1], self._tensor(modulations)).cpu().numpy()

    def logit_gradients(
        self, hidden: Any, modulations: np.ndarray, weigh: Weigh
    ) -> tuple[Any, Any]:
        """Return the gradient of the logits' weighted sum in the modulations, by one backward pass.

        `weigh` maps the logits to their weights, and to an extra that is returned beside the
        gradient.
        """
        with torch.enable_grad():
            modulation_tensor = self._tensor(modulations).requires_grad_()
            logits = hidden[0].logits(hidden[1], modulation_tensor)
        weights, extra = weigh(logits.detach().cpu().numpy())
        try:
            [gradients] = torch.autograd.grad(
                logits, modulation_tensor, self._tensor(weights).expand_as(logits)
            )
        except RuntimeError as error:
            raise DiverseError(
                f"The module has no gradient ({error}). An audit with method='rays' needs none."
            ) from error
        return gradients.cpu().numpy(), extra

    def has_gradients(self) -> bool:
        """Tell whether a backward pass on two sample rows works, and gives any gradient but 0."""
        knobs = self._unshortened or self
        hidden = knobs.prefix(self.network.probe, np.arange(2))
        try:
            gradients, _ = knobs.logit_gradients(
                hidden, self.identity[None], lambda logits: (logits, 0)
            )
            return bool(gradients.any())
        except DiverseError:
            return False

    @property
    def evaluator(self) -> Evaluator:
        return NumpyEvaluator(
            self, self._predict, members_at_once=_MEMBERS_AT_ONCE, chunk_rows=self._chunk_rows
        )

    @property
    def backend(self) -> ArrayBackend:
        """NumPy on one BLAS thread, since more would spin on the cores that PyTorch needs."""
        return NUMPY_ON_ONE_THREAD

    def _predict(self, inputs: Sequence[np.ndarray], modulations: np.ndarray) -> np.ndarray:
        """Predict in batches of rows, whose front is run once for all the modulations."""
        count = len(inputs[0])
        plan = self._plan(inputs)
        predictions = np.empty((len(modulations), count, *self.task.shape), np.float32)
        for rows in self.network.batches(count, plan.widest):
            hidden = self.prefix(inputs, rows)
            for member_predictions, modulation in zip(predictions, modulations, strict=True):
                logits = self.logits(hidden, modulation[None])[0]
                member_predictions[rows] = self.task.predict(logits, self.backend.ops)
        return predictions

    def cost(self, inputs: Sequence[np.ndarray]) -> Cost:
        return self._plan(inputs).cost

    def operations_from_sites(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        """Return, for each site, the arithmetic per row of all the operations that it affects."""
        trace = self.network.trace(inputs)
        reached = (reached_from(trace, [site]) for site in self.sites)
        return np.array(
            [sum(trace.ops[index].operations for index in indices) for indices in reached]
        )

    def export(self, modulation: np.ndarray) -> nn.Module:
        """Return a plain copy of the module with the modulation folded into its weights.

        Refuse if a site cannot be folded, or if on the sample rows the copy does not give the
        logits that the search measured with hooks.
        """
        if reason := why_unfoldable(self.network.module, self.sites):
            raise DiverseError(reason)
        network = self.network
        knobs = self._unshortened or self
        member = folded(network.module, self.sites, modulation)
        hidden = knobs.prefix(network.probe, np.arange(len(network.probe[0])))
        measured = knobs.logits(hidden, modulation[None])
        exported = replace(network, module=member).logits(self.head, network.probe)
        if not network.agree(measured[0], exported):
            raise DiverseError(
                "With the modulation folded into its weights, the module does not predict what "
                "was measured. Search with fewer sites, leaving out any custom layers."
            )
        return member

    def facts(self) -> dict[str, Any]:
        unseen = unseen_layers(self.network.trace(self.network.probe), self.network.module)
        return {"sites": len(self.sites), "unseen_layers": unseen}

    def described(self) -> dict[str, Any]:
        return {"sites": [*map(asdict, self.sites)]}

    def stored(self, modulations: np.ndarray) -> dict[str, np.ndarray]:
        as_float32 = modulations.astype(np.float32, copy=False)
        return {"projections": self.latent_space.projections, "modulations": as_float32}

    def _plan(self, inputs: Sequence[np.ndarray]) -> Plan:
        """Return the fastest checked way to run the members on rows of this shape.

        A plan may cache the output of the "front": the first layers, which no knob affects.
        """
        if (shapes := _shapes(inputs)) not in self._plans:
            self._plans[shapes] = plan_for(
                self.network, self.head, self.sites, inputs, self._skips_front
            )
        return self._plans[shapes]

    def _tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(np.array(array, np.float32)).to(self.network.device)


def _shapes(inputs: Sequence[np.ndarray]) -> tuple[tuple[int, ...], ...]:
    return tuple(array.shape[1:] for array in inputs)
