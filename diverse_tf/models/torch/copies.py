"""Copy a user's module, so that the original is never run or changed."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from diverse_tf.errors import DiverseError, brief
from diverse_tf.models.torch.closures import bind_functions

_WRAPPERS = (nn.DataParallel, nn.parallel.DistributedDataParallel)


def unwrapped(module: nn.Module) -> nn.Module:
    """Return the module without the wrappers of `torch.compile` or data parallelism."""
    inner: Any = module.module if isinstance(module, _WRAPPERS) else None
    inner = dict(module.named_children()).get("_orig_mod", inner)
    return module if inner is None else unwrapped(inner)


def weights_of(module: nn.Module) -> list[torch.Tensor]:
    """Return the module's parameters and buffers."""
    return [*module.parameters(), *module.buffers()]


@torch.inference_mode(False)
@torch.no_grad()
def copied(module: nn.Module, *, shared: frozenset[int] = frozenset()) -> nn.Module:
    """Return a copy in evaluation mode.

    It has its own memory for every tensor, except for the weights whose ids are `shared`.
    """
    module = unwrapped(module)
    # `deepcopy` takes what is in its memo as the copy of the object with that id.
    memo: dict[int, Any] = {}
    for weight in weights_of(module):
        if nn.parameter.is_lazy(weight):
            raise DiverseError("The module has a lazy layer without weights. Train or load it.")
        values = weight.detach() if id(weight) in shared else weight.detach().clone()
        is_parameter = isinstance(weight, nn.Parameter)
        memo[id(weight)] = nn.Parameter(values, weight.requires_grad) if is_parameter else values
    try:
        copy = _copy_module(module, memo)
    except Exception:
        # Try again, and share with the original whatever cannot be copied.
        handles = {id(handle): handle for handle in _handles(module, memo)}
        try:
            copy = _copy_module(module, memo | handles)
        except Exception as error:
            raise DiverseError(f"The module cannot be copied ({brief(error)}).") from error
    copy.eval()
    return copy


def _copy_module(module: nn.Module, memo: dict[int, Any]) -> nn.Module:
    copies = dict(memo)
    with _CopyingValues():
        copy = deepcopy(module, copies)
    bind_functions(copy, copies)
    return copy


def _handles(module: nn.Module, memo: dict[int, Any]) -> Iterator[Any]:
    """Yield the attributes that cannot be copied, such as a lock or an open log."""
    # With the layers in the memo, each attribute is tried alone, without copying any layer.
    memo = memo | {id(layer): layer for layer in module.modules()}
    for layer in module.modules():
        for attribute in tree_leaves(vars(layer)):
            if id(attribute) in memo:
                continue
            try:
                with _CopyingValues():
                    deepcopy(attribute, dict(memo))
            except Exception:
                yield attribute


class _CopyingValues(TorchFunctionMode):
    """Copy the values of the tensors that `deepcopy` refuses, wherever they are kept.

    Those are the ones that are part of a graph, such as a kept loss, and some sparse ones.
    """

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.Tensor.__deepcopy__:
            tensor = args[0]
            if not tensor.is_leaf or tensor.layout != torch.strided:
                return tensor.detach().clone()
        return func(*args, **(kwargs or {}))


class Sealed(TorchFunctionMode):
    """Refuses any use of the weights of the `original`, during a copy's first pass.

    A global name may still lead the copy to them.
    """

    def __init__(self, original: nn.Module) -> None:
        self.original_ids = {*map(id, weights_of(original))}

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not self.original_ids.isdisjoint(map(id, tree_leaves((args, kwargs)))):
            raise UnsealedError(
                "A copy of the module still reaches the layers of yours, by a global name or a "
                "function that was not copied. Have forward reach each layer through self."
            )
        return func(*args, **(kwargs or {}))


class UnsealedError(DiverseError):
    """A copy of the module still uses the weights of the original."""


def device_of(module: nn.Module) -> torch.device:
    """Return the device of the module's first weight, or the CPU if it has none."""
    return next((weight.device for weight in weights_of(module)), torch.device("cpu"))


def float_type(module: nn.Module) -> torch.dtype:
    """Return the dtype of the module's first floating-point weight, or else float32."""
    return next(
        (weight.dtype for weight in weights_of(module) if weight.is_floating_point()), torch.float32
    )
