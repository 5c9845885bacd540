"""Copies of a user's module, which itself is never run or changed."""

import hashlib
from copy import deepcopy
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from diverse_tf.errors import DiverseError, brief

_WRAPPERS = (nn.DataParallel, nn.parallel.DistributedDataParallel)


def unwrapped(module: nn.Module) -> nn.Module:
    """Without what `torch.compile` or data parallelism has put around it."""
    inner: Any = module.module if isinstance(module, _WRAPPERS) else None
    inner = dict(module.named_children()).get("_orig_mod", inner)
    return module if inner is None else unwrapped(inner)


def weights_of(module: nn.Module) -> list[torch.Tensor]:
    return [*module.parameters(), *module.buffers()]


def copied(module: nn.Module, *, shares_weights: bool = False) -> nn.Module:
    """In evaluation mode."""
    module, memo = unwrapped(module), dict[int, Any]()
    for weight in weights_of(module):
        if nn.parameter.is_lazy(weight):
            raise DiverseError("The module has a lazy layer without weights. Train or load it.")
        own = weight.detach() if shares_weights else weight.detach().clone()
        is_learnt = isinstance(weight, nn.Parameter)
        memo[id(weight)] = nn.Parameter(own, weight.requires_grad) if is_learnt else own
    # What a layer has kept of its last batch is part of a graph, which `deepcopy` refuses.
    kept = (own for layer in module.modules() for own in vars(layer).values())
    memo |= {id(x): x.detach() for x in kept if isinstance(x, torch.Tensor) and not x.is_leaf}
    try:
        copy = deepcopy(module, memo)
    except Exception as error:
        raise DiverseError(f"The module cannot be copied ({brief(error)}).") from error
    copy.eval()
    return copy


def frozen(module: nn.Module) -> nn.Module:
    """A copy to put hooks on. It shares the weights, and takes no gradient in them."""
    for weight in (copy := copied(module, shares_weights=True)).parameters():
        weight.requires_grad_(False)
    return copy


class Sealed(TorchFunctionMode):
    """For a copy's first pass. `deepcopy` leaves a lambda bound to the `original`."""

    def __init__(self, original: nn.Module) -> None:
        self.theirs = {*map(id, weights_of(original))}

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not self.theirs.isdisjoint(map(id, tree_leaves((args, kwargs)))):
            raise UnsealedError(
                "A copy of the module still reaches the layers of yours, as through a lambda that "
                "names self. Make that a method."
            )
        return func(*args, **(kwargs or {}))


class UnsealedError(DiverseError):
    pass


def device_of(module: nn.Module) -> torch.device:
    return next((own.device for own in weights_of(module)), torch.device("cpu"))


def float_type(module: nn.Module) -> torch.dtype:
    return next((own.dtype for own in weights_of(module) if own.is_floating_point()), torch.float32)


def sha256(module: nn.Module) -> str:
    digest = hashlib.sha256()
    for name, weight in unwrapped(module).state_dict().items():
        if isinstance(weight, torch.Tensor):
            digest.update(name.encode())
            digest.update(weight.cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()
