"""Reading `.keras` and `.h5` files, and finding out whether Keras can save a model whole."""

import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras

from diverse_tf.errors import DiverseError, brief, listing
from diverse_tf.film.copies import leaving_no_trace
from diverse_tf.film.network import FilmNetwork
from diverse_tf.film.probe import agree, run_model


def load_model(
    path: Path, *, safe_mode: bool = True, custom_objects: Mapping[str, Any] | None = None
) -> keras.Model:
    """Keras's loader, with errors that name the way out."""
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
        with leaving_no_trace():
            return keras.saving.load_model(
                path, custom_objects=custom_objects, compile=False, safe_mode=safe_mode
            )
    except Exception as error:
        raise DiverseError(_explain(path, error)) from error


def reloaded(model: keras.Model, network: FilmNetwork) -> keras.Model:
    """`model` after a trip through a file, or an error if it does not come back the same."""
    steps = network.graph.steps
    activations = [step.op.activation for step in steps if step.unfused]
    known = [type(step.op) for step in steps if step.shared] + activations
    by_name = {x.__name__: x for x in known if hasattr(x, "__name__")}
    custom = listing(dict.fromkeys(step.op.name for step in steps if step.shared))
    advice = "Give each custom layer a get_config() with all its arguments, and **kwargs."
    try:
        with tempfile.TemporaryDirectory() as folder, leaving_no_trace():
            path = Path(folder, "model.keras")
            model.save(path)
            # Safe mode guards against other people's files; this one was written just above.
            copy = keras.saving.load_model(path, by_name, compile=False, safe_mode=False)
        outputs = [run_model(each, network.graph, network.probe) for each in (model, copy)]
    except Exception as error:
        raise DiverseError(
            f"Keras cannot save and reload {custom} ({brief(error)}). {advice}"
        ) from error
    if not agree(network.graph, *outputs):
        raise DiverseError(f"Saved and reloaded, {custom} predicts differently. {advice}")
    return copy


def _explain(path: Path, error: Exception) -> str:
    text = str(error)
    if "safe_mode" in text or "enable_unsafe_deserialization" in text:
        return (
            f"{path} holds Python code, such as a Lambda layer, which safe mode does not run. "
            "If you trust the file, pass --unsafe (in Python, safe_mode=False)."
        )
    if unknown := re.search(r"(?:Could not locate \w+|Unknown [\w ]+:) '([^']+)'", text):
        return (
            f"{path} uses the custom object {unknown[1]!r}. Name the file that defines it with "
            "--custom-objects FILE.py (in Python, import it or pass custom_objects=)."
        )
    # Keras reports a broken archive as a missing file.
    cause = "it is not a zip archive" if text.startswith("File not found") else brief(error)
    return f"{path} is corrupt or not a whole Keras model ({cause}). Save or copy it again."
