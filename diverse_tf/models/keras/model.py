"""How a Keras model that is to be searched takes data: `prepare` asks it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np
from keras import ops, tree

from diverse_tf.data.classes import check_class_count, encoded
from diverse_tf.data.columns import ColumnRoles, Feed, choose_columns, shaped, slots_of
from diverse_tf.data.prepare import Settled
from diverse_tf.data.splits import Split
from diverse_tf.data.tables import Table
from diverse_tf.errors import DiverseError, caveat, listing
from diverse_tf.film.graph.inputs import flat_inputs
from diverse_tf.film.graph.steps import Graph
from diverse_tf.film.graph.trace import trace
from diverse_tf.film.network import FilmNetwork
from diverse_tf.film.rebuild import rebuild
from diverse_tf.models.keras.images import ImageForm, input_shapes
from diverse_tf.models.keras.own_predict import check_own_predict
from diverse_tf.sets.fit_checks import fits_better
from diverse_tf.tasks import MultiLabel

_ROWS_AT_ONCE = 256


@dataclass(frozen=True, eq=False)
class KerasReader:
    """`model` is rebuilt with these options once its inputs are known, unless it is a network."""

    model: keras.Model | FilmNetwork
    latent_dim: int = 1
    seed: int = 0
    sites: str | Iterable[str] | None = None
    output: str | int | None = None
    output_kind: str = "auto"
    task: str = "auto"
    loss: str | None = None
    threshold: float | None = None
    top_k: float | None = None
    feeds: list[Feed] | None = None
    traced: Graph | None = None

    def for_table(self, table: Table, roles: ColumnRoles) -> Self:
        graph = self.model.graph if isinstance(self.model, FilmNetwork) else self._trace(table)
        feeds = choose_columns(slots_of(graph.inputs, graph.flat_inputs), table, roles)
        return replace(self, feeds=feeds, traced=graph)

    def read(self, table: Table, quiet: bool) -> Any:
        if self.feeds is None or (graph := self.traced) is None:
            return table.cells
        arrays = [feed.read(table) for feed in self.feeds]
        if not quiet:
            _note_unknown_words(graph, self.feeds, arrays)
        return tree.pack_sequence_as(graph.inputs, shaped(arrays, graph.flat_inputs))

    def read_images(self, folder: Path, size: Any) -> tuple[np.ndarray, list[str]]:
        graph = self.model.graph if isinstance(self.model, FilmNetwork) else None
        shapes = [spec.shape for spec in graph.flat_inputs] if graph else input_shapes(self.model)
        return ImageForm.of(shapes, size).whole(folder)

    def settle(
        self, x: Mapping[str, Any], y: Mapping[str, Any], classes: Sequence[Any] | None
    ) -> Settled[FilmNetwork]:
        y, names = encoded(y, classes)
        network = self.network(*next(iter(x.items())))
        network.check_unchanged()
        if isinstance(network.task, MultiLabel) and names is None:
            names = [*map(str, getattr(next(iter(y.values())), "columns", ()))] or None
        check_class_count(names, network.task)
        splits = {
            name: Split(flat_inputs(network.graph, x[name], f"{name} x"), _labels(network, y, name))
            for name in x
        }
        network = network.deciding_at(self.threshold, self.top_k, len(splits["test"]))
        if not network.task.decides and _are_zeros_and_ones(splits.values()):
            network = network.deciding_at(0.5, None, None)
            caveat(
                "two_values",
                "The model is audited as a regression. Its labels are all 0 or 1, so it decides 1 "
                "above 0.5. If its output is a logit, pass --task classification.",
            )
        if isinstance(self.model, keras.Model):
            check_own_predict(self.model, network, splits["test"].inputs)
        asked = partial(_prefers, network), partial(flat_inputs, network.graph)
        return Settled(network, network.task, splits, names, *asked)

    def network(self, split: str, example: Any) -> FilmNetwork:
        """Under the task's own decision rule."""
        if isinstance(self.model, FilmNetwork):
            return self.model
        return rebuild(
            self.model,
            latent_dim=self.latent_dim,
            seed=self.seed,
            sites=self.sites,
            output=self.output,
            output_kind=self.output_kind,
            task=self.task,
            loss=self.loss,
            example=example,
            example_name=f"{split} x",
        )

    def _trace(self, table: Table) -> Graph:
        """A subclassed model may declare no inputs; then it gets the table as one matrix."""
        try:
            return trace(self.model)
        except DiverseError:
            return trace(self.model, np.zeros((1, table.cells.shape[1]), np.float32))


def _labels(network: FilmNetwork, by_split: Mapping[str, Any], split: str) -> np.ndarray | None:
    """The audited output's, if the user has labels for every output as `fit` takes them."""
    y, names, output = by_split[split], network.graph.output_names, network.head.output
    if isinstance(y, dict) and names[output] in y:
        y = y[names[output]]
    elif isinstance(y, list | tuple) and len(y) == len(names) > 1 and hasattr(y[0], "__len__"):
        y = y[output]
    return None if y is None else network.task.targets(y, f"{split} y")


def _are_zeros_and_ones(splits: Iterable[Split]) -> bool:
    return all(split.labels is None or np.isin(split.labels, (0, 1)).all() for split in splits)


def _prefers(network: FilmNetwork, first: Any, second: Any, labels: np.ndarray | None) -> bool:
    """Its vocabularies decide; where they see no difference, the loss does."""
    graph = network.graph
    versions = [flat_inputs(graph, x) for x in (first, second)]
    unknown = [sum(len(words) for _, words, _ in _unknown_words(graph, x)) for x in versions]
    if unknown[0] != unknown[1] or labels is None:
        return unknown[0] < unknown[1]
    runs = np.array_split(np.arange(len(labels)), -(-len(labels) // _ROWS_AT_ONCE))
    logits = (
        np.concatenate([network.reference_logits(x, rows) for rows in runs]) for x in versions
    )
    predictions = (ops.convert_to_numpy(network.task.predict(part, ops)) for part in logits)
    return fits_better(network.task, labels, *predictions)


def _note_unknown_words(graph: Graph, feeds: Sequence[Feed], arrays: Sequence[np.ndarray]) -> None:
    for position, unknown, known in _unknown_words(graph, arrays):
        caveat(
            "unknown_words",
            f"The model does not know {listing(unknown, 4)} in column "
            f"{feeds[position].columns[0]!r}. It knows {listing(known, 4)}.",
        )


def _unknown_words(
    graph: Graph, arrays: Sequence[np.ndarray]
) -> Iterator[tuple[int, list[str], list[str]]]:
    """A lookup reads a word that it does not know as "other", without a sign. For each input that
    has any: its position, those words, and the ones that are known."""
    for position, (spec, array) in enumerate(zip(graph.flat_inputs, arrays, strict=True)):
        step = graph.sole_consumer(spec)
        if step is not None and type(step.op) is keras.layers.StringLookup:
            known = [str(word) for word in step.op.get_vocabulary(include_special_tokens=False)]
            if unknown := sorted(set(array.flat) - set(known)):
                yield position, unknown, known
