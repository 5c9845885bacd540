"""Accept fitted models as users pass them: one, a list, a dict, or a set that holds some."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from diverse_tf.data.columns import ColumnRoles
from diverse_tf.data.tables import Table
from diverse_tf.errors import DiverseError
from diverse_tf.models.fitted.columns import as_taken, feeds_of
from diverse_tf.models.fitted.outputs import output_of
from diverse_tf.models.fitted.pool import Pool
from diverse_tf.sets.rashomon_set import RashomonSet


class PooledModels(dict[Any, Any]):
    """This dict holds a set's `models`, and remembers the pool that read their outputs."""

    pool: Pool

    @classmethod
    def of(cls, pool: Pool, names: list[Any]) -> "PooledModels":
        """Return the pool's models with these names."""
        models = cls((name, pool.models[name]) for name in names)
        models.pool = replace(pool, models={})
        return models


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


def pool_of(models: Any, x: Any, y: Any, task: str) -> Pool:
    """Return the models as a `Pool`.

    A set's models keep the columns, classes and threshold that they were admitted with.
    """
    if isinstance(models, RashomonSet) and isinstance(models.models, PooledModels):
        return replace(models.models.pool, models=named(models)).deciding_as(models.task)
    task = models.task.kind if isinstance(models, RashomonSet) else task
    threshold = models.threshold if isinstance(models, RashomonSet) else None
    models = named(models)
    feeds = {}
    if isinstance(x, pd.DataFrame):
        feeds = {
            name: feeds_of(model, Table.of(x, "x"), ColumnRoles()) for name, model in models.items()
        }
    samples = {
        name: output_of(name, model, as_taken(model, x, feeds.get(name)))
        for name, model in models.items()
    }
    return replace(Pool.infer_task(models, samples, y, task), feeds=feeds, threshold=threshold)
