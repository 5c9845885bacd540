"""Keep an estimator's inner folds sound when a refit has other rows than the model had.

A bootstrap sample has copies of a row. If they fall on both sides of a split inside the model, it
learns to trust what it has memorised, and its churn comes out several times too high.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from diverse_tf.errors import DiverseError
from diverse_tf.models.estimators.wrappers import is_a, parts_of

_IN_BLOCKS = ("KFold", "StratifiedKFold", "TimeSeriesSplit", "PredefinedSplit")


def check_bootstrap(model: Any, can_change_folds: bool) -> None:
    """Refuse a model with a split inside that would part the copies of a row.

    With `can_change_folds`, shuffled folds are accepted, since `adapt_folds` will mend them.
    """
    for part in parts_of(model):
        split = _fixed_random_split(part)
        if not split and not can_change_folds and _shuffles_its_folds(part):
            split = "shuffled folds"
        if split:
            raise DiverseError(
                f"A bootstrap sample has copies of a row, and {type(part).__name__} would train on "
                f"some and validate on others, by its {split}. Pass --new-rows 0.3 (new_rows=0.3) "
                "in place of resample: that moves a model about as far, and copies no row."
            )


def adapt_folds(clone: Any, rows: np.ndarray, seed: int, is_bootstrap: bool) -> np.ndarray:
    """Change the folds in an unfitted `clone` to suit these sorted training `rows`.

    Return the order in which it is to get them. For a bootstrap, shuffled folds become
    blocks of rows that were shuffled beforehand, with each row's copies side by side.

    `rows` are positions among the model's training rows, and repeat in a bootstrap sample. The
    order is of positions in `rows`. Folds that list their rows are renumbered to match it.
    """
    parts = list(parts_of(clone))
    order = np.arange(len(rows))
    shuffling = [part for part in parts if _shuffles_its_folds(part)]
    if shuffling and is_bootstrap:
        places = np.random.default_rng(seed).permutation(rows.max() + 1)
        order = np.argsort(places[rows], kind="stable")
        for part in shuffling:
            _stop_shuffling(part)
    for part in parts:
        if _lists_its_folds(part):
            part.cv = list(_among(part.cv, rows[order]))
    return order


def _lists_its_folds(part: Any) -> bool:
    folds = getattr(part, "cv", None)
    return isinstance(folds, list | tuple) or is_a(folds, "PredefinedSplit")


def _among(folds: Any, rows: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
    """Yield folds that list the model's training rows, as positions among `rows`."""
    for fold in folds.split() if hasattr(folds, "split") else folds:
        sides = (np.flatnonzero(side) if np.asarray(side).dtype == bool else side for side in fold)
        yield tuple(np.flatnonzero(np.isin(rows, side)) for side in sides)


def _shuffles_its_folds(part: Any) -> bool:
    folds = getattr(part, "cv", None)
    if is_a(part, "TargetEncoder") and isinstance(folds, int):
        return part.shuffle is not False
    return getattr(folds, "shuffle", False) is True


def _stop_shuffling(part: Any) -> None:
    """Change an estimator in place, so that it makes as many folds without shuffling its rows.

    `part` is one that `_shuffles_its_folds`, so a number as its `cv` means a TargetEncoder.
    """
    from sklearn.model_selection import KFold

    if not isinstance(part.cv, int):
        part.cv = type(part.cv)(part.cv.n_splits)
    elif part.shuffle is True:  # a TargetEncoder takes a splitter only from scikit-learn 1.9 on
        part.set_params(shuffle=False)
    else:
        part.cv = KFold(part.cv)


def _fixed_random_split(part: Any) -> str | None:
    """Name a split inside an estimator that cannot be made to keep neighbouring rows together.

    Return None if it has no such split. The name goes into the refusal of a bootstrap.
    """
    folds = getattr(part, "cv", None)
    if hasattr(folds, "get_n_splits") and type(folds).__name__ not in _IN_BLOCKS:
        return type(folds).__name__
    if isinstance(folds, float):
        return "random split"
    if folds is None and (is_a(part, "RidgeCV") or is_a(part, "RidgeClassifierCV")):
        return "leave-one-out validation"
    # An SVC calibrates its probabilities on random folds of its own.
    if getattr(part, "probability", False) is True:
        return "calibration"
    stops_early = (
        getattr(part, "do_early_stopping_", getattr(part, "early_stopping", False)) is True
    )
    if is_a(part, "BaseGradientBoosting"):
        stops_early = part.n_iter_no_change is not None
    return "early stopping" if stops_early and getattr(part, "validation_fraction", None) else None
