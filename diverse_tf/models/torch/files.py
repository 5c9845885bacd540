"""A module's weights as safetensors. Its code is never stored, so loading needs one like it."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import nn

from diverse_tf.errors import DiverseError, FileError, UnsavableError, brief
from diverse_tf.models.torch.copies import copied, unwrapped
from diverse_tf.models.torch.ensemble import Ensemble
from diverse_tf.models.torch.state import dense_state, load_dense_state

_ABOUT = "diverse_tf"


def save(module: nn.Module, path: Path) -> None:
    """Write its `state_dict`, with each sparse tensor as its indices and its values."""
    state = (module := unwrapped(module)).state_dict()
    if not all(isinstance(own, torch.Tensor) and not own.is_quantized for own in state.values()):
        raise UnsavableError("The module has a state that safetensors cannot hold.")
    about: dict[str, Any] = _build(module)
    if isinstance(module, Ensemble):
        about = _build(module.members[0]) | {
            "members": len(module.members),
            "output": module.output,
        }
    # Tied weights are each written, as `load_state_dict` expects them.
    plain = {
        name: tensor.to("cpu", copy=True).contiguous()
        for name, tensor in dense_state(module).items()
    }
    save_file(plain, path, {"format": "pt", _ABOUT: json.dumps(about)})


def load(path: Path, like: Any) -> nn.Module:
    """Into a copy of the module that is `like` it. That may be one of a list or a dict."""
    try:
        with safe_open(path, "pt") as file:
            about, names = json.loads((file.metadata() or {})[_ABOUT]), file.keys()
            state = {name: file.get_tensor(name) for name in names}
    except (OSError, SafetensorError, KeyError, ValueError) as error:
        raise FileError(f"{path} is not the file that was saved ({brief(error)}).") from error
    offered = (
        like.values() if isinstance(like, Mapping) else like if isinstance(like, list) else [like]
    )
    modules = [unwrapped(own) for own in offered if isinstance(own, nn.Module)]
    problem = "which no module that was given is built like" if modules else "but not its code"
    for module in (own for own in modules if _build(own).items() <= about.items()):
        made = [copied(module) for _ in range(about.get("members", 1))]
        whole = Ensemble(made, about["output"]).eval() if "members" in about else made[0]
        try:
            load_dense_state(whole, state)
        except RuntimeError:
            continue
        return whole
    raise DiverseError(
        f"{path} holds the weights of a {about['class']}, {problem}. Pass such a module: "
        "--model FILE.py:NAME, or dv.load(folder, model=module)."
    )


def _build(module: nn.Module) -> dict[str, Any]:
    """What tells two modules apart whose weights have the same shapes."""
    kinds = (type(own) for own in module.modules())
    layers = [own.__name__ for own in kinds if own.__module__.startswith("torch.nn")]
    return {"class": type(module).__name__, "layers": layers}
