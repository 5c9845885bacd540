"""`flip`: for chosen rows, the equally good model that decides each of them otherwise."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import pandas as pd

from diverse_tf.data.datasets import dataset_pair, is_dataset
from diverse_tf.data.splits import Split
from diverse_tf.engine.plan import engine_for
from diverse_tf.errors import MAX_SEED, DiverseError, check_choice, check_integer, check_number
from diverse_tf.film.data import checked_splits
from diverse_tf.film.export import export
from diverse_tf.film.network import FilmNetwork
from diverse_tf.film.rebuild import rebuild
from diverse_tf.report.progress import progress_bar
from diverse_tf.report.words import describe_flips
from diverse_tf.search.flips import FlipSearch
from diverse_tf.search.settings import COMPILERS
from diverse_tf.workflows.intake import Roles, check_classes, take_in

MAX_MODULATION_BYTES = 2**30

_SETUP_PASSES = 100


@dataclass(frozen=True, eq=False, repr=False)
class Flips:
    """The cheapest flip that was found for each row. `flip` makes one."""

    epsilon: float
    _table: pd.DataFrame
    _modulations: np.ndarray
    _network: FilmNetwork

    def __repr__(self) -> str:
        return describe_flips(self._table, self.epsilon)

    @property
    def table(self) -> pd.DataFrame:
        """A line per row of x. `flipped` means within ε; a dearer flip still has its cost."""
        return self._table.copy()

    def export(self, row: int) -> keras.Model:
        """The plain Keras model that flips this `row` of the table, within ε or not."""
        found = np.flatnonzero((self._table["row"] == row) & self._table["to_class"].notna())
        if not len(found):
            raise DiverseError(f"The table has no model that flips row {row!r}.")
        return export(self._network, self._modulations[found[0]])


def flip(
    model: keras.Model,
    x: Any,
    train: tuple[Any, Any],
    val: tuple[Any, Any] | None = None,
    *,
    epsilon: float = 0.01,
    threshold: float | None = None,
    seed: int = 0,
    sites: str | Iterable[str] | None = None,
    output: str | int | None = None,
    output_kind: str = "auto",
    compile: str = "auto",
    progress: bool | None = None,
) -> Flips:
    """For each row of `x`, look for the model that changes its decision at the least rise of the
    validation loss. The other arguments are those of `audit`.

    These models aim at the rows of `x`, so they say nothing about other rows.
    """
    epsilon, seed = check_number("epsilon", epsilon, 0), check_integer("seed", seed, 0, MAX_SEED)
    check_choice("compile", compile, COMPILERS)
    x = dataset_pair(x, "x")[0] if is_dataset(x) else x
    pairs, notes = take_in(model, {"train": train, "val": val, "test": (x, None)}, Roles())
    network = rebuild(
        model,
        latent_dim=1,
        seed=seed,
        sites=sites,
        output=output,
        output_kind=output_kind,
        example=pairs["train"][0],
        example_name="train x",
    ).deciding_at(threshold)
    check_classes(notes, network.head.classes)
    splits = checked_splits(network, pairs["train"], pairs.get("val"), pairs["test"], seed)
    return find_flips(network, splits, range(len(splits["test"])), epsilon, seed, compile, progress)


def find_flips(
    network: FilmNetwork,
    splits: Mapping[str, Split],
    numbers: Sequence[int],
    epsilon: float,
    seed: int,
    compiler: str,
    progress: bool | None,
) -> Flips:
    """Flip the rows of splits["test"], which the table calls by `numbers`."""
    train, val, inputs, count = splits["train"], splits["val"], splits["test"].inputs, len(numbers)
    if count > (most := MAX_MODULATION_BYTES // network.identity.nbytes):
        raise DiverseError(f"With this model, flip takes {most:,} rows at once, not {count:,}.")
    engine = engine_for(network, [train.inputs, val.inputs], _SETUP_PASSES + count, compiler)
    on_train = engine.load(train.inputs, train.labels, "train")
    on_val = engine.load(val.inputs, val.labels, "val")
    with progress_bar("Flipping", count, progress, unit="rows") as bar:
        found = FlipSearch(engine, on_train, on_val, inputs, epsilon, seed).run(bar.update)
    missing, within = found.to_class < 0, found.loss_increase <= epsilon
    columns = {
        "row": numbers,
        "flipped": within,
        "status": np.select(
            [within, missing], ["flipped", "not found"], "not found within epsilon"
        ),
        "loss_increase": np.where(missing, np.nan, found.loss_increase),
        "from_class": found.from_class,
        "to_class": pd.arrays.IntegerArray(found.to_class, missing),
    }
    return Flips(epsilon, pd.DataFrame(columns), found.modulations, network)
