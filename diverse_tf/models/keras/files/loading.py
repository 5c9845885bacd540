"""Read `.keras` and `.h5` files."""

import re
import tempfile
import traceback
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import keras

from diverse_tf.data.internals import layers_in
from diverse_tf.data.readers.npz import UNREADABLE
from diverse_tf.errors import DiverseError, brief
from diverse_tf.film.graph.copies import is_keras, preserving_random_state
from diverse_tf.models.keras.files.lost_names import explain_lost_name, lost_in, lost_while_loading
from diverse_tf.models.keras.files.saved_config import SavedConfig

_ONLY_IN_KERAS_2 = (
    "TFOpLambda",
    "SlicingOpLambda",
    "TensorFlowOpLayer",
    "Functional",
    "KerasLayer",
)


def load_model(
    path: Path,
    *,
    safe_mode: bool = True,
    custom_objects: Mapping[str, Any] | None = None,
    compiled: bool = False,
) -> keras.Model:
    """Load a model with Keras's loader, and turn its failures into errors that name a remedy.

    If the file does not load, a copy with its config mended for this Keras is tried. Unless the
    model is to be `compiled`, it comes without its optimizer, and `loss` is set to what the file
    records.
    """
    if not path.is_file():
        raise DiverseError(
            f"{path} is a folder. For a SavedModel, save the model again as model.keras."
            if path.is_dir()
            else f"There is no model file at {path}."
        )
    if path.suffix not in (".keras", ".h5", ".hdf5") or path.name.endswith(".weights.h5"):
        raise DiverseError(
            f"{path} is not named as a whole Keras model is, .keras or .h5. "
            "Save one with model.save('model.keras')."
        )
    try:
        saved = SavedConfig.read(path)
    except (*UNREADABLE, KeyError) as error:
        raise DiverseError(
            f"{path} is corrupt or not a whole Keras model ({brief(error)}). Save or copy it again."
        ) from error
    if not saved.config:
        raise DiverseError(f"{path} holds only weights. Save the model with model.save().")
    load = partial(
        keras.saving.load_model,
        custom_objects=custom_objects,
        compile=compiled,
        safe_mode=safe_mode,
    )
    with preserving_random_state(), tempfile.TemporaryDirectory() as folder:
        try:
            try:
                model = load(path)
            except Exception:
                model = load(saved.mended_copy(Path(folder)))
        except Exception as error:
            raise DiverseError(_explain(saved, error)) from error
    if name := lost_in(model):
        raise DiverseError(explain_lost_name(path, name))
    # Compiling needs the user's own losses and metrics, but the loss's name tells the task.
    if not compiled:
        object.__setattr__(model, "loss", saved.loss)
    return model


def packed(model: keras.Model) -> Callable[[], keras.Model]:
    """Return a picklable function that loads a copy of the model.

    Keras's own pickle would not find custom layers again.
    """
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.keras")
        model.save(path)
        return partial(_unpacked, path.read_bytes(), objects_of(model))


def _unpacked(content: bytes, custom_objects: Mapping[str, Any]) -> keras.Model:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.keras")
        path.write_bytes(content)
        # Safe mode guards against other people's files; this one is from the user's own worker.
        return load_model(path, safe_mode=False, custom_objects=custom_objects)


def objects_of(model: keras.Model) -> dict[str, Any]:
    """Return the `custom_objects` with which a model like this one loads."""
    layers = layers_in(model)
    candidates: list[Any] = [
        *map(type, layers),
        *(getattr(layer, "activation", None) for layer in layers),
    ]
    named = (candidate for candidate in candidates if hasattr(candidate, "__name__"))
    return {
        candidate.__name__: candidate for candidate in named if not is_keras(candidate.__module__)
    }


def _explain(saved: SavedConfig, error: Exception) -> str:
    """Return a message that says why the file did not load, with a remedy if one is known."""
    path = saved.path
    message = str(error)
    is_keras_2 = saved.is_keras_2
    if "safe_mode" in message or "enable_unsafe_deserialization" in message:
        return (
            f"{path} holds Python code, such as a Lambda layer, which safe mode does not run. "
            "If you trust the file, pass --unsafe (in Python, safe_mode=False)."
        )
    if name := lost_while_loading(error):
        return explain_lost_name(path, name)
    unknown = re.search(r"(?:Could not locate \w+|Unknown [\w ]+:) '([^']+)'", message)
    if unknown and not (is_keras_2 and unknown[1] in _ONLY_IN_KERAS_2):
        return (
            f"{path} uses the custom object {unknown[1]!r}. Name the file that defines it with "
            "--custom-objects FILE.py (in Python, import it or pass custom_objects=)."
        )
    if failure := _in_users_code(error):
        return f"{path} cannot be loaded, as your own code fails: {failure}."
    cause = f"Unknown layer {unknown[1]!r}" if unknown else brief(error)
    if is_keras_2:
        return (
            f"{path} is a Keras 2 file (version {saved.version}) that Keras 3 cannot load "
            f"({cause}). Build the same model in Keras 3, copy the weights with set_weights from "
            "tf_keras.models.load_model(path).get_weights(), and save it as .keras."
        )
    if _version_numbers(saved.version) > _version_numbers(keras.__version__):
        return (
            f"{path} was saved by Keras {saved.version}, and {keras.__version__} cannot load it "
            f"({cause}). Upgrade Keras."
        )
    return f"Keras cannot load {path} ({cause})."


def _in_users_code(error: BaseException) -> str | None:
    """Describe where the chain's first error arose, if the user's own code raised or called it."""
    earlier = error.__cause__ or error.__context__
    if earlier and (failure := _in_users_code(earlier)):
        return failure
    frames = [
        (frame.f_code.co_filename, line, frame.f_code.co_qualname)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if _is_layer(frame.f_locals.get("self", frame.f_locals.get("cls")))
        and not is_keras(frame.f_globals.get("__name__"))
    ]
    if not frames:
        return None
    file, line, function = frames[-1]
    return f"{type(error).__name__} in {function}, {Path(file).name} line {line} ({brief(error)})"


def _is_layer(owner: Any) -> bool:
    return issubclass(owner if isinstance(owner, type) else type(owner), keras.Layer)


def _version_numbers(version: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", version)[:3]]
