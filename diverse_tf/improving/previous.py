"""Read the decisions of the model that is to be replaced, from the model or its predictions."""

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
from diverse_tf.models.fitted.predictions import decisions_in
from diverse_tf.models.fitted.reader import ComparisonReader, adapt_each
from diverse_tf.sets.comparison import note_misfits
from diverse_tf.tasks import Task

_NAME = "previous"


def previous_decisions(previous: Any, parts: Parts, data: Data, seed: int) -> dict[str, np.ndarray]:
    """Return the previous model's decisions on each split of `data`, under its task's rule."""
    task = data.task
    if is_model(previous):
        return data.by_split(_of_a_model(previous, parts, data, task, seed))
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
    decisions = {}
    for split, values in previous.items():
        rows = index_of(parts.x[split], parts.y[split], parts.weights[split])
        values = aligned(as_pandas(values), rows, f"previous {split}")
        name = values.cells.columns[0] if isinstance(values, Table) else _NAME
        decisions[split] = decisions_in(name, values, split, task, data.annotations.classes)
        data.check_one_for_each_row(split, len(decisions[split]), _NAME)
    return data.by_split(decisions)


def _of_a_model(model: Any, parts: Parts, data: Data, task: Task, seed: int) -> dict[str, Any]:
    reader = ComparisonReader(adapt_each({_NAME: model}, {"task": task.kind}))
    roles = parts.roles
    classes = declared_classes(reader.models)
    has_class_names = classes is not None and classes.dtype.kind not in "iu"
    roles = roles.but(
        classes=None if has_class_names else roles.classes, class_weight=None, clusters="none"
    )
    previous_data, candidates = prepare_parts(reader, replace(parts, roles=roles), seed)
    if candidates.task.shape != task.shape:
        raise DiverseError(
            f"previous has {candidates.task.width} classes, and the model {task.width}."
        )
    note_misfits(candidates, previous_data, [_NAME])
    order: Any = ...
    if task.shape:  # the two may have their classes in different orders
        order = np.arange(task.width)
        for name in ("train", "val"):
            source_split, rows = data.splits[name].origin or (name, slice(None))
            previous_labels = np.asarray(previous_data.splits[source_split].labels)[rows]
            order[data.splits[name].labels] = previous_labels
    position = np.argsort(order) if task.shape else None

    def decided(split: str) -> np.ndarray:
        predictions = candidates.predict(_NAME, split)
        if position is None:
            return task.decide(predictions)
        decisions = candidates.decide(_NAME, split)
        has_own_rule = candidates.only_decisions or (decisions != predictions.argmax(axis=1)).any()
        return position[decisions] if has_own_rule else task.decide(predictions[:, order])

    return {split: decided(split) for split in parts.x}
