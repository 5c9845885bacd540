"""Several modules as one."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_map_only

from diverse_tf.models.torch.outputs import scores_in


class Ensemble(nn.Module):
    """It takes what its `members` take, and gives the mean of their scores as one tensor."""

    def __init__(self, members: Iterable[nn.Module], output: str | int | None = None) -> None:
        super().__init__()
        self.members, self.output = nn.ModuleList(members), output

    def forward(self, *args: Any, **kwargs: Any) -> torch.Tensor:
        # Each gets its own tensors, since a member may write to them.
        given = (tree_map_only(torch.Tensor, torch.clone, (args, kwargs)) for _ in self.members)
        outputs = (member(*a, **k) for member, (a, k) in zip(self.members, given, strict=True))
        return torch.stack([scores_in(own, self.output) for own in outputs]).mean(dim=0)
