"""Accept fitted models as users pass them: one, a list, a dict, or a set that holds some."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from diverse_tf.data.columns import ColumnRoles
from diverse_tf.data.tables import Table
from diverse_tf.errors import DiverseError
from diverse_tf.models.fitted.alignment import with_shared_task
from diverse_tf.models.fitted.model import FittedModel
from diverse_tf.models.fitted.reader import adapt_each
from diverse_tf.sets.rashomon_set import RashomonSet
from diverse_tf.tasks import Task


def named(models: Any) -> dict[Any, Any]:
    """Return the models as a dict by name, or else by position. Refuse an empty collection."""
    if isinstance(models, RashomonSet):
        if models.models is None:
            raise DiverseError("This set holds no models. An audit has `result.importances`.")
        models = models.models
    elif isinstance(models, list | tuple):
        models = dict(enumerate(models))
    elif not isinstance(models, Mapping):
        models = {0: models}
    if not models:
        raise DiverseError("There are no models.")
    return dict(models)


def adapted_to_rows(models: Any, x: Any, y: Any, task: str) -> list[FittedModel]:
    """Return the user's models adapted to `x`, under one task.

    `task` is the user's name for its kind, or "auto". A set's models keep the task, columns,
    classes and threshold that they were admitted with.
    """
    user_models = named(models)
    if not isinstance(models, RashomonSet):
        return _adapted_anew(user_models, x, y, task)
    known = {model.name: model for model in models._adapted}
    # The set's adapters serve only if they still wrap the very models that it holds.
    if all(name in known and known[name].wrapped is plain for name, plain in user_models.items()):
        adapted = [known[name] for name in user_models]
    else:
        adapted = _adapted_anew(user_models, x, y, models.task.kind)
    return [_deciding_as(model, models.task) for model in adapted]


def _adapted_anew(plains: Mapping[Any, Any], x: Any, y: Any, task: str) -> list[FittedModel]:
    """Wrap the user's models, `plains`, and run each on `x` to settle the task that they share."""
    models = adapt_each(plains, {"task": task})
    if isinstance(x, pd.DataFrame):
        table = Table.of(x, "x")
        models = [model.with_columns(table, ColumnRoles()) for model in models]
    return with_shared_task(models, [model.output(x) for model in models], y)


def _deciding_as(model: FittedModel, task: Task) -> FittedModel:
    """Return a copy of the model that decides by the threshold or top k of `task`."""
    return replace(
        model,
        options={"threshold": task.threshold, "top_k": task.top_share},
        task=replace(model.task, threshold=task.threshold, top_share=task.top_share),
    )
