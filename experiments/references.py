"""The paper's reference models, trained once and kept."""

from pathlib import Path

import keras
from keras import layers

from diverse_tf.files.atomic import writing
from experiments.data import Data

CACHE = Path("runs/references")


def mnist_mlp(data: Data, seed: int = 0) -> keras.Model:
    path = CACHE / f"mnist_mlp_seed_{seed}.keras"
    if not path.exists():
        with writing(path) as partial:
            train_mlp(data, seed).save(partial)
    return keras.saving.load_model(path, compile=False)


def train_mlp(data: Data, seed: int) -> keras.Model:
    """Three Dense layers of 128 ELU units with dropout 0.2, stopped early on validation loss."""
    # A script owns its process, and Keras offers no other seed for the order of the batches.
    keras.utils.set_random_seed(seed)
    model = keras.Sequential([keras.Input(data.train[0].shape[1:]), layers.Flatten()], name="mlp")
    for _ in range(3):
        model.add(layers.Dense(128, activation="elu"))
        model.add(layers.Dropout(0.2))
    model.add(layers.Dense(10, activation="softmax"))
    model.compile(
        "adam", "sparse_categorical_crossentropy", metrics=["accuracy"], steps_per_execution=64
    )
    stop = keras.callbacks.EarlyStopping(patience=3, restore_best_weights=True)
    model.fit(
        *data.train, validation_data=data.val, batch_size=64, epochs=50, callbacks=[stop], verbose=2
    )
    return model
