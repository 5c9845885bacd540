"""Read the decisions and scores of the model that is to be replaced, from it or its predictions."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from diverse_tf.analysis.versions import Version
from diverse_tf.data.alignment import aligned, index_of
from diverse_tf.data.prepare import Parts, prepare_parts
from diverse_tf.data.prepared import Data
from diverse_tf.data.tables import Table, as_pandas, key_of
from diverse_tf.errors import DiverseError, listing
from diverse_tf.models.fitted.labels import declared_classes
from diverse_tf.models.fitted.outputs import is_model
from diverse_tf.models.fitted.predictions import read_predictions
from diverse_tf.models.fitted.reader import ComparisonReader, adapt_each
from diverse_tf.sets.class_order import ClassOrderError
from diverse_tf.sets.comparison import note_misfits
from diverse_tf.tasks import Regression

_NAME = "previous"


class _Results(NamedTuple):
    """Holds a split's decisions by the new model's rule and by its own, and any scores."""

    decisions: np.ndarray
    scores: np.ndarray | None
    own_decisions: np.ndarray


def previous_decisions(previous: Any, parts: Parts, data: Data, seed: int) -> dict[str, np.ndarray]:
    """Return the previous model's decisions on each split of `data`, under its task's rule.

    `previous` is a fitted model, the name of a column, or a dict of predictions by split. `parts`
    are the user's splits as given, whose rows those predictions must match.
    """
    results = _results(previous, parts, data, seed)
    return data.by_split({split: result.decisions for split, result in results.items()})


def previous_scores(
    previous: Any, parts: Parts, data: Data, seed: int
) -> dict[str, np.ndarray] | None:
    """Return the previous model's predictions on each split, or None if it gives only decisions."""
    results = _results(previous, parts, data, seed)
    scores = {split: each.scores for split, each in results.items() if each.scores is not None}
    return data.by_split(scores) if len(scores) == len(results) else None


def previous_on_test(
    previous: Any, parts: Parts, data: Data, seed: int, has_users_rule: bool
) -> Version:
    """Return the previous model's decisions and predictions on the test rows.

    As in a comparison, a model decides as its own `predict` does, unless the user has set one rule
    for both. Predictions are needed only for the test rows, and so may come without a dict.
    """
    task = data.task
    if is_model(previous):
        results = _runner(previous, parts, data, seed)("test")
    else:
        if isinstance(previous, Mapping):
            # With one table, the user knows the test rows as train.
            splits = ("test", "train") if parts.is_one_table else ("test",)
            previous = next((previous[split] for split in splits if split in previous), None)
        if not (isinstance(previous, str | Table) or np.ndim(previous)):
            raise DiverseError(
                "previous must be a fitted model, the name of a column, or its predictions on the "
                "test rows."
            )
        results = _given_results(previous, "test", parts, data)
    if results.scores is None and (task.top_share is not None or not task.decides):
        raise DiverseError("previous gives only decisions, and this review needs its scores.")
    decisions = results.own_decisions
    if has_users_rule and results.scores is not None:
        decisions = task.decide(results.scores)
    return Version(decisions.astype(np.int64) if task.decides else None, results.scores)


def _results(previous: Any, parts: Parts, data: Data, seed: int) -> dict[str, _Results]:
    """Return the previous model's results on each of the user's splits."""
    if is_model(previous):
        results_on = _runner(previous, parts, data, seed)
        return {split: results_on(split) for split in parts.x}
    if isinstance(previous, str):
        previous = dict.fromkeys(parts.x, previous)
    if not isinstance(previous, Mapping) or set(previous) != set(parts.x):
        raise DiverseError(
            "previous must be a fitted model, the name of a column, or a dict with its predictions "
            f"for each of {listing(parts.x)}."
        )
    return {split: _given_results(values, split, parts, data) for split, values in previous.items()}


