"""Make the copies of a module that are run.

A `forward` may write to its own weights and buffers, as an embedding with `max_norm` or a running
mean does, and no later pass or saved file may show that.
"""

from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import nn

from diverse_tf.models.torch.copies import Sealed, copied, unwrapped, weights_of
from diverse_tf.models.torch.state import parts_of, put


class WorkingCopy:
    """Holds a copy to run and to put hooks on, which takes no gradient in its weights.

    It shares the weights of its `source`, except for those that a pass writes to.
    """

    def __init__(self, source: nn.Module, written: Collection[str]) -> None:
        """Copy the `source`. `written` names the tensors that a pass writes to."""
        tensors = _tensors_of(source)
        private = {id(tensors[name]) for name in written}
        self.module = copied(source, shared=frozenset(map(id, weights_of(source))) - private)
        for weight in self.module.parameters():
            weight.requires_grad_(False)
        # A constraint on a parameter changes nothing the second time, so those need no reset.
        self._initial_buffers = {
            name: tensors[name] for name in written if not isinstance(tensors[name], nn.Parameter)
        }

    def reset(self) -> nn.Module:
        """Return the module, with its buffers as they were before any pass."""
        for name, tensor in self._initial_buffers.items():
            put(self.module, name, tensor.clone())
        return self.module


def written_by(run: Callable[[nn.Module], Any], original: nn.Module) -> frozenset[str]:
    """Return the names of the tensors that `run` writes to or replaces in a copy of the module."""
    trial = copied(original)
    before = _tensors_of(trial)
    versions = {name: tensor._version for name, tensor in before.items()}
    with torch.no_grad(), Sealed(original):
        run(trial)
    after = _tensors_of(trial)
    untouched = _tensors_of(unwrapped(original))
    return frozenset(
        name
        for name, tensor in before.items()
        if after.get(name) is not tensor
        or tensor._version != versions[name]
        # A write through `.data` does not count as a version.
        or not _is_same(tensor, untouched.get(name, tensor))
    )


def _tensors_of(module: nn.Module) -> dict[str, torch.Tensor]:
    """Return its parameters, its buffers and the tensors that are plain attributes, by name."""
    tensors: dict[str, torch.Tensor] = {}
    for path, layer in module.named_modules():
        for name, attribute in vars(layer).items():
            if isinstance(attribute, torch.Tensor):
                tensors[f"{path}.{name}".lstrip(".")] = attribute
    tensors.update(module.named_parameters(remove_duplicate=False))
    tensors.update(module.named_buffers(remove_duplicate=False))
    return tensors


def _is_same(first: torch.Tensor, second: torch.Tensor) -> bool:
    return all(map(torch.equal, parts_of(first).values(), parts_of(second).values()))
