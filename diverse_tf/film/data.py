"""Check a user's splits against a network, before any long work."""

from typing import Any

from diverse_tf.data.splits import Split, hold_out
from diverse_tf.errors import DiverseError
from diverse_tf.film.inputs import flat_inputs
from diverse_tf.film.network import FilmNetwork
from diverse_tf.tasks.labels import class_indices, unpack


def checked_splits(
    network: FilmNetwork, train: Any, val: Any, test: Any, seed: int
) -> dict[str, Split]:
    """The splits by name. Without `val`, part of `train` takes its place."""
    given = {"train": train, "test": test} | ({} if val is None else {"val": val})
    splits = {}
    for name, pair in given.items():
        x, y = unpack(pair, name)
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
