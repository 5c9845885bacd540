"""Match the user's labels to the classes of fitted models, which may name those themselves."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.data.classes import check_class_count, encode_labels, encoded
from diverse_tf.data.tables import Table, as_texts
from diverse_tf.errors import DiverseError, listing
from diverse_tf.models.fitted.called import CalledModel
from diverse_tf.models.fitted.outputs import classes_of


def declared_classes(models: Sequence[CalledModel]) -> pd.Index | None:
    """Return the sorted union of the classes that the models declare, or None.

    Where some models name them and others only number them, the names are used.

    Refuse a model that has no class in common with the one whose names are taken first.
    """
    declared = {
        model.name: pd.Index(model_classes)
        for model in models
        if (model_classes := classes_of(model.wrapped)) is not None
    }
    if not declared:
        return None
    leading_model = next(
        (name for name, model_classes in declared.items() if not _are_numbered(model_classes)),
        next(iter(declared)),
    )
    classes = declared[leading_model]
    named = []
    for name, model_classes in declared.items():
        # Its numbers stand for the leading model's classes, so it adds none.
        if (
            _are_numbered(model_classes)
            and len(model_classes) == len(classes)
            and name != leading_model
        ):
            continue
        if not {*model_classes} & {*classes}:
            raise DiverseError(
                f"Model {leading_model!r} has the classes {listing(classes)}, and {name!r} has "
                f"{listing(model_classes)}. Fit them to the same labels."
            )
        named.append(np.array(model_classes.tolist()))
    return pd.Index(np.unique(np.concatenate(named)))


def as_the_models_name_them(
    y: Mapping[str, Any],
    classes: Sequence[Any] | None,
    declared: pd.Index | None,
    outputs: Sequence[np.ndarray],
) -> tuple[dict[str, Any], list[str] | None]:
    """Return each split's labels as the models name them, and any class names that they give.

    Models that only number their classes get the labels as indices, along with the names. Others
    get the labels that they were fitted to, and the names are None. `classes` are the user's names,
    which the latter refuse, and `declared` the models'. The raw `outputs` show if any gives text.
    """
    gives_text = any(output.dtype.kind in "OSU" for output in outputs)
    if not gives_text and (declared is None or _are_positions(declared)):
        return encoded(y, classes)
    if classes is not None:
        raise DiverseError("These models name their classes themselves. Leave out classes=.")
    y = dict(y)
    for split, part in y.items():
        # A table's cells may be text, so they are matched to the classes' own values.
        if isinstance(part, Table):
            values = pd.Index(part.cells.iloc[:, 0].unique()) if declared is None else declared
            positions, _ = encode_labels({split: part}, list(values))
            y[split] = values[positions[split]]
    return y, None


def targets(model: CalledModel, y: Any, name: str = "y") -> np.ndarray | None:
    """Return the labels, if there are any, as class indices or as finite values for regression."""
    if y is None:
        return None
    classes = model.classes
    y = np.asarray(y)
    y = y[:, 0] if y.ndim == 2 and y.shape[1] == 1 else y
    if classes is None or y.ndim == 2 or _are_positions(classes):
        return model.task.targets(y, name)
    if ((indices := classes.get_indexer(y)) < 0).any():
        unknown = listing(dict.fromkeys(y[indices < 0].tolist()))
        raise DiverseError(f"{name} holds {unknown}; the models know {listing(classes)}.")
    return indices


def class_names(model: CalledModel, from_labels: list[str] | None) -> list[str] | None:
    """Return the names of the model's classes, or those `from_labels` if it only numbers them."""
    check_class_count(from_labels, model.task)
    if model.classes is None:
        return None
    if _are_positions(model.classes):
        return from_labels
    return as_texts(pd.Series(model.classes)).tolist()


def _are_numbered(classes: pd.Index) -> bool:
    return classes.dtype.kind in "biuf" and np.array_equal(classes, range(len(classes)))


def _are_positions(classes: pd.Index) -> bool:
    return classes.equals(pd.RangeIndex(len(classes)))
