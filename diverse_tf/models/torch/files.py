"""Save and load a module's weights as safetensors.

Its code is never stored, so loading needs a module that is built like it.
"""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import nn

from diverse_tf.errors import DiverseError, FileError, UnsavableError, brief
from diverse_tf.models.files import Loading, ModelFiles
from diverse_tf.models.torch.copies import copied, unwrapped
from diverse_tf.models.torch.ensemble import Ensemble
from diverse_tf.models.torch.state import dense_state, load_dense_state

_METADATA_KEY = "diverse_tf"


class TorchFiles(ModelFiles):
    """Saves a module's weights alone, and loads them into a copy of the user's module."""

    suffix = ".safetensors"
    stores_code = False

    def save(self, plain: nn.Module, path: Path) -> None:
        save(plain, path)

    def load(self, path: Path, loading: Loading) -> nn.Module:
        return load(path, loading.like)


def save(module: nn.Module, path: Path) -> None:
    """Write its `state_dict`, with each sparse tensor as its indices and its values."""
    module = unwrapped(module)
    state = module.state_dict()
    if not all(
        isinstance(entry, torch.Tensor) and not entry.is_quantized for entry in state.values()
    ):
        raise UnsavableError("The module has a state that safetensors cannot hold.")
    metadata: dict[str, Any] = _architecture(module)
    if isinstance(module, Ensemble):
        metadata = _architecture(module.members[0]) | {
            "members": len(module.members),
            "output": module.output,
        }
    # Tied weights are each written, as `load_state_dict` expects them.
    tensors = {
        name: tensor.to("cpu", copy=True).contiguous()
        for name, tensor in dense_state(module).items()
    }
    save_file(tensors, path, {"format": "pt", _METADATA_KEY: json.dumps(metadata)})


def load(path: Path, like: Any) -> nn.Module:
    """Return a copy of the user's module `like`, with the weights from the file at `path`.

    `like` may be a list or a dict of modules, and the first that fits the file is taken. A saved
    `Ensemble` is rebuilt from a copy for each member. Refuse if no module fits.
    """
    try:
        with safe_open(path, "pt") as file:
            metadata = json.loads((file.metadata() or {})[_METADATA_KEY])
            names = file.keys()
            state = {name: file.get_tensor(name) for name in names}
    except (OSError, SafetensorError, KeyError, ValueError) as error:
        raise FileError(f"{path} is not the file that was saved ({brief(error)}).") from error
    candidates: Iterable[Any]
    if isinstance(like, Mapping):
        candidates = like.values()
    elif isinstance(like, list):
        candidates = like
    else:
        candidates = [like]
    modules = [unwrapped(candidate) for candidate in candidates if isinstance(candidate, nn.Module)]
    problem = "which no module that was given is built like" if modules else "but not its code"
    # A subset test, since an ensemble's metadata has further keys.
    matching = (module for module in modules if _architecture(module).items() <= metadata.items())
    for module in matching:
        copies = [copied(module) for _ in range(metadata.get("members", 1))]
        loaded = Ensemble(copies, metadata["output"]).eval() if "members" in metadata else copies[0]
        try:
            load_dense_state(loaded, state)
        except RuntimeError:
            continue
        return loaded
    raise DiverseError(
        f"{path} holds the weights of a {metadata['class']}, {problem}. Pass such a module: "
        "--model FILE.py:NAME, or dv.load(folder, model=module)."
    )


def _architecture(module: nn.Module) -> dict[str, Any]:
    """Return what tells two modules apart whose weights have the same shapes."""
    layer_types = (type(layer) for layer in module.modules())
    layers = [
        layer_type.__name__
        for layer_type in layer_types
        if layer_type.__module__.startswith("torch.nn")
    ]
    return {"class": type(module).__name__, "layers": layers}
