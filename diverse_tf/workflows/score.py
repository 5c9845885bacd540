"""A stored set, applied to new rows a part at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.data.annotations import Texts
from diverse_tf.data.columns import Feed, choose_columns
from diverse_tf.data.datasets import dataset_pair, is_dataset
from diverse_tf.data.tables import Table
from diverse_tf.engine.evaluation import Engine
from diverse_tf.engine.plan import engine_for
from diverse_tf.errors import DiverseError, warn
from diverse_tf.film.inputs import flat_inputs
from diverse_tf.film.network import FilmNetwork
from diverse_tf.film.slots import packed, slots_of, warn_of_unknown_words
from diverse_tf.runs.folder import Run
from diverse_tf.workflows.intake import as_table, divided

_PART_FLOATS = 2**25
_PART_ROWS = 2**14


def scored(
    run: Run, network: FilmNetwork, modulations: np.ndarray, parts: Iterable[Any], id_column: Any
) -> Iterator[pd.DataFrame]:
    """The lines of `samples` for each of `parts`. `modulations` starts with the identity."""
    notes, engine, first = run.annotations, None, 0
    most = int(np.clip(_PART_FLOATS // (len(modulations) * network.head.classes), 1, _PART_ROWS))
    for part in parts:
        x, ids = _prepared(run, network, part, id_column, quiet=first > 0)
        inputs = flat_inputs(network.graph, x, "The new data")
        for start in range(0, len(inputs[0]), most):
            some = [array[start : start + most] for array in inputs]
            if notes.divide_by is not None:
                some = [divided(some[0], notes.divide_by)]
            engine = engine or _engine(run, network, some, len(modulations))
            probs = engine.predict(some, modulations)
            found = replace(
                run.rashomon_set, reference=probs[0], predictions=probs[1:], labels=None
            )
            table = found.samples.drop(columns="label")
            table["row"] += first
            first += len(table)
            yield notes.describing(table, {k: v[start : start + most] for k, v in ids.items()})


def _engine(run: Run, network: FilmNetwork, inputs: list[np.ndarray], passes: int) -> Engine:
    return engine_for(network, [inputs], passes, run.provenance["settings"]["compile"])


def _prepared(
    run: Run, network: FilmNetwork, data: Any, id_column: Any, quiet: bool
) -> tuple[Any, Texts]:
    table = dataset_pair(data, "x")[0] if is_dataset(data) else as_table(data, "x")
    if not isinstance(table, Table):
        if id_column is not None:
            raise DiverseError("An id column needs a table.")
        return table, {}
    names = [name for name in run.annotations.ids if table.get(name)]
    names = names if id_column is None else [id_column]
    feeds = run.annotations.feeds or _feeds(network, table, names, quiet)
    arrays = [feed.read(table) for feed in feeds]
    if not quiet:
        warn_of_unknown_words(network.graph, feeds, arrays)
    return packed(network.graph, arrays), {name: table.texts(name).tolist() for name in names}


def _feeds(network: FilmNetwork, table: Table, ids: list[str], quiet: bool) -> list[Feed]:
    taken = [table.find(name) for name in ids]
    feeds = choose_columns(slots_of(network.graph), table, None, taken, ())
    if not quiet and any(len(feed.columns) > 1 for feed in feeds):
        warn("The audit was given arrays, so these columns are taken in the order they come.")
    return feeds
