"""Run a module's own `forward`, with FiLM at its sites and without its front.

The *front* is the first layers, which no site affects. Their outputs are cached, as `Hidden`.
"""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from diverse_tf.models.torch.front import Front, OtherPathError, Skipped, Stand
from diverse_tf.models.torch.head import Activation, Head
from diverse_tf.models.torch.inputs import Signature
from diverse_tf.models.torch.placement import ModuleSite
from diverse_tf.models.torch.trace import name_of
from diverse_tf.models.torch.working import WorkingCopy

Hidden = Sequence[torch.Tensor]


class Pass(TorchFunctionMode):
    """Intercepts the operations that are not layers: a residual sum, and the last activation.

    While it is on, PyTorch also takes no fused path that would go around a hook.

    Attributes:
        parts: by site, γ and β, each (members, channels).
        pending_skip: a site on a skip, and how many sums come before its own.
        activations: the calls of the `head`'s activation that may have given its scores.
    """

    def __init__(self, head: Head | None, hidden: Hidden = (), parts: Any = None) -> None:
        self.head = head
        self.hidden = hidden
        self.parts = parts
        self.pending_skip: tuple[ModuleSite, int] | None = None
        self.activations: list[Activation] = []

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Run one operation. Apply FiLM to the pending sum, or record the head's activation."""
        if self.pending_skip and name_of(func) == "add":
            site, sums_before = self.pending_skip
            self.pending_skip = (site, sums_before - 1) if sums_before else None
            if not sums_before:
                args = [
                    self.film(site, operand) if index == site.operand else operand
                    for index, operand in enumerate(args)
                ]
        elif self.head and name_of(func) == self.head.squashed_by:
            logits = args[0] if args else kwargs["input"]
            if logits.ndim and logits.shape[1:].numel() == self.head.width:
                # Both are copied, since this call or a later one may work in place.
                logits = logits.clone()
                probabilities = func(*args, **(kwargs or {}))
                self.activations.append(Activation(logits, probabilities.detach().clone()))
                return probabilities
        return func(*args, **(kwargs or {}))

    def film(self, site: ModuleSite, x: torch.Tensor) -> torch.Tensor:
        """Apply the site's γ and β to `x` (Eq. 3), whose rows are one member's after another."""
        gamma, beta = self.parts[site.name]
        shape = [1] * x.ndim
        shape[site.axis] = -1
        # Give the members an axis of their own, so that each one's γ and β reach only its rows.
        if (members := len(gamma)) > 1:
            shape.insert(site.row_axis, members)
        stacked = x.unflatten(site.row_axis, (members, -1)) if members > 1 else x
        gamma, beta = (vector.to(x).reshape(shape) for vector in (gamma, beta))
        modulated = torch.addcmul(beta, stacked, gamma) if site.shifts else stacked * gamma
        return modulated.flatten(site.row_axis, site.row_axis + 1) if members > 1 else modulated


class _FrontFinished(BaseException):
    """The front has given all that is kept. No `except Exception` of the user's may catch this."""


class Runner:
    """Runs the front and the rest of a module, on two copies so that both may run at once."""

    def __init__(
        self,
        working_copy: Callable[[], WorkingCopy],
        signature: Signature,
        head: Head,
        sites: Sequence[ModuleSite],
        front: Front,
    ) -> None:
        """Make the two copies, by calling `working_copy`, and rewire their layers.

        In the first, the front's layers record their outputs. In the second, they return those
        outputs without running, and each site has a hook.
        """
        self.signature = signature
        self.head = head
        self.sites = sites
        self.front = front
        self._front_copy, self._rest_copy = working_copy(), working_copy()
        self._front_lock, self._rest_lock = threading.Lock(), threading.Lock()
        self._kept: dict[int, torch.Tensor] = {}
        self._pass = Pass(None)
        for path, skipped in front.layers.items():
            layer: Any = self._front_copy.module.get_submodule(path)
            layer.forward = partial(self._run_and_keep, skipped, layer.forward)
            layer = self._rest_copy.module.get_submodule(path)
            layer.forward = partial(self._cached_output, skipped)
        for site in sites:
            layer = self._rest_copy.module.get_submodule(site.layer)
            if site.kind == "input":
                layer.register_forward_pre_hook(partial(self._modulate_input, site))
            else:
                layer.register_forward_hook(partial(self._modulate_output, site))

    def prefix(self, inputs: Sequence[torch.Tensor]) -> Hidden:
        """Run the front, and return the tensors that the rest of the module needs.

        Raise `OtherPathError` if these rows do not give the tensors that the traced rows gave.
        """
        if not self.front.layers:
            return inputs
        with self._front_lock, torch.no_grad(), Pass(None), suppress(_FrontFinished):
            kept = self._kept = {}
            self._keep(self.front.inputs, [*inputs])
            self.signature.call(self._front_copy.reset(), inputs)
        shapes = {position: tensor.shape[1:] for position, tensor in kept.items()}
        if shapes != dict(enumerate(stand.shape for stand in self.front.kept)):
            raise OtherPathError
        return [kept[position] for position in sorted(kept)]

    def logits(self, hidden: Hidden, modulations: torch.Tensor) -> torch.Tensor:
        """Run the module after its front, with FiLM at the sites, and return logits (rows, width).

        `modulations` are each member's γ and β, (members, 2, channels). `hidden` is what `prefix`
        gave, with one member's rows after another.
        """
        sizes = [site.channels for site in self.sites]
        front = self.front
        gamma_beta_pairs = zip(
            *(row.split(sizes, dim=1) for row in modulations.unbind(1)), strict=True
        )
        parts = {site.name: pair for site, pair in zip(self.sites, gamma_beta_pairs, strict=True)}
        inputs = front.inputs.output(hidden, front.changed)
        with self._rest_lock, Pass(self.head, hidden, parts) as self._pass:
            outputs = self.signature.call(self._rest_copy.reset(), inputs)
            activations = self._pass.activations
            self._pass = Pass(None)
        logits = self.head.logits(outputs, activations)
        # What the front did not cache is filled with NaN, so NaN shows that these rows needed it.
        if front.layers and front.branches and logits.isnan().any():
            raise OtherPathError
        return logits

    def _keep(self, skipped: Skipped, output: Any) -> None:
        """Cache the needed tensors of an output, and stop the pass once all are cached."""
        for stand, leaf in zip(skipped.leaves, tree_leaves(output), strict=True):
            if isinstance(stand, Stand) and stand.kept is not None:
                self._kept[stand.kept] = leaf.clone()
        if len(self._kept) == len(self.front.kept):
            raise _FrontFinished

    def _run_and_keep(
        self, skipped: Skipped, forward: Callable[..., Any], *args: Any, **kwargs: Any
    ) -> Any:
        output = forward(*args, **kwargs)
        self._keep(skipped, output)
        return output

    def _cached_output(self, skipped: Skipped, *_: Any, **__: Any) -> Any:
        return skipped.output(self._pass.hidden, self.front.changed)

    def _modulate_input(self, site: ModuleSite, _: nn.Module, args: Any) -> Any:
        return self._pass.film(site, args[0]), *args[1:]

    def _modulate_output(self, site: ModuleSite, _: nn.Module, args: Any, output: Any) -> Any:
        """Apply FiLM to a layer's output, as its forward hook.

        A site with an `inner` is on a residual sum after the layer, so it is left for `Pass` to
        apply.
        """
        if site.inner is not None:
            self._pass.pending_skip = site, site.inner
            return output
        if isinstance(output, tuple):  # attention gives its weights too
            return self._pass.film(site, output[0]), *output[1:]
        return self._pass.film(site, output)
