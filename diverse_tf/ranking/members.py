"""Rank the features in an audit: choose which features, on which rows, across which members."""

import hashlib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.data.prepared import Data
from diverse_tf.data.splits import Split, evenly_spaced
from diverse_tf.errors import DiverseError
from diverse_tf.models.rows import Advance, RowLosses
from diverse_tf.ranking import racing
from diverse_tf.ranking.features import column_names, grouped, image_patches
from diverse_tf.ranking.importance import permutations
from diverse_tf.ranking.rises import Rises
from diverse_tf.ranking.summary import FeatureRanking, summarise

# It is told what the rows are like, and about how many passes of one member there will be.
LossesOn = Callable[[Split, int], RowLosses]

# The work of an exhaustive ranking is their product.
_MOST_MEMBERS = 200
_MOST_UNASKED_FEATURES = 100
_MOST_ROWS = 4_000
_MOST_REPEATS = 5
_RACED_UP_TO = 0.5  # of that work; a smaller saving is not worth an estimate
_STREAM = 4


@dataclass(frozen=True)
class Features:
    """Hold each feature's flat columns, counted across the model's inputs."""

    columns: dict[str, list[int]]
    patch_grid: tuple[int, ...] | None = None
    patch_size: int | None = None
    exhaustive: bool = False

    def sha256(self) -> str:
        """Return a digest of the columns, and of whether the ranking is exhaustive."""
        encoded = repr(self.columns).encode()
        if self.exhaustive:
            encoded += b"!"
        return hashlib.sha256(encoded).hexdigest()


def is_asked(options: Mapping[str, Any]) -> bool:
    """Return whether the user asked for a ranking, outright or by an option that only it reads.

    `rank_features=False` overrides the others. Here and below, `options` hold the `RankingOptions`.
    """
    described = options["feature_names"] is not None or options["patch_size"] is not None
    wanted = options["rank_features"] or options["feature_groups"] or options["exhaustive_ranking"]
    return options["rank_features"] is not False and bool(wanted or described)


def features_to_rank(
    options: Mapping[str, Any],
    inputs: Sequence[np.ndarray],
    input_names: Sequence[str],
    table_columns: Sequence[str] | None,
    channels_first: bool = False,
) -> Features | None:
    """Return the features that the `options` describe, or None if there is to be no ranking.

    Unasked, only a modest table's columns are ranked. The features are an image's patches, or else
    columns and the user's groups of them. The columns' names come from the option `feature_names`,
    or else from `table_columns`, or else from the `input_names`.
    """
    width = sum(array[:1].size for array in inputs)
    is_modest = all(array.ndim <= 2 for array in inputs) and width <= _MOST_UNASKED_FEATURES
    is_one_text = width == 1 and inputs[0].dtype.kind in "OSU"
    if options["rank_features"] is False or not (
        is_asked(options) or (is_modest and not is_one_text)
    ):
        return None
    if options["patch_size"] is not None:
        if (
            len(inputs) > 1
            or options["feature_names"] is not None
            or options["feature_groups"] is not None
        ):
            raise DiverseError(
                "patch_size is for one image input, without feature names or groups."
            )
        features = patches(inputs[0].shape[1:], options["patch_size"], channels_first)
        return replace(features, exhaustive=bool(options["exhaustive_ranking"]))
    names = table_columns if options["feature_names"] is None else options["feature_names"]
    if names is None:
        names = column_names(dict(zip(input_names, inputs, strict=True)))
    if isinstance(names, str) or len(names) != width:
        raise DiverseError(f"feature_names must list the model's {width:,} input columns.")
    groups = grouped([str(name) for name in names], options["feature_groups"])
    columns = {str(name): positions for name, positions in groups.items()}
    return Features(columns, exhaustive=bool(options["exhaustive_ranking"]))


def ranked(
    losses_on: LossesOn, members: int, data: Data, features: Features, seed: int, advance: Advance
) -> tuple[FeatureRanking, dict[str, Any]]:
    """Rank the features by permutation importance, and return that with its part of the summary.

    An importance is the rise of a member's loss when one of the user's columns is shuffled, ahead
    of any `preprocess`. The repeats are stacked into one copy of the rows, so that a feature takes
    a single pass. Where it saves enough, the importances are *raced*: estimated from samples of the
    rows, which grow only while a feature's rank is in doubt.

    `members` is the size of the set, and `advance` moves the progress bar by a feature.
    """
    chosen_members = evenly_spaced(members, _MOST_MEMBERS)
    rows = data.splits.get("val", data.splits["test"])
    kept_rows = np.random.default_rng([seed, _STREAM]).permutation(len(rows))[:_MOST_ROWS]
    repeats = min(_MOST_REPEATS, _MOST_ROWS // len(kept_rows))
    stacked = rows.take(np.tile(np.sort(kept_rows), repeats))
    raw_rows = replace(stacked, inputs=tuple(map(np.asarray, stacked.as_given.inputs)))
    donors = np.concatenate(list(permutations(len(kept_rows), repeats, seed)))
    shape = len(chosen_members), len(features.columns), len(stacked)
    share = 1 if features.exhaustive else racing.share_of_the_work(*shape)
    is_raced = share <= _RACED_UP_TO
    # Each member takes a pass for each feature, and one over the unshuffled rows.
    passes = round(shape[0] * (shape[1] + 1) * (share if is_raced else 1))
    losses = losses_on(stacked, passes)
    rises = Rises(
        losses, chosen_members, [*features.columns.values()], raw_rows, donors, data.inputs_of
    )
    if is_raced:
        mean_rises, errors = racing.raced(rises, seed, advance)
    else:
        mean_rises, errors = _exhaustive(rises, advance)
    importances = pd.DataFrame(
        mean_rises, pd.Index(chosen_members, name="member"), list(features.columns)
    )
    ranking, facts = summarise(importances, errors, features.patch_grid)
    return ranking, {"ranking": facts, "ranking_measured": rises.measured / math.prod(shape)}


def _exhaustive(rises: Rises, advance: Advance) -> tuple[np.ndarray, np.ndarray]:
    """Return the importances measured on every member and row, and standard errors of 0."""
    members, features, _ = rises.shape
    importances = np.empty((members, features))
    for feature in range(features):
        importances[:, feature] = rises.of(np.arange(members), feature).mean(axis=1, dtype=float)
        advance(1)
    return importances, np.zeros(features)


def patches(shape: tuple[int, ...], size: int, channels_first: bool) -> Features:
    """Return the square patches of an image of `shape` as features."""
    has_leading_channels = channels_first and len(shape) == 3
    columns = image_patches(shape, size, channels_first=has_leading_channels)
    sides = shape[1:] if has_leading_channels else shape[:2]
    grid = tuple(math.ceil(side / size) for side in sides)
    return Features(grouped(range(math.prod(shape)), columns), grid, int(size))
