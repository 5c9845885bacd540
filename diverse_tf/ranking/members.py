"""The feature ranking of an audit: which features, on which rows, across which members."""

import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from diverse_tf.data.splits import Split
from diverse_tf.errors import DiverseError
from diverse_tf.ranking.features import Groups, column_names, grouped, image_patches
from diverse_tf.ranking.importance import loss_rises, permutations
from diverse_tf.sets.members import Advance

# Given rows, some members and the passes to come: those members' losses on such inputs.
LossesOn = Callable[[Split, np.ndarray, int], Callable[[Sequence[np.ndarray]], np.ndarray]]

# These keep a ranking about as cheap as the search, since its cost is their product.
_MOST_MEMBERS = 200
_MOST_UNASKED_FEATURES = 100
_MOST_ROWS = 4_000
_MOST_REPEATS = 5
_STREAM = 4


@dataclass(frozen=True)
class Features:
    """Each feature's flat columns, counted across the model's inputs."""

    columns: dict[str, list[int]]
    patch_grid: tuple[int, ...] | None = None
    patch_size: int | None = None

    def sha256(self) -> str:
        return hashlib.sha256(repr(self.columns).encode()).hexdigest()


@dataclass(frozen=True)
class FeatureOptions:
    """`audit` describes them."""

    rank_features: bool | None = None
    feature_names: Sequence[str] | None = None
    feature_groups: Groups | None = None
    patch_size: int | None = None

    @property
    def asked(self) -> bool:
        described = self.feature_names is not None or self.patch_size is not None
        wanted = self.rank_features or described or self.feature_groups
        return self.rank_features is not False and bool(wanted)

    def choose(
        self,
        inputs: Sequence[np.ndarray],
        input_names: Sequence[str],
        table_columns: Sequence[str] | None,
        channels_first: bool = False,
    ) -> Features | None:
        """None if nothing is to be ranked. Unasked, only the columns of a modest table are."""
        width = sum(array[:1].size for array in inputs)
        is_modest = all(array.ndim <= 2 for array in inputs) and width <= _MOST_UNASKED_FEATURES
        is_one_text = width == 1 and inputs[0].dtype.kind in "OSU"
        if self.rank_features is False or not (self.asked or (is_modest and not is_one_text)):
            return None
        if self.patch_size is not None:
            if len(inputs) > 1 or self.feature_names is not None or self.feature_groups is not None:
                raise DiverseError(
                    "patch_size is for one image input, without feature names or groups."
                )
            return _patches(inputs[0].shape[1:], self.patch_size, channels_first)
        names = table_columns if self.feature_names is None else self.feature_names
        if names is None:
            names = column_names(dict(zip(input_names, inputs, strict=True)))
        if isinstance(names, str) or len(names) != width:
            raise DiverseError(f"feature_names must list the model's {width:,} input columns.")
        columns = grouped([str(name) for name in names], self.feature_groups)
        return Features({str(name): part for name, part in columns.items()})


def evenly_spaced(members: int, most: int) -> np.ndarray:
    return np.linspace(0, members - 1, min(members, most)).round().astype(int)


def member_importances(
    losses_on: LossesOn, members: int, rows: Split, features: Features, seed: int, advance: Advance
) -> pd.DataFrame:
    """The rise of each member's loss, (members, features).

    The repeats are stacked into one copy of the rows, so that a feature takes a single pass.
    """
    chosen = evenly_spaced(members, _MOST_MEMBERS)
    kept = np.random.default_rng([seed, _STREAM]).permutation(len(rows))[:_MOST_ROWS]
    repeats = min(_MOST_REPEATS, _MOST_ROWS // len(kept))
    stacked = rows.take(np.tile(np.sort(kept), repeats))
    copies = [np.asarray(array) for array in stacked.inputs]
    donors = np.concatenate(list(permutations(len(kept), repeats, seed)))
    passes = len(chosen) * (len(features.columns) + 1)
    losses = losses_on(replace(stacked, inputs=tuple(copies)), chosen, passes)
    rises = loss_rises(losses, copies, features.columns.values(), [donors], advance)
    return pd.DataFrame(rises, pd.Index(chosen, name="member"), list(features.columns))


def _patches(shape: tuple[int, ...], size: int, channels_first: bool) -> Features:
    first = channels_first and len(shape) == 3
    columns = image_patches(shape, size, channels_first=first)
    grid = tuple(math.ceil(side / size) for side in (shape[1:] if first else shape[:2]))
    return Features(grouped(range(math.prod(shape)), columns), grid, int(size))
