"""Read the config inside a model file, and make a copy of the file that this Keras can read."""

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
_NO_EFFECT_VALUES = {"groups": 1, "dtype": "float32", "renorm_momentum": 0.99}
_NO_EFFECT_KEYS = (
    *("implementation", "input_length", "fused", "query_shape", "key_shape", "value_shape"),
    *("trainable", "kernel_initializer", "kernel_regularizer", "kernel_constraint", "value_range"),
)


@dataclass(frozen=True)
class SavedConfig:
    """This is what a model file records of its model.

    `version` is that of the Keras that saved it, and `loss` is as the model was compiled.
    """

    path: Path
    is_hdf5: bool
    version: str
    config: Any
    loss: Any

    @classmethod
    def read(cls, path: Path) -> "SavedConfig":
        """Read the config of a `.keras` or HDF5 file, without building the model."""
        if h5py.is_hdf5(path):
            with h5py.File(path, "r") as file:
                attrs = {
                    key: value.decode() if isinstance(value, bytes) else value
                    for key, value in file.attrs.items()
                }
            config, training = (
                json.loads(attrs.get(f"{section}_config", "{}"))
                for section in ("model", "training")
            )
            return cls(path, True, attrs.get("keras_version", ""), config, training.get("loss"))
        with zipfile.ZipFile(path) as archive:
            config, metadata = (
                json.loads(archive.read(f"{name}.json")) for name in ("config", "metadata")
            )
        loss = (config.get("compile_config") or {}).get("loss")
        return cls(path, False, metadata.get("keras_version", ""), config, loss)

    @property
    def is_keras_2(self) -> bool:
        """Whether Keras 2 or older saved the file."""
        return self.version[:2] in ("1.", "2.")

    def mended_copy(self, folder: Path) -> Path:
        """Write a copy of the file that this Keras can read into `folder`, and return its path.

        The copy drops the settings that this Keras does not know and that have no effect.
        """
        renames = _slashed_names(self.config) if self.is_hdf5 else {}
        text = json.dumps(self._mended(self.config, renames))
        if self.is_hdf5:
            copy = shutil.copyfile(self.path, folder / "model.h5")
            with h5py.File(copy, "r+") as file:
                file.attrs["model_config"] = text
            return copy
        copy = folder / "model.keras"
        with zipfile.ZipFile(self.path) as original, zipfile.ZipFile(copy, "w") as mended:
            mended.writestr("config.json", text)
            for name in set(original.namelist()) - {"config.json"}:
                with (
                    original.open(name) as source,
                    mended.open(name, "w", force_zip64=True) as target,
                ):
                    shutil.copyfileobj(source, target)
        return copy

    def _mended(self, part: Any, renames: dict[str, str]) -> Any:
        """Return a copy of a `part` of the config that this Keras can read, at every depth.

        Names are replaced by their `renames`, and Keras 2's forms are translated. A setting is
        dropped if its class does not take it and it has no effect.
        """
        if isinstance(part, list):
            return [self._mended(child, renames) for child in part]
        if not isinstance(part, dict):
            return renames.get(part, part)
        part = {key: self._mended(value, renames) for key, value in part.items()}
        if self.is_keras_2 and isinstance(part.get("config"), dict) and "class_name" in part:
            _from_keras_2(part)
        if (accepted := _arguments(part)) is not None:
            settings = part["config"].items()
            part["config"] = {
                key: value
                for key, value in settings
                if key in accepted or not _has_no_effect(key, value)
            }
        return part


def _from_keras_2(part: dict[str, Any]) -> None:
    """Translate the config of one object from Keras 2 to Keras 3, in place.

    Keras 3 translates by itself only the parts that name no module.
    """
    class_name = part["class_name"]
    config = part["config"]
    if class_name == "Functional" and "module" in part:
        part["module"] = FUNCTIONAL_MODULE
    if "module" in part:
        shape = config.pop("batch_input_shape", None)
        if shape and class_name == "InputLayer":
            config["batch_shape"] = shape
    if class_name == "BatchNormalization" and isinstance(axes := config.get("axis"), list):
        config["axis"] = axes[0] if len(axes) == 1 else axes
    if class_name in _MODELS:
        _renumber_calls(config.get("layers", []))
        for key in ("input_layers", "output_layers"):
            if isinstance(config.get(key), list) and len(config[key]) == 1:
                config[key] = config[key][0]  # one tensor, and not a list of one


def _renumber_calls(layers: list[dict[str, Any]]) -> None:
    """Renumber the calls of nested models: Keras 2 counts a model's own graph as its first call."""
    nodes = [node for layer in layers for node in layer.get("inbound_nodes", ())]
    for name in (layer["config"]["name"] for layer in layers if layer["class_name"] in _MODELS):
        # A use is [layer name, number of the call, ...].
        uses = [
            use for node in nodes for use in node if isinstance(use, list) and use[:1] == [name]
        ]
        if all(use[1] > 0 for use in uses):
            for use in uses:
                use[1] -= 1


def _arguments(part: dict[str, Any]) -> set[str] | None:
    """Return the arguments of the class that `part` describes, or None if it is not Keras's."""
    name = part.get("class_name")
    is_from_keras = str(part.get("module") or "keras").startswith("keras")
    if not (is_from_keras and isinstance(name, str) and isinstance(part.get("config"), dict)):
        return None
    for module in (keras.layers, keras.initializers, keras.regularizers):
        keras_class = getattr(module, name, None)
        if inspect.isclass(keras_class):
            accepted: set[str] = set()
            for base in keras_class.__mro__:
                if "__init__" not in vars(base):
                    continue
                parameters = inspect.signature(vars(base)["__init__"]).parameters
                accepted |= parameters.keys()
                if not any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
                    break  # it passes nothing else on to its base
            return accepted
    return None


def _has_no_effect(key: str, value: Any) -> bool:
    """Return whether a setting that this Keras does not take can be dropped without harm."""
    is_unset = any(value is unset for unset in _UNSET)
    return (
        is_unset
        or key in _NO_EFFECT_KEYS
        or (key in _NO_EFFECT_VALUES and value == _NO_EFFECT_VALUES[key])
    )


def _slashed_names(part: Any) -> dict[str, str]:
    """Map each name with a "/", which Keras 3 refuses, to a name without one.

    An .h5 file's weights go by order, so renaming is safe.
    """
    if not isinstance(part, dict | list):
        return {}
    children = part.values() if isinstance(part, dict) else part
    renames = {old: new for child in children for old, new in _slashed_names(child).items()}
    name = part.get("name") if isinstance(part, dict) else None
    if isinstance(name, str) and "/" in name:
        renames[name] = name.replace("/", "_")
    return renames
