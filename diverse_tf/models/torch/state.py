"""Convert a module's tensors to dense ones, which can be hashed, compared and saved."""

import hashlib
from collections.abc import Mapping

import torch
from torch import nn

from diverse_tf.models.torch.copies import unwrapped

_INDICES, _VALUES = ":indices", ":values"


def parts_of(tensor: torch.Tensor, name: str = "") -> dict[str, torch.Tensor]:
    """Return a dense tensor under its name, and a sparse one as its indices and its values."""
    tensor = tensor.detach()
    if tensor.layout == torch.strided:
        return {name: tensor.dequantize() if tensor.is_quantized else tensor}
    entries = tensor.to_sparse_coo().coalesce()
    return {name + _INDICES: entries.indices(), name + _VALUES: entries.values()}


def dense_state(module: nn.Module) -> dict[str, torch.Tensor]:
    """Return the tensors of its `state_dict`, with each sparse one in its parts."""
    state: dict[str, torch.Tensor] = {}
    for name, value in unwrapped(module).state_dict().items():
        if isinstance(value, torch.Tensor):
            state |= parts_of(value, name)
    return state


def load_dense_state(module: nn.Module, dense: Mapping[str, torch.Tensor]) -> None:
    """Load what `dense_state` gave. Raise a `RuntimeError` if that does not fit the module.

    Each sparse tensor is rebuilt from its indices and values, in the layout that the module has.
    """
    state = dict(dense)
    for name, template in module.state_dict().items():
        if name + _INDICES not in state or name + _VALUES not in state:
            continue
        indices = state.pop(name + _INDICES)
        values = state.pop(name + _VALUES)
        entries = torch.sparse_coo_tensor(indices, values, template.shape, check_invariants=True)
        has_blocks = template.layout in (torch.sparse_bsr, torch.sparse_bsc)
        blocks = template.values().shape[1:3] if has_blocks else None
        entries = entries.coalesce().to(template.device, template.dtype)
        state[name] = entries.to_sparse(layout=template.layout, blocksize=blocks)
        # `load_state_dict` cannot change the number of entries in a compressed layout.
        put(module, name, state[name].clone())
    module.load_state_dict(state)


def put(module: nn.Module, name: str, tensor: torch.Tensor) -> None:
    """Replace the parameter, buffer or attribute that has this dotted name."""
    path, _, attribute = name.rpartition(".")
    layer = module.get_submodule(path) if path else module
    former = getattr(layer, attribute, None)
    if isinstance(former, nn.Parameter):
        tensor = nn.Parameter(tensor, former.requires_grad)
    setattr(layer, attribute, tensor)


def sha256(module: nn.Module) -> str:
    """Return a hash of the names and the values in its `state_dict`."""
    digest = hashlib.sha256()
    for name, weight in dense_state(module).items():
        digest.update(name.encode())
        digest.update(weight.cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()
