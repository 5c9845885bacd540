"""A `RashomonSet` from models that are already fitted."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from diverse_tf.data.prepare import prepare
from diverse_tf.data.readers.datasets import dataset_parts, is_dataset
from diverse_tf.data.roles import Roles
from diverse_tf.errors import DiverseError, warn
from diverse_tf.models.fitted.pool import named
from diverse_tf.models.fitted.reader import FittedReader
from diverse_tf.sets.contenders import Bar
from diverse_tf.sets.rashomon_set import RashomonSet


def from_models(
    models: Any,
    val: tuple[Any, ...],
    test: tuple[Any, ...] | None = None,
    *,
    alpha: float | None = None,
    epsilon: float | None = None,
    score: Any = None,
    reference: Any = None,
    task: str = "auto",
    threshold: float | None = None,
    top_k: float | None = None,
    guards: str | Mapping[str, Any] | None = None,
    **roles: Any,
) -> RashomonSet:
    """The models that do well enough on `val`, with their predictions on `test`.

    Args:
        models: a dict or list of fitted classifiers or regressors: scikit-learn, XGBoost,
            LightGBM, Keras, or functions of x.
        val: (x, y) that decides membership.
        test: (x, y) or (x, None) on which multiplicity is measured. Default: `val`.
        alpha: admit models whose score is at least this.
        epsilon: or those within this of the best: in `score` if that is given, else in log loss;
            for regressors, within this share of the best mean squared error.
        score: "accuracy", "r2", or a function of (y, predictions) for which higher is better.
            A classifier's y is class indices, and its predictions are probabilities.
        reference: the key of the model whose decisions the others are compared with.
            Default: the best.
        task: "classification" or "regression", where the models do not tell.
        guards: as for `audit`, around the reference. So are `threshold` and `top_k`.
        **roles: `target`, `features`, `classes`, `divide_by` and the weights, as for `audit`.
    """
    bar = Bar(alpha, epsilon, score, guards)
    task = models.task.kind if isinstance(models, RashomonSet) else task
    reader = FittedReader(named(models), task, threshold, top_k)
    val = dataset_parts(val, "val") if is_dataset(val) else val  # once, even if it serves twice
    given = {"val": val, "test": val if test is None else test}
    data, contenders = prepare(reader, given, Roles.named(roles))
    if "val" not in data.splits:
        raise DiverseError("Pass val=(x, y): membership is decided on those rows.")
    if reference is not None:
        contenders.check_name(reference)
    scores = contenders.scored("val", data.splits["val"], score)
    table = pd.DataFrame({"model": contenders.names}).join(scores[["val_loss", "val_score"]])
    rule, best = bar.rule(table, contenders.task.has_relative_epsilon)
    reference = contenders.names[best] if reference is None else reference
    if guards:
        table, rule = contenders.guarded(table, rule, data.splits["val"], reference, guards)
    if test is not None:
        data.note_doubts()
    contenders.note_misfit(data, [contenders.names[best]])  # the rule deals with weaker ones
    found = contenders.admit(table, rule, reference, "test", data.splits["test"].labels)
    if not len(found):
        warn(f"The set is empty: the best score is {table['val_score'][best]:.4g}. Lower alpha.")
    return found
