"""Export a member as a plain module: a copy of the user's, with γ and β in its weights."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from diverse_tf.errors import listing
from diverse_tf.film.sites import channels_of
from diverse_tf.models.torch.copies import copied
from diverse_tf.models.torch.placement import FOLDABLE, ModuleSite, is_transposed

_NEARLY_ZERO = 1e-12


def why_unfoldable(module: nn.Module, sites: Sequence[ModuleSite]) -> str | None:
    """Say why a member with these sites cannot be exported, if so, and what would help."""
    names = [site.name for site in sites if _holder(module, site) is None]
    if not names:
        return None
    message = (
        f"The sites {listing(names, 4)} are on a skip, or on a weight that is shared, computed or "
        "constrained, so no weights can take them in, and a member cannot be exported."
    )
    if any(site.holder is not None for site in sites):
        message += f" To leave them out, add {FOLDABLE} to the sites, as in --sites all,{FOLDABLE}."
    return message


@torch.no_grad()
def folded(module: nn.Module, sites: Sequence[ModuleSite], modulation: np.ndarray) -> nn.Module:
    """Return a copy of the module whose weights compute γ·x + β at each site, without any hook.

    `modulation` is (2, channels): γ and then β, for the channels of all the `sites` in order. Every
    site must be foldable, which `why_unfoldable` checks.
    """
    member = copied(module)
    for site, channels in zip(sites, channels_of(sites).values(), strict=True):
        layer: Any = member.get_submodule(_holder(member, site) or "")
        weight = layer.weight
        gamma, beta = torch.tensor(modulation[:, channels]).to(weight)
        is_normed = _has_weight_norm(layer)
        if is_normed:
            gamma = torch.where(gamma == 0, _NEARLY_ZERO, gamma)  # a norm of 0 has no direction
        if site.kind == "embedding":
            weight.mul_(gamma).add_(beta)
        elif site.kind == "input":
            if site.shifts:
                # W(γx + β) + b = (Wγ)x + (Wβ + b), so this needs W before it is scaled.
                layer.bias.add_(weight @ beta)
            weight.mul_(gamma)
        else:
            by_output = weight.T if is_transposed(layer) else weight
            by_output.mul_(gamma.reshape(-1, *[1] * (weight.ndim - 1)))
            if site.shifts:
                layer.bias.mul_(gamma).add_(beta)
        if is_normed:
            layer.weight = weight  # which sets its norm and its direction
    return member


def _holder(module: nn.Module, site: ModuleSite) -> str | None:
    """Return the path of the layer whose weights can take in the site's γ and β, or None.

    A layer under weight_norm computes its weight, so its site has no `holder`. It can be folded all
    the same if it has a bias. A site of the kind "res" is on a residual sum.
    """
    if site.holder is not None or site.kind == "res":
        return site.holder
    layer = module.get_submodule(site.layer)
    can_shift = getattr(layer, "bias", None) is not None
    return site.layer if _has_weight_norm(layer) and can_shift else None


def _has_weight_norm(layer: nn.Module) -> bool:
    steps = dict(getattr(layer, "parametrizations", {})).get("weight", ())
    return [type(step).__name__ for step in steps] == ["_WeightNorm"]
