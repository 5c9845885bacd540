"""Permutation importance of many members at once, on the compiled engine."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from diverse_tf.data.splits import Split
from diverse_tf.engine.plan import engine_for
from diverse_tf.errors import DiverseError
from diverse_tf.film.graph import Graph
from diverse_tf.film.network import FilmNetwork
from diverse_tf.ranking.features import Groups, column_names, grouped, image_patches, permuted
from diverse_tf.ranking.importance import permutations
from diverse_tf.report.progress import progress_bar

# These keep a ranking about as cheap as the search, since its cost is their product.
MOST_MEMBERS = 200
_MOST_UNASKED_FEATURES = 100
_MOST_ROWS = 4_000
_MOST_REPEATS = 5
_STREAM = 4


@dataclass(frozen=True)
class Features:
    """Each feature's flat columns, counted across the model's inputs."""

    columns: dict[str, list[int]]
    patch_grid: tuple[int, ...] | None = None

    def sha256(self) -> str:
        return hashlib.sha256(repr(self.columns).encode()).hexdigest()


def choose_features(
    graph: Graph,
    inputs: Sequence[np.ndarray],
    table_columns: Sequence[str] | None,
    wanted: bool | None,
    names: Sequence[str] | None,
    groups: Groups | None,
    patch_size: int | None,
) -> Features | None:
    """None if nothing is to be ranked. Unasked, only the columns of a modest table are."""
    if wanted is False:
        return None
    if patch_size is not None:
        if len(inputs) > 1 or names is not None or groups is not None:
            raise DiverseError(
                "patch_size is for one image input, without feature names or groups."
            )
        return _patches(graph, inputs[0].shape[1:], patch_size)
    width = sum(array[0].size for array in inputs)
    is_table = all(array.ndim <= 2 for array in inputs)
    if not (
        wanted or names is not None or groups or (is_table and width <= _MOST_UNASKED_FEATURES)
    ):
        return None
    names = table_columns if names is None else names
    if names is None:
        keys = [spec.name for spec in graph.flat_inputs] if len(inputs) > 1 else ["x"]
        if isinstance(graph.inputs, dict) and len(graph.inputs) == len(inputs):
            keys = sorted(graph.inputs)
        names = column_names(dict(zip(keys, inputs, strict=True)))
    if isinstance(names, str) or len(names) != width:
        raise DiverseError(f"feature_names must list the model's {width:,} input columns.")
    columns = grouped([str(name) for name in names], groups)
    return Features({str(name): part for name, part in columns.items()})


def member_importances(
    network: FilmNetwork,
    val: Split,
    modulations: np.ndarray,
    features: Features,
    compiler: str,
    seed: int,
    progress: bool | None,
) -> pd.DataFrame:
    """The rise of each member's loss, (members, features).

    The repeats are stacked into one copy of the rows, whose prefix serves all members.
    """
    kept = np.random.default_rng([seed, _STREAM]).permutation(len(val))[:_MOST_ROWS]
    repeats = min(_MOST_REPEATS, _MOST_ROWS // len(kept))
    stacked = val.take(np.tile(np.sort(kept), repeats))
    copies = [np.asarray(array) for array in stacked.inputs]
    donors = np.concatenate(list(permutations(len(kept), repeats, seed)))
    passes = len(modulations) * (len(features.columns) + 1)
    engine = engine_for(network, [copies], passes, compiler)

    def losses(inputs: Sequence[np.ndarray]) -> np.ndarray:
        return engine.score_once(inputs, stacked.labels, modulations).loss

    baseline, parts = losses(copies), features.columns.values()
    with progress_bar("Ranking features", len(parts), progress, parts, unit="features") as bar:
        rises = [losses(permuted(copies, part, donors)) - baseline for part in bar]
    return pd.DataFrame(np.transpose(rises), columns=list(features.columns))


def _patches(graph: Graph, shape: tuple[int, ...], size: int) -> Features:
    layouts = (step.op.data_format for step in graph.steps if hasattr(step.op, "kernel_size"))
    first = len(shape) == 3 and next(layouts, None) == "channels_first"
    columns = image_patches(shape, size, channels_first=first)
    grid = tuple(math.ceil(side / size) for side in (shape[1:] if first else shape[:2]))
    return Features(grouped(range(math.prod(shape)), columns), grid)