def _given_results(values: Any, split: str, parts: Parts, data: Data) -> _Results:
    """Read the previous model's predictions on a split, or the column of it that `values` names."""
    x = parts.x[split]
    if isinstance(values, str):
        if not isinstance(x, Table):
            raise DiverseError(f"previous={values!r} names a column, but {split} is no table.")
        values = x.only([values])
    elif split in parts.unordered:
        raise DiverseError(
            f"Predictions go by position, and {split} is a data set that may be "
            "shuffled. Pass previous= to dv.Study, which then checks its order."
        )
    rows = index_of(x, parts.y[split], parts.weights[split])
    values = aligned(as_pandas(values), rows, f"previous {split}")
    name = values.cells.columns[0] if isinstance(values, Table) else _NAME
    decisions, scores = read_predictions(name, values, split, data.task, data.annotations.classes)
    data.check_one_for_each_row(split, len(decisions), _NAME)
    return _Results(decisions, scores, decisions)


def _runner(model: Any, parts: Parts, data: Data, seed: int) -> Callable[[str], _Results]:
    """Return a function that runs the previous model on one of the user's splits, by its name.

    It reads the splits for itself, since it may take other columns than the new model. Its classes
    are renumbered as the new model's.
    """
    task = data.task
    reader = ComparisonReader(adapt_each({_NAME: model}, {"task": task.kind}))
    classes = declared_classes(reader.models)
    names_its_classes = classes is not None and classes.dtype.kind not in "iu"
    # None of these plays a part in its decisions. The favourable one may be named by the new rule.
    roles = parts.roles.but(class_weight=None, clusters="none", favourable=None)
    if names_its_classes:
        _check_same_classes(classes, data)
        roles = roles.but(classes=None)
    try:
        previous_data, previous = prepare_parts(reader, replace(parts, roles=roles), seed)
    except DiverseError as error:
        raise type(error)(f"The previous model cannot be run on this data. {error}") from error
    if previous.task.shape != task.shape:
        raise DiverseError(
            f"previous has {previous.task.width} classes, and the model {task.width}."
        )
    try:
        note_misfits(previous, previous_data, [_NAME])
    except ClassOrderError as error:
        if not data.knows_class_order:
            raise
        # The new model names its classes, and so takes no `classes`.
        raise DiverseError(
            "The previous model numbers its classes, and does not fit the labels in the order "
            f"{listing(previous_data.annotations.classes or ())}. Put its decisions in a column, "
            "with the names that the target has, and pass that column as previous."
        ) from error

    def results_on(split: str) -> _Results:
        predictions = previous.predict(_NAME, split)
        if isinstance(task, Regression):  # it has no classes, and decides only by the user's rule
            return _Results(task.decide(predictions), predictions, task.decide(predictions))
        order = _previous_class_numbers(data, previous_data)
        decisions = previous.decide(_NAME, split)
        # A model that does not just take its likeliest class keeps its own decisions. Any other is
        # decided by the new model's rule. `argsort` maps its class numbers to the new model's.
        has_own_rule = previous.only_decisions or (decisions != predictions.argmax(axis=1)).any()
        own_decisions = np.argsort(order)[decisions]
        scores = predictions[:, order]
        return _Results(
            own_decisions if has_own_rule else task.decide(scores),
            None if previous.only_decisions else scores,
            own_decisions,
        )

    return results_on


def _check_same_classes(classes: Any, data: Data) -> None:
    """Refuse a previous model that has none of the new one's named classes."""
    names = data.annotations.classes
    are_texts = all(isinstance(name, str) for name in classes)
    if names and are_texts and {*map(key_of, names)}.isdisjoint(map(key_of, classes)):
        raise DiverseError(
            f"The previous model has the classes {listing(classes)}, and the new one "
            f"{listing(names)}."
        )


def _previous_class_numbers(data: Data, previous_data: Data) -> np.ndarray:
    """Return the previous model's number for each of the new model's classes.

    Both have coded the labels of the same rows, so a row's two codes name the same class.
    """
    numbers = np.arange(data.task.width)
    for name in ("train", "val"):
        # A split that was cut from one of the user's has that one's name and rows as its `origin`.
        user_split, rows = data.splits[name].origin or (name, slice(None))
        previous_labels = np.asarray(previous_data.splits[user_split].labels)[rows]
        numbers[data.splits[name].labels] = previous_labels
    return numbers
