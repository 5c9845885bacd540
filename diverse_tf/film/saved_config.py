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

# Other versions of Keras wrote these, with values that change nothing.
_UNSET = (None, False)
_IDLE_VALUES = {"groups": 1, "dtype": "float32", "renorm_momentum": 0.99}
_ALWAYS_IDLE = (
    *("implementation", "input_length", "fused", "query_shape", "key_shape", "value_shape"),
    *("kernel_initializer", "kernel_regularizer", "kernel_constraint", "value_range"),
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

    def mended_copy(self, folder: Path) -> Path:
        """Without the settings that this Keras does not know and that mean nothing."""
        names = _slashed_names(self.config) if self.is_hdf5 else {}
        text = json.dumps(_mended(self.config, names))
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


def _mended(part: Any, names: dict[str, str]) -> Any:
    if isinstance(part, list):
        return [_mended(item, names) for item in part]
    if not isinstance(part, dict):
        return names.get(part, part)
    part = {key: _mended(value, names) for key, value in part.items()}
    if (known := _arguments(part)) is not None:
        settings = part["config"].items()
        part["config"] = {k: v for k, v in settings if k in known or not _is_idle(k, v)}
    return part


def _arguments(part: dict[str, Any]) -> set[str] | None:
    """Those of the class that `part` describes, if it is one of Keras's own."""
    name, is_own = part.get("class_name"), str(part.get("module") or "keras").startswith("keras")
    if not (is_own and isinstance(name, str) and isinstance(part.get("config"), dict)):
        return None
    for module in (keras.layers, keras.initializers, keras.regularizers):
        if inspect.isclass(kind := getattr(module, name, None)):
            inits = (vars(base)["__init__"] for base in kind.__mro__ if "__init__" in vars(base))
            return {key for init in inits for key in inspect.signature(init).parameters}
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
