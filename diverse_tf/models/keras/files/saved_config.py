"""The record inside a model file, and a copy of the file that this Keras can read."""

import inspect
import json
import shutil
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import keras

from diverse_tf.data.internals import FUNCTIONAL_MODULE

_MODELS = ("Functional", "Model", "Sequential")
# Other versions of Keras wrote these, with values that change nothing.
_UNSET = (None, False)
_IDLE_VALUES = {"groups": 1, "dtype": "float32", "renorm_momentum": 0.99}
_ALWAYS_IDLE = (
    *("implementation", "input_length", "fused", "query_shape", "key_shape", "value_shape"),
    *("trainable", "kernel_initializer", "kernel_regularizer", "kernel_constraint", "value_range"),
)


@dataclass(frozen=True)
class SavedConfig:
    """`version` is that of the Keras that saved it, and `loss` is as the model was compiled."""

    path: Path
    is_hdf5: bool
    version: str
    config: Any
    loss: Any

    @classmethod
    def read(cls, path: Path) -> "SavedConfig":
        if h5py.is_hdf5(path):
            with h5py.File(path, "r") as file:
                facts = {
                    k: v.decode() if isinstance(v, bytes) else v for k, v in file.attrs.items()
                }
            config, training = (
                json.loads(facts.get(f"{k}_config", "{}")) for k in ("model", "training")
            )
            return cls(path, True, facts.get("keras_version", ""), config, training.get("loss"))
        with zipfile.ZipFile(path) as archive:
            config, about = (json.loads(archive.read(f"{n}.json")) for n in ("config", "metadata"))
        loss = (config.get("compile_config") or {}).get("loss")
        return cls(path, False, about.get("keras_version", ""), config, loss)

    @property
    def is_keras_2(self) -> bool:
        return self.version[:2] in ("1.", "2.")

    def mended_copy(self, folder: Path) -> Path:
        """Without the settings that this Keras does not know and that mean nothing."""
        names = _slashed_names(self.config) if self.is_hdf5 else {}
        text = json.dumps(self._mended(self.config, names))
        if self.is_hdf5:
            with h5py.File(copy := shutil.copyfile(self.path, folder / "model.h5"), "r+") as file:
                file.attrs["model_config"] = text
            return copy
        copy = folder / "model.keras"
        with zipfile.ZipFile(self.path) as given, zipfile.ZipFile(copy, "w") as mended:
            mended.writestr("config.json", text)
            for name in set(given.namelist()) - {"config.json"}:
                with given.open(name) as source, mended.open(name, "w", force_zip64=True) as target:
                    shutil.copyfileobj(source, target)
        return copy

    def _mended(self, part: Any, names: dict[str, str]) -> Any:
        if isinstance(part, list):
            return [self._mended(item, names) for item in part]
        if not isinstance(part, dict):
            return names.get(part, part)
        part = {key: self._mended(value, names) for key, value in part.items()}
        if self.is_keras_2 and isinstance(part.get("config"), dict) and "class_name" in part:
            _from_keras_2(part)
        if (known := _arguments(part)) is not None:
            settings = part["config"].items()
            part["config"] = {k: v for k, v in settings if k in known or not _is_idle(k, v)}
        return part


def _from_keras_2(part: dict[str, Any]) -> None:
    """What Keras 3 says otherwise. It translates by itself only the parts that name no module."""
    kind, config = part["class_name"], part["config"]
    if kind == "Functional" and "module" in part:
        part["module"] = FUNCTIONAL_MODULE
    if (
        "module" in part
        and (shape := config.pop("batch_input_shape", None))
        and kind == "InputLayer"
    ):
        config["batch_shape"] = shape
    if kind == "BatchNormalization" and isinstance(axes := config.get("axis"), list):
        config["axis"] = axes[0] if len(axes) == 1 else axes
    if kind in _MODELS:
        _renumber_calls(config.get("layers", []))
        for ends in ("input_layers", "output_layers"):
            if isinstance(config.get(ends), list) and len(config[ends]) == 1:
                config[ends] = config[ends][0]  # one tensor, and not a list of one


def _renumber_calls(layers: list[dict[str, Any]]) -> None:
    """Keras 2 counts a nested model's own graph as its first call."""
    nodes = [node for layer in layers for node in layer.get("inbound_nodes", ())]
    for name in (layer["config"]["name"] for layer in layers if layer["class_name"] in _MODELS):
        uses = [
            use for node in nodes for use in node if isinstance(use, list) and use[:1] == [name]
        ]
        if all(use[1] > 0 for use in uses):
            for use in uses:
                use[1] -= 1


def _arguments(part: dict[str, Any]) -> set[str] | None:
    """Those of the class that `part` describes, if it is one of Keras's own."""
    name, is_own = part.get("class_name"), str(part.get("module") or "keras").startswith("keras")
    if not (is_own and isinstance(name, str) and isinstance(part.get("config"), dict)):
        return None
    for module in (keras.layers, keras.initializers, keras.regularizers):
        if inspect.isclass(kind := getattr(module, name, None)):
            known: set[str] = set()
            for init in (
                vars(base)["__init__"] for base in kind.__mro__ if "__init__" in vars(base)
            ):
                known |= (parameters := inspect.signature(init).parameters).keys()
                if not any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
                    break  # it passes nothing else on to its base
            return known
    return None


def _is_idle(key: str, value: Any) -> bool:
    is_unset = any(value is unset for unset in _UNSET)
    return is_unset or key in _ALWAYS_IDLE or (key in _IDLE_VALUES and value == _IDLE_VALUES[key])


def _slashed_names(part: Any) -> dict[str, str]:
    """Keras 3 refuses a "/" in a name. An .h5 file's weights go by order, so renaming is safe."""
    if not isinstance(part, dict | list):
        return {}
    children = part.values() if isinstance(part, dict) else part
    found = {old: new for child in children for old, new in _slashed_names(child).items()}
    name = part.get("name") if isinstance(part, dict) else None
    return (
        found | {name: name.replace("/", "_")} if isinstance(name, str) and "/" in name else found
    )
