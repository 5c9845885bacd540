"""Save and load Keras models as .keras files."""

from collections.abc import Callable
from pathlib import Path

import keras

from diverse_tf.models.files import Loading, ModelFiles
from diverse_tf.models.keras.files.loading import load_model, packed


class KerasFiles(ModelFiles):
    """Saves a whole Keras model, with its layers and its weights."""

    suffix = ".keras"

    def save(self, plain: keras.Model, path: Path) -> None:
        plain.save(path)

    def load(self, path: Path, loading: Loading) -> keras.Model:
        return load_model(path, custom_objects=loading.custom_objects, safe_mode=loading.safe_mode)

    def packed(self, plain: keras.Model) -> Callable[[], keras.Model]:
        return packed(plain)
