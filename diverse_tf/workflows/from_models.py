"""`from_models` builds a `RashomonSet` from models that are already fitted."""

from typing import Any, Unpack

import pandas as pd

from diverse_tf.data.options import filled, takes_options
from diverse_tf.data.prepare import prepare
from diverse_tf.data.readers.datasets import dataset_parts, is_dataset
from diverse_tf.data.roles import Roles
from diverse_tf.errors import DiverseError, options_of, warn
from diverse_tf.models.fitted.reader import ComparisonReader, adapt_each
from diverse_tf.sets.comparison import AdmissionOptions, guarded, note_misfits, scores_of, set_of
from diverse_tf.sets.held_models import named
from diverse_tf.sets.rashomon_set import RashomonSet
from diverse_tf.workflows.options import BarOptions


@takes_options
def from_models(
    models: Any,
    val: tuple[Any, ...],
    test: tuple[Any, ...] | None = None,
    **chosen: Unpack[BarOptions],
) -> RashomonSet:
    """Return the set of the models that do well enough on `val`, with their `test` predictions.

    Pass `alpha` or `epsilon`, which for regressors is a share of the best mean squared error. The
    reference is by default the best. A `score` of classes gets their indices and probabilities.

    Args:
        models: a dict or list of fitted classifiers or regressors: scikit-learn, XGBoost,
            LightGBM, Keras, PyTorch, or functions of x.
        val: (x, y) that decides membership.
        test: (x, y) or (x, None) on which multiplicity is measured. Default: `val`.
    """
    options = filled(BarOptions, chosen)
    admission = options_of(AdmissionOptions, options)
    reference = options["reference"]
    task = models.task.kind if isinstance(models, RashomonSet) else options["task"]
    asked = {"task": task, "threshold": options["threshold"], "top_k": options["top_k"]}
    reader = ComparisonReader(adapt_each(named(models), asked))
    val = dataset_parts(val, "val") if is_dataset(val) else val  # once, even if it serves twice
    splits = {"val": val, "test": val if test is None else test}
    data, candidates = prepare(reader, splits, Roles(**options))
    if "val" not in data.splits:
        raise DiverseError("Pass val=(x, y): membership is decided on those rows.")
    if reference is not None:
        candidates.check_name(reference)
    scores = scores_of(candidates, "val", data.splits["val"], admission.score)
    table = pd.DataFrame({"model": candidates.names}).join(scores[["val_loss", "val_score"]])
    rule, best = admission.rule(table, candidates.task.has_relative_epsilon)
    reference = candidates.names[best] if reference is None else reference
    if admission.guards:
        table, rule = guarded(
            candidates, table, rule, data.splits["val"], reference, admission.guards
        )
    if test is not None:
        data.note_caveats()
    note_misfits(candidates, data, [candidates.names[best]])  # the rule deals with weaker ones
    rashomon_set = set_of(candidates, table, rule, reference, "test", data.splits["test"].labels)
    if not len(rashomon_set):
        warn(f"The set is empty: the best score is {table['val_score'][best]:.4g}. Lower alpha.")
    return rashomon_set
