"""Average several modules as one module."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_map_only

from diverse_tf.models.torch.outputs import scores_in


class Ensemble(nn.Module):
    """Takes what its `members` take, and returns the mean of their scores as one tensor."""

    def __init__(self, members: Iterable[nn.Module], output: str | int | None = None) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)
        self.output = output

    def forward(self, *args: Any, **kwargs: Any) -> torch.Tensor:
        # Each gets its own tensors, since a member may write to them.
        cloned = (tree_map_only(torch.Tensor, torch.clone, (args, kwargs)) for _ in self.members)
        outputs = (
            member(*member_args, **member_kwargs)
            for member, (member_args, member_kwargs) in zip(self.members, cloned, strict=True)
        )
        return torch.stack([scores_in(output, self.output) for output in outputs]).mean(dim=0)
