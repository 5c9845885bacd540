"""Check a user's splits against a network, before any long work."""

from typing import Any

import pandas as pd

from diverse_tf.errors import DiverseError, listing
from diverse_tf.files.splits import Split, hold_out
from diverse_tf.film.inputs import flat_inputs
from diverse_tf.film.network import FilmNetwork
from diverse_tf.multiplicity.labels import class_indices, unpack


def checked_splits(
    network: FilmNetwork, train: Any, val: Any, test: Any, seed: int
) -> dict[str, Split]:
    """The splits by name. Without `val`, part of `train` takes its place."""
    given = {"train": train, "test": test} | ({} if val is None else {"val": val})
    splits = {}
    for name, pair in given.items():
        x, y = unpack(pair, name)
        if len(network.graph.flat_inputs) == 1 and not isinstance(network.graph.inputs, dict):
            x = _in_training_order(x, train[0], name)
        inputs = flat_inputs(network.graph, x, f"{name} x")
        labels = (
            None
            if y is None
            else class_indices(_labels(network, y), network.head.classes, f"{name} y")
        )
        if labels is not None and len(labels) != len(inputs[0]):
            raise DiverseError(f"{name} has {len(inputs[0]):,} rows but {len(labels):,} labels.")
        splits[name] = Split(inputs, labels)
    if val is None:
        splits["train"], splits["val"] = hold_out(splits["train"], seed)
    return {name: splits[name] for name in ("train", "val", "test")}


def _labels(network: FilmNetwork, y: Any) -> Any:
    """The audited output's labels, if `y` has them for every output as `fit` takes them."""
    names, output = network.graph.output_names, network.head.output
    if isinstance(y, dict) and names[output] in y:
        return y[names[output]]
    is_per_output = isinstance(y, list | tuple) and len(y) == len(names) > 1
    return y[output] if is_per_output and hasattr(y[0], "__len__") else y


def _in_training_order(x: Any, train_x: Any, name: str) -> Any:
    if not (isinstance(x, pd.DataFrame) and isinstance(train_x, pd.DataFrame)):
        return x
    if odd := set(x.columns) ^ set(train_x.columns):
        raise DiverseError(
            f"{name} x and train x differ in the columns {listing(sorted(map(str, odd)))}."
        )
    return x if x.columns.equals(train_x.columns) else x[train_x.columns]
