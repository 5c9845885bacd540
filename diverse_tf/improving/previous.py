"""Read the decisions and scores of the model that is to be replaced, from it or its predictions."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from diverse_tf.data.alignment import aligned, index_of
from diverse_tf.data.prepare import Parts, prepare_parts
from diverse_tf.data.prepared import Data
from diverse_tf.data.tables import Table, as_pandas
from diverse_tf.errors import DiverseError, listing
from diverse_tf.models.fitted.labels import declared_classes
from diverse_tf.models.fitted.outputs import is_model
from diverse_tf.models.fitted.predictions import read_predictions
from diverse_tf.models.fitted.reader import ComparisonReader, adapt_each
from diverse_tf.sets.comparison import note_misfits
from diverse_tf.tasks import Regression

_NAME = "previous"

# A split's decisions, and its scores if there are any.
_Results = tuple[np.ndarray, np.ndarray | None]


def previous_decisions(previous: Any, parts: Parts, data: Data, seed: int) -> dict[str, np.ndarray]:
    """Return the previous model's decisions on each split of `data`, under its task's rule.

    `previous` is a fitted model, the name of a column, or a dict of predictions by split. `parts`
    are the user's splits as given, whose rows those predictions must match.
    """
    results = _results(previous, parts, data, seed)
    return data.by_split({split: decisions for split, (decisions, _) in results.items()})


def previous_scores(
    previous: Any, parts: Parts, data: Data, seed: int
) -> dict[str, np.ndarray] | None:
    """Return the previous model's predictions on each split, or None if it gives only decisions."""
    results = _results(previous, parts, data, seed)
    scores = {split: scores for split, (_, scores) in results.items() if scores is not None}
    return data.by_split(scores) if len(scores) == len(results) else None


def _results(previous: Any, parts: Parts, data: Data, seed: int) -> dict[str, _Results]:
    """Return the previous model's results on each of the user's splits."""
    task = data.task
    if is_model(previous):
        return _results_of_a_model(previous, parts, data, seed)
    if isinstance(previous, Mapping) and parts.unordered:
        raise DiverseError(
            f"Predictions go by position, and {parts.unordered[0]} is a data set that may be "
            "shuffled. Pass previous= to dv.Study, which then checks its order."
        )
    if isinstance(previous, str):
        if non_tables := [split for split, x in parts.x.items() if not isinstance(x, Table)]:
            raise DiverseError(
                f"previous={previous!r} names a column, but {non_tables[0]} is no table."
            )
        previous = {split: x.only([previous]) for split, x in parts.x.items()}
    if not isinstance(previous, Mapping) or set(previous) != set(parts.x):
        raise DiverseError(
            "previous must be a fitted model, the name of a column, or a dict with its predictions "
            f"for each of {listing(parts.x)}."
        )
    results = {}
    for split, values in previous.items():
        rows = index_of(parts.x[split], parts.y[split], parts.weights[split])
        values = aligned(as_pandas(values), rows, f"previous {split}")
        name = values.cells.columns[0] if isinstance(values, Table) else _NAME
        results[split] = read_predictions(name, values, split, task, data.annotations.classes)
        data.check_one_for_each_row(split, len(results[split][0]), _NAME)
    return results


def _results_of_a_model(model: Any, parts: Parts, data: Data, seed: int) -> dict[str, _Results]:
    """Run the previous model on each of the user's splits, and return its decisions and scores.

    It reads the splits for itself, since it may take other columns than the new model. Its classes
    are renumbered as the new model's.
    """
    task = data.task
    reader = ComparisonReader(adapt_each({_NAME: model}, {"task": task.kind}))
    classes = declared_classes(reader.models)
    names_its_classes = classes is not None and classes.dtype.kind not in "iu"
    # Weights and clusters play no part in its decisions.
    roles = parts.roles.but(class_weight=None, clusters="none")
    if names_its_classes:
        roles = roles.but(classes=None)
    previous_data, previous = prepare_parts(reader, replace(parts, roles=roles), seed)
    if previous.task.shape != task.shape:
        raise DiverseError(
            f"previous has {previous.task.width} classes, and the model {task.width}."
        )
    note_misfits(previous, previous_data, [_NAME])
    if isinstance(task, Regression):  # it has no classes, and decides only by the user's rule
        quantities = {split: previous.predict(_NAME, split) for split in parts.x}
        return {split: (task.decide(values), values) for split, values in quantities.items()}
    order = _previous_class_numbers(data, previous_data)

    def results_on(split: str) -> _Results:
        predictions = previous.predict(_NAME, split)
        decisions = previous.decide(_NAME, split)
        # A model that does not just take its likeliest class keeps its own decisions. Any other is
        # decided by the new model's rule. `argsort` maps its class numbers to the new model's.
        has_own_rule = previous.only_decisions or (decisions != predictions.argmax(axis=1)).any()
        scores = predictions[:, order]
        decisions = np.argsort(order)[decisions] if has_own_rule else task.decide(scores)
        return decisions, None if previous.only_decisions else scores

    return {split: results_on(split) for split in parts.x}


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
