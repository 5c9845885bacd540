"""`compare`: the audit of models that were fitted elsewhere, or of their predictions."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial
from numbers import Real
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from diverse_tf.data.alignment import aligned, index_of
from diverse_tf.data.checks.totals import check_for_totals
from diverse_tf.data.files.spill import check_size
from diverse_tf.data.options import filled, takes_options
from diverse_tf.data.prepare import prepare
from diverse_tf.data.prepared import Data
from diverse_tf.data.roles import Roles
from diverse_tf.data.splits import arrays_of
from diverse_tf.data.tables import Table, as_table
from diverse_tf.errors import DiverseError, listing, noting, options_of
from diverse_tf.models.fitted.contenders import Contenders
from diverse_tf.models.fitted.outputs import is_keras, is_model
from diverse_tf.models.fitted.predictions import PredictionsReader
from diverse_tf.models.fitted.reader import FittedReader
from diverse_tf.ranking.members import Features, features_to_rank, is_asked
from diverse_tf.sets.contenders import Bar
from diverse_tf.sets.held_models import named
from diverse_tf.sets.rashomon_set import RashomonSet
from diverse_tf.tasks import MultiLabel
from diverse_tf.workflows import clock
from diverse_tf.workflows.comparison_source import Compared, among, as_it_is
from diverse_tf.workflows.measure import Found, measure
from diverse_tf.workflows.options import CompareOptions
from diverse_tf.workflows.results.audit import Audit

_DEFAULT_EPSILON = 0.01
_OF_THE_RULE = ("alpha", "score", "guards", "epsilon")
_NOT_FOR_A_SET = ("val", "split", "preprocess", "reference", *_OF_THE_RULE, "threshold", "top_k")


@takes_options
def compare(
    models: Any, test: Any = None, val: Any = None, **given: Unpack[CompareOptions]
) -> Audit:
    """Measure how differently some models decide.

    The reference is by default the first, and is always a member. `epsilon` is by default 0.01,
    and for regressors a share of the best loss. `features` may name the columns of predictions.

    Args:
        models: a dict or list of two or more fitted models, as for `from_models`; or of their
            predictions on the test rows, each probabilities or labels; or a DataFrame with a
            column of predictions per model; or a `RashomonSet`.
        test: the rows on which they are measured, as for `audit`. With predictions it is
            (None, y), or None if the labels are the DataFrame's `target` or unknown.
        val: the rows that decide which models are equally good; with predictions, its x holds
            them. Default: all the models count.
    """
    options, began = filled(CompareOptions, given), clock.start()
    roles, reference = Roles(**options), options["reference"]
    with noting():
        if isinstance(models, RashomonSet):
            _refuse_options(
                "A set has its rule and reference already", options | {"val": val}, *_NOT_FOR_A_SET
            )
            data, found = _of_a_set(models, test, roles)
            chosen = _features(options, data, None)
        else:
            data, contenders = _prepared(models, test, val, roles, options)
            reference = contenders.names[0] if reference is None else str(reference)
            contenders.check_name(reference)
            chosen = _features(options, data, contenders)
            found = among(contenders, data, reference, _bar(data, contenders, options))
        asked = {name: _as_recorded(options[name]) for name in _OF_THE_RULE}
        return measure(
            Compared(data, chosen, found, options["seed"], asked),
            options["out"],
            options["progress"],
            began,
        )


def _as_recorded(option: Any) -> Any:
    if callable(option):
        return getattr(option, "__name__", type(option).__name__)
    return float(option) if isinstance(option, Real) else option


def _prepared(
    models: Any, test: Any, val: Any, roles: Roles, options: Mapping[str, Any]
) -> tuple[Data, Contenders]:
    models = as_table(models, "the predictions")
    if isinstance(models, Table):
        check_for_totals(models)
    given = {} if isinstance(models, Table | np.ndarray) else _by_name(models)
    reader: FittedReader | PredictionsReader
    if any(map(is_model, given.values())):
        if others := [name for name, model in given.items() if not is_model(model)]:
            raise DiverseError(
                f"Pass only models or only predictions: {listing(others)} is no model."
            )
        if isinstance(test, tuple | list) and test and test[0] is None:
            raise DiverseError("The models need rows to predict: pass test=(x, y) or (x, None).")
        reader = options_of(FittedReader, {**options, "models": given})
        if all(map(is_keras, given.values())):
            reader = replace(reader, read_images=partial(_read_images, given))
    else:
        _refuse_options("Predictions have no input to make", options, "preprocess")
        test, on_test = _with_predictions(given or models, test, roles)
        reader = options_of(PredictionsReader, {**options, "on_test": on_test})
    data, contenders = prepare(reader, {"val": val, "test": test}, roles)
    if len(contenders.names) < 2:
        raise DiverseError(
            f"A comparison needs two models or more, not {listing(contenders.names)}."
        )
    rows = sum(map(len, data.splits.values()))
    check_size(len(contenders.names), rows, contenders.task.width, np.float64)
    return data, replace(contenders, predict=cache(contenders.predict))


def _read_images(models: Mapping[str, Any], folder: Path, size: Any) -> Any:
    from diverse_tf.models.keras.images import ImageForm, input_shapes

    form, *others = {ImageForm.of(input_shapes(model), size) for model in models.values()}
    if others:
        raise DiverseError("The models take images of different shapes. Compare their predictions.")
    return form.whole(folder)


def _by_name(models: Any) -> dict[str, Any]:
    """Names are text, as a run stores them."""
    given = named(models)
    if len(by_name := {str(name): model for name, model in given.items()}) < len(given):
        raise DiverseError(f"The models' names must differ as text, unlike {listing(given)}.")
    return by_name


def _with_predictions(predictions: Any, test: Any, roles: Roles) -> tuple[Any, Any]:
    """The test split, and the predictions if that has an x of its own and cannot hold them."""
    if test is None:
        return predictions if isinstance(predictions, Table) else (predictions, None), None
    if isinstance(test, tuple | list) and len(test) > 1 and test[0] is None:
        return (predictions, *test[1:]), None
    parts = test if isinstance(test, tuple | list) else [test]
    rows, name = index_of(*parts, predictions), "the predictions"
    if not isinstance(predictions, Table):
        return test, aligned(predictions, rows, name)
    if predictions.headers is not None:
        predictions = replace(predictions, cells=aligned(predictions.cells, rows, name))
    table, column = as_table(parts[0], "test"), roles.ids if isinstance(roles.ids, str) else ""
    in_both = column and isinstance(table, Table) and predictions.get(column) and table.get(column)
    if in_both and predictions.texts(column).tolist() != table.texts(column).tolist():
        raise DiverseError(
            f"{predictions.source} and {table.source} differ in their column {column!r}, or in "
            "its order. Join them into one table by it."
        )
    return test, predictions


def _of_a_set(found: RashomonSet, test: Any, roles: Roles) -> tuple[Data, Found]:
    if isinstance(found.task, MultiLabel):
        raise DiverseError("Compare one of several labels at a time: pass found.for_label(k).")
    test, on_test = _with_predictions({"reference": found.reference}, test, roles)
    data, _ = prepare(PredictionsReader(on_test, task=found.task.kind), {"test": test}, roles)
    if (labels := data.splits["test"].labels) is not None:
        if found.labels is not None and not np.array_equal(labels, found.labels):
            raise DiverseError("The labels of test are not those of the rows that the set holds.")
        found = replace(found, labels=labels)
    return data, as_it_is(found, data)


def _bar(data: Data, contenders: Contenders, options: Mapping[str, Any]) -> Bar | None:
    if "val" not in data.splits:
        _refuse_options("There are no validation rows to judge on", options, *_OF_THE_RULE)
        return None
    is_default = options["epsilon"] is None and options["alpha"] is None
    if is_default and contenders.only_decisions and options["score"] is None:
        options = {**options, "score": "accuracy"}  # the log loss of a decision is no measure
    return options_of(Bar, {**options, "epsilon": _DEFAULT_EPSILON} if is_default else options)


def _features(
    options: Mapping[str, Any], data: Data, contenders: Contenders | None
) -> Features | None:
    """The ranking shuffles the validation rows, or else the test rows."""
    name, split = next(iter(data.splits.items()))
    x = contenders.x.get(name) if contenders else None
    if split.labels is None or not arrays_of(x):
        if is_asked(options):
            raise DiverseError(
                "Ranking features needs fitted models, labels, and x as an array, a DataFrame or "
                "a dict of arrays."
            )
        return None
    names = list(x) if isinstance(x, dict) else ["x"]
    return features_to_rank(options, split.as_given.inputs, names, data.annotations.columns)


def _refuse_options(cause: str, options: Mapping[str, Any], *names: str) -> None:
    if given := [name for name in names if options[name] is not None]:
        raise DiverseError(f"{cause}. Leave out {listing(given)}.")
