"""A member as a plain module: a copy of the user's, with γ and β folded into its weights."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from diverse_tf.errors import listing
from diverse_tf.film.sites import channels_of
from diverse_tf.models.torch.copies import copied
from diverse_tf.models.torch.placement import FOLDABLE, ModuleSite, is_transposed


def why_unfoldable(sites: Sequence[ModuleSite]) -> str | None:
    if not (names := [site.name for site in sites if site.holder is None]):
        return None
    return (
        f"The sites {listing(names, 4)} are on a skip, or on a weight that is shared or computed, "
        "so no weights can take them in, and a member cannot be exported. For that, search with "
        f"--sites {FOLDABLE} (sites={FOLDABLE!r})."
    )


@torch.no_grad()
def folded(module: nn.Module, sites: Sequence[ModuleSite], modulation: np.ndarray) -> nn.Module:
    plain = copied(module)
    for site, part in zip(sites, channels_of(sites).values(), strict=True):
        layer: Any = plain.get_submodule(site.holder or "")
        weight = layer.weight
        gamma, beta = torch.tensor(modulation[:, part]).to(weight)
        if site.kind == "embedding":
            weight.mul_(gamma).add_(beta)
        elif site.kind == "input":
            if site.shifts:
                layer.bias.add_(weight @ beta)
            weight.mul_(gamma)
        else:
            by_output = weight.T if is_transposed(layer) else weight
            by_output.mul_(gamma.reshape(-1, *[1] * (weight.ndim - 1)))
            if site.shifts:
                layer.bias.mul_(gamma).add_(beta)
    return plain
