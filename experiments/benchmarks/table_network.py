"""Write a public table, and a Keras network that takes its columns as they are."""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from experiments.networks import tables

_GROUPS = ["sex", "race"]
_EPOCHS = 8
_BATCH = 64


def write_network(name: str, folder: Path) -> list[str]:
    """Write the table and a model that encodes its columns. Return the flags of a review."""
    source, table = tables.TABLES[name], tables.read_table(name)
    y = source.is_positive(table[source.target]).to_numpy(int)
    x = table.drop(columns=[source.target, *source.left_out])
    places = np.arange(len(table)) / len(table)
    split = np.where(places < 0.6, "train", np.where(places < 0.75, "val", "test"))
    columns = {str(k): np.array(v[split == "train"].tolist())[:, None] for k, v in x.items()}
    columns = {
        k: v.astype(object if v.dtype.kind == "U" else "float32") for k, v in columns.items()
    }
    keras.utils.set_random_seed(0)
    model = _model(columns)
    rows = tf.data.Dataset.from_tensor_slices((columns, y[split == "train"]))
    model.fit(rows.shuffle(len(y)).batch(_BATCH), epochs=_EPOCHS, shuffle=False, verbose=0)
    model.save(folder / "model.keras")
    kept = table[[*dict.fromkeys([*x, *_GROUPS, source.target])]]
    kept.assign(id=table.index, part=split).to_csv(folder / "data.csv", index=False)
    roles = {"split": "part", "target": source.target, "id": "id", "group": ",".join(_GROUPS)}
    roles |= {"epochs": str(_EPOCHS), "batch-size": str(_BATCH)}
    return ["data.csv", *(f"--{flag}={value}" for flag, value in roles.items())]


def _model(columns: dict[str, np.ndarray]) -> keras.Model:
    inputs, encoded = {}, []
    for name, values in columns.items():
        is_text = values.dtype == object
        inputs[name] = keras.Input((1,), name=name, dtype="string" if is_text else "float32")
        if is_text:
            layer = keras.layers.StringLookup(
                vocabulary=sorted({*values.flat}), output_mode="one_hot"
            )
        else:
            layer = keras.layers.Normalization(mean=values.mean(), variance=values.var())
        encoded.append(keras.ops.cast(layer(inputs[name]), "float32"))
    hidden = keras.layers.Concatenate()(encoded)
    for units, activation in ((64, "relu"), (32, "relu"), (1, "sigmoid")):
        hidden = keras.layers.Dense(units, activation)(hidden)
    model = keras.Model(inputs, hidden)
    model.compile("adam", "binary_crossentropy")
    return model
