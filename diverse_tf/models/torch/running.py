"""A module's own `forward`, with FiLM at its sites and without its front."""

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
    """It sees the operations that are no layers: a residual sum, and the last activation. While it
    is on, PyTorch also takes no fused path that would go around a hook.

    Attributes:
        parts: by site, γ and β, each (members, channels).
        coming: a site on a skip, and how many sums come before its own.
        activations: the calls of the `head`'s activation that may have given its scores.
    """

    def __init__(self, head: Head | None, hidden: Hidden = (), parts: Any = None) -> None:
        self.head, self.hidden, self.parts = head, hidden, parts
        self.coming: tuple[ModuleSite, int] | None = None
        self.activations: list[Activation] = []

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self.coming and name_of(func) == "add":
            site, earlier = self.coming
            self.coming = (site, earlier - 1) if earlier else None
            if not earlier:
                args = [self.film(site, x) if k == site.operand else x for k, x in enumerate(args)]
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
        """Eq. 3. The rows are those of one member after another."""
        gamma, beta = self.parts[site.name]
        shape = [1] * x.ndim
        shape[site.axis] = -1
        if (members := len(gamma)) > 1:
            shape.insert(site.row_axis, members)
        stacked = x.unflatten(site.row_axis, (members, -1)) if members > 1 else x
        gamma, beta = (own.to(x).reshape(shape) for own in (gamma, beta))
        found = torch.addcmul(beta, stacked, gamma) if site.shifts else stacked * gamma
        return found.flatten(site.row_axis, site.row_axis + 1) if members > 1 else found


class _Done(BaseException):
    """The front has given all that is kept. No `except Exception` of the user's may catch this."""


class Runner:
    """It has two copies of the module, so that the front and the rest may run at once."""

    def __init__(
        self,
        working_copy: Callable[[], WorkingCopy],
        signature: Signature,
        head: Head,
        sites: Sequence[ModuleSite],
        front: Front,
    ) -> None:
        self.signature, self.head, self.sites, self.front = signature, head, sites, front
        self._first, self._rest = working_copy(), working_copy()
        self._first_lock, self._rest_lock = threading.Lock(), threading.Lock()
        self._kept: dict[int, torch.Tensor] = {}
        self._pass = Pass(None)
        for path, skipped in front.layers.items():
            layer: Any = self._first.module.get_submodule(path)
            layer.forward = partial(self._keeping, skipped, layer.forward)
            layer = self._rest.module.get_submodule(path)
            layer.forward = partial(self._handing_back, skipped)
        for site in sites:
            layer = self._rest.module.get_submodule(site.layer)
            if site.kind == "input":
                layer.register_forward_pre_hook(partial(self._before, site))
            else:
                layer.register_forward_hook(partial(self._after, site))

    def prefix(self, inputs: Sequence[torch.Tensor]) -> Hidden:
        if not self.front.layers:
            return inputs
        with self._first_lock, torch.no_grad(), Pass(None), suppress(_Done):
            kept = self._kept = {}
            self._keep(self.front.inputs, [*inputs])
            self.signature.call(self._first.reset(), inputs)
        shapes = {number: own.shape[1:] for number, own in kept.items()}
        if shapes != dict(enumerate(own.shape for own in self.front.kept)):
            raise OtherPathError
        return [kept[number] for number in sorted(kept)]

    def logits(self, hidden: Hidden, modulations: torch.Tensor) -> torch.Tensor:
        """(rows, width), for `modulations` that are (members, 2, channels)."""
        sizes, front = [site.channels for site in self.sites], self.front
        both = zip(*(line.split(sizes, dim=1) for line in modulations.unbind(1)), strict=True)
        parts = {site.name: own for site, own in zip(self.sites, both, strict=True)}
        inputs = front.inputs.output(hidden, front.changed)
        with self._rest_lock, Pass(self.head, hidden, parts) as self._pass:
            outputs = self.signature.call(self._rest.reset(), inputs)
            activations = self._pass.activations
            self._pass = Pass(None)
        logits = self.head.logits(outputs, activations)
        if front.layers and front.branches and logits.isnan().any():
            raise OtherPathError
        return logits

    def _keep(self, skipped: Skipped, output: Any) -> None:
        for stand, own in zip(skipped.leaves, tree_leaves(output), strict=True):
            if isinstance(stand, Stand) and stand.kept is not None:
                self._kept[stand.kept] = own.clone()
        if len(self._kept) == len(self.front.kept):
            raise _Done

    def _keeping(self, skipped: Skipped, forward: Callable[..., Any], *args: Any, **kw: Any) -> Any:
        self._keep(skipped, output := forward(*args, **kw))
        return output

    def _handing_back(self, skipped: Skipped, *_: Any, **__: Any) -> Any:
        return skipped.output(self._pass.hidden, self.front.changed)

    def _before(self, site: ModuleSite, _: nn.Module, args: Any) -> Any:
        return self._pass.film(site, args[0]), *args[1:]

    def _after(self, site: ModuleSite, _: nn.Module, args: Any, output: Any) -> Any:
        if site.inner is not None:
            self._pass.coming = site, site.inner
            return output
        if isinstance(output, tuple):  # attention gives its weights too
            return self._pass.film(site, output[0]), *output[1:]
        return self._pass.film(site, output)
