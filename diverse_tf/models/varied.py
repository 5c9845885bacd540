"""The members that a search or a forecast finds: modulations of one network."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd

from diverse_tf.data.annotations import Annotations
from diverse_tf.data.files.atomic import writing
from diverse_tf.data.files.spill import stacked
from diverse_tf.data.row_views import divided
from diverse_tf.data.splits import Split
from diverse_tf.errors import check_number
from diverse_tf.film.export import export, storable_reference
from diverse_tf.film.graph.inputs import flat_inputs
from diverse_tf.film.network import FilmNetwork
from diverse_tf.models.keras.engine.evaluation import Engine
from diverse_tf.models.keras.engine.plan import engine_for
from diverse_tf.models.keras.engine.sensitivity import layerwise_sensitivity
from diverse_tf.models.keras.model import KerasReader
from diverse_tf.models.members import Advance, Members, RowLosses, not_searched
from diverse_tf.models.rows import Rows
from diverse_tf.runs.folder import REFERENCE
from diverse_tf.search.flips import Asked, find_flips
from diverse_tf.sets.rashomon_set import RashomonSet

_PART_FLOATS = 2**25
_PART_ROWS = 2**14


def latent_columns(latent_dim: int) -> list[str]:
    return [f"z_{index}" for index in range(latent_dim)]


@dataclass(frozen=True, eq=False)
class FilmMembers(Members):
    """`given` is each member's z, (members, latent_dim), or its whole modulation."""

    network: FilmNetwork
    given: np.ndarray
    compiler: str
    _engines: dict[Any, tuple[int, Engine]] = field(default_factory=dict)

    @classmethod
    def of(
        cls, network: FilmNetwork, found: RashomonSet, modulations: np.ndarray | None, compiler: str
    ) -> "FilmMembers":
        """Without `modulations`, the candidate table has each z."""
        if modulations is None:
            z = found.candidates[latent_columns(network.latent_dim)].to_numpy(float)
            return cls(network, z[found.members], compiler)
        return cls(network, modulations.astype(np.float32, copy=False), compiler)

    def arrays(self) -> dict[str, np.ndarray]:
        direct = {"modulations": self.given} if self.given.ndim == 3 else {}
        return {"projections": self.network.projections, **direct}

    def save(self, folder: Path) -> None:
        if (model := storable_reference(self.network)) is not None:
            with writing(folder / REFERENCE) as path:
                model.save(path)

    def reader(self, annotations: Annotations) -> KerasReader:
        return KerasReader(self.network, feeds=annotations.feeds, traced=self.network.graph)

    def predict(self, x: Any, divide_by: float | None = None) -> Iterator[np.ndarray]:
        network = self.network
        network.check_unchanged()
        inputs = flat_inputs(network.graph, x, "The new data")
        modulations = np.array([network.identity, *map(self._modulation, range(len(self.given)))])
        most = int(np.clip(_PART_FLOATS // (len(modulations) * network.task.width), 1, _PART_ROWS))
        most = math.ceil(len(inputs[0]) / math.ceil(len(inputs[0]) / most))  # so none is padding
        for start in range(0, len(inputs[0]), most):
            some = [array[start : start + most] for array in inputs]
            some = some if divide_by is None else [divided(some[0], divide_by)]
            shapes = tuple(array.shape[1:] for array in some)
            # An engine is planned for a number of rows. It serves fewer too, but more only slowly.
            if shapes not in self._engines or self._engines[shapes][0] < len(some[0]):
                engine = engine_for(network, [some], len(modulations), self.compiler)
                self._engines[shapes] = len(some[0]), engine
            yield self._engines[shapes][1].predict(some, modulations)

    def export(self, member: int) -> keras.Model:
        return export(self.network, self._modulation(member))

    def on_validation(self, val: Split | None) -> tuple[np.ndarray, np.ndarray]:
        engine, rows = self._loaded(val, count := len(self.given))
        parts = engine.probabilities(rows, map(self._modulation, range(count)))
        shape = count, *rows.reference.shape
        return rows.reference, stacked((part for _, part in parts), shape, None)

    def sensitivity(self, val: Split | None, chosen: np.ndarray, advance: Advance) -> pd.DataFrame:
        if not self.network.sites:
            not_searched("Sensitivity")
        engine, rows = self._loaded(val, len(chosen) * (len(self.network.sites) + 1))
        members = map(self._modulation, chosen)
        return layerwise_sensitivity(engine, rows, members, len(chosen), advance)

    def flip(
        self,
        splits: Callable[[str], Split],
        rows: Sequence[int],
        epsilon: Any,
        guards: Any,
        seed: int,
        advance: Advance,
    ) -> tuple[pd.DataFrame, "FilmMembers"]:
        if not self.network.sites:
            not_searched("Flipping")
        given = [splits(name) for name in ("train", "val", "test")]
        self.network.check_unchanged()
        options = Asked(check_number("epsilon", epsilon, 0), guards, seed), self.compiler, advance
        table, modulations = find_flips(self.network, given, np.array(rows), *options)
        table.insert(0, "row", rows)
        return table, FilmMembers(self.network, modulations, self.compiler)

    def losses_on(self, like: Split, passes: int) -> RowLosses:
        """For about `passes` passes over rows like these."""
        engine = engine_for(self.network, [like.inputs], passes, self.compiler)
        modulation = cache(self._modulation)
        return lambda rows, chosen: engine.row_losses(rows, np.array([*map(modulation, chosen)]))

    def _modulation(self, member: int) -> np.ndarray:
        given = self.given[member]
        return given if given.ndim == 2 else self.network.modulations(given[None])[0]

    def _loaded(self, val: Split | None, passes: int) -> tuple[Engine, Rows]:
        assert val is not None, "a search always keeps its validation rows"
        self.network.check_unchanged()
        engine = engine_for(self.network, [val.inputs], passes, self.compiler)
        return engine, engine.load_split(val, "val")
