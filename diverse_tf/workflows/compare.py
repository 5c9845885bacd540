"""`compare` audits models that were fitted elsewhere, or their predictions."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from numbers import Real
from typing import Any, Unpack

import numpy as np

from diverse_tf.data.alignment import aligned, index_of
from diverse_tf.data.checks.totals import check_for_totals
from diverse_tf.data.files.spill import check_size
from diverse_tf.data.options import declared, filled, takes_options
from diverse_tf.data.prepare import prepare
from diverse_tf.data.prepared import Data
from diverse_tf.data.roles import Roles, split_names
from diverse_tf.data.splits import arrays_of
from diverse_tf.data.tables import Table, as_table
from diverse_tf.errors import DiverseError, listing, noting, options_of
from diverse_tf.models.fitted.candidates import CandidateModels
from diverse_tf.models.fitted.outputs import is_model
from diverse_tf.models.fitted.predictions import PredictionsReader
from diverse_tf.models.fitted.reader import ComparisonReader, adapt_each
from diverse_tf.ranking.members import Features, features_to_rank, is_asked
from diverse_tf.sets.comparison import AdmissionOptions
from diverse_tf.sets.held_models import named
from diverse_tf.sets.rashomon_set import RashomonSet
from diverse_tf.steps.comparison import Comparison, ComparisonStep, among, as_it_is
from diverse_tf.tasks import MultiLabel
from diverse_tf.workflows import clock
from diverse_tf.workflows.options import CompareOptions, RecipeOptions, RefitOptions
from diverse_tf.workflows.plans import folder_of, with_ranking
from diverse_tf.workflows.results.audit import Audit
from diverse_tf.workflows.runner import run_plan
from diverse_tf.workflows.update import versions_plan

_DEFAULT_EPSILON = 0.01
_RULE_OPTIONS = ("alpha", "score", "guards", "epsilon")
_RETRAINING_OPTIONS = ("train", *declared(RefitOptions), *declared(RecipeOptions))
_NOTHING_TO_RETRAIN = (
    "A comparison retrains only the second of two fitted models, and only if it has training rows"
)
_REFUSED_WITH_A_SET = (
    "val",
    "split",
    "preprocess",
    "reference",
    *_RULE_OPTIONS,
    "threshold",
    "top_k",
)


@takes_options
def compare(
    models: Any, test: Any = None, val: Any = None, **given: Unpack[CompareOptions]
) -> Audit:
    """Measure how differently some models decide.

    The reference is by default the first, and is always a member. `epsilon` is by default 0.01,
    and for regressors a share of the best loss. `features` may name the columns of predictions.

    Of two versions, the second is retrained if there are training rows, in `train` or under
    `split`. That tells whether ordinary retraining explains the change.

    Args:
        models: a dict or list of two or more fitted models, as for `from_models`; or of their
            predictions on the test rows, each probabilities or labels; or a DataFrame with a
            column of predictions per model; or a `RashomonSet`.
        test: the rows on which they are measured, as for `audit`. With predictions it is
            (None, y), or None if the labels are the DataFrame's `target` or unknown.
        val: the rows that decide which models are equally good; with predictions, its x holds
            them. Default: all the models count.
    """
    options = filled(CompareOptions, given)
    began = clock.start()
    roles = Roles(**options)
    reference = options["reference"]
    candidates = None
    with noting():
        if isinstance(models, RashomonSet):
            _refuse_options(
                "A set has its rule and reference already",
                options | {"val": val},
                *_REFUSED_WITH_A_SET,
            )
            data, comparison = _prepare_set(models, test, roles)
            features = _ranking_features(options, data, None)
        else:
            data, candidates = _prepare_models(models, test, val, roles, options)
            reference = candidates.names[0] if reference is None else str(reference)
            candidates.check_name(reference)
            features = _ranking_features(options, data, candidates)
            comparison = among(
                candidates, data, reference, _admission_options(data, candidates, options)
            )
        rule_options = {name: _as_recorded(options[name]) for name in _RULE_OPTIONS}
        step = ComparisonStep(data, comparison, options["seed"], rule_options)
        plan = with_ranking(step, features)
        new_model = _new_version(comparison, candidates)
        splits = None if new_model is None else _splits_with_train(test, val, options)
        if splits is None:
            _refuse_options(_NOTHING_TO_RETRAIN, options, *_RETRAINING_OPTIONS)
        if comparison.versions:
            plan = versions_plan(plan, comparison.versions, new_model, splits, options)
        result = run_plan(plan, folder_of(options), options["progress"], began)
    return Audit._of(result, data.preprocess, folder_of(options))


def _new_version(comparison: Comparison, candidates: CandidateModels | None) -> Any:
    """Return the second of two versions as the user passed it, if that is a fitted model."""
    if not (comparison.versions and candidates and candidates.adapted):
        return None
    _, name = comparison.versions
    return candidates.adapted[name].wrapped


def _splits_with_train(test: Any, val: Any, options: Mapping[str, Any]) -> dict[str, Any] | None:
    """Return the splits as a forecast takes them, or None if there are no training rows."""
    if options["split"] is None:
        train = options["train"]
        return None if train is None else {"train": train, "val": val, "test": test}
    _refuse_options("The split column says which rows are for training", options, "train")
    has_train = (split_names(as_table(test, "the table"), options["split"]) == "train").any()
    return {"train": test, "val": None, "test": None} if has_train else None


def _as_recorded(option: Any) -> Any:
    """Return an option as run.json stores it: a function by its name, and a number as a float."""
    if callable(option):
        return getattr(option, "__name__", type(option).__name__)
    return float(option) if isinstance(option, Real) else option


def _prepare_models(
    models: Any, test: Any, val: Any, roles: Roles, options: Mapping[str, Any]
) -> tuple[Data, CandidateModels]:
    """Read and check the splits, and return them with the models as candidates to compare.

    `models` is fitted models or their predictions, but no mixture. `roles` says which columns are
    the target, the groups and so on.
    """
    models = as_table(models, "the predictions")
    if isinstance(models, Table):
        check_for_totals(models)
    # A table or an array can only be predictions, which the reader names.
    models_by_name = {} if isinstance(models, Table | np.ndarray) else _by_name(models)
    reader: ComparisonReader | PredictionsReader
    if any(map(is_model, models_by_name.values())):
        if non_models := [name for name, model in models_by_name.items() if not is_model(model)]:
            raise DiverseError(
                f"Pass only models or only predictions: {listing(non_models)} is no model."
            )
        if isinstance(test, tuple | list) and test and test[0] is None:
            raise DiverseError("The models need rows to predict: pass test=(x, y) or (x, None).")
        reader = ComparisonReader(adapt_each(models_by_name, options), allows_images=True)
    else:
        _refuse_options("Predictions have no input to make", options, "preprocess")
        test, test_predictions = _with_predictions(models_by_name or models, test, roles)
        reader = options_of(PredictionsReader, {**options, "on_test": test_predictions})
    data, candidates = prepare(reader, {"val": val, "test": test}, roles)
    if len(candidates.names) < 2:
        raise DiverseError(
            f"A comparison needs two models or more, not {listing(candidates.names)}."
        )
    row_count = sum(map(len, data.splits.values()))
    check_size(len(candidates.names), row_count, candidates.task.width, np.float64)
    return data, replace(candidates, predict=cache(candidates.predict))


def _by_name(models: Any) -> dict[str, Any]:
    """Return the models by their names as strings, which is how a run stores them."""
    named_models = named(models)
    by_name = {str(name): model for name, model in named_models.items()}
    if len(by_name) < len(named_models):
        raise DiverseError(
            f"The models' names must differ as text, unlike {listing(named_models)}."
        )
    return by_name


def _with_predictions(predictions: Any, test: Any, roles: Roles) -> tuple[Any, Any]:
    """Pair the models' `predictions` with the `test` rows, and return (test, predictions).

    If `test` has no x, the predictions take that place and None is returned for them. Otherwise
    they are aligned with its rows, and two tables whose id columns differ are refused.
    """
    if test is None:
        return predictions if isinstance(predictions, Table) else (predictions, None), None
    if isinstance(test, tuple | list) and len(test) > 1 and test[0] is None:
        return (predictions, *test[1:]), None
    parts = test if isinstance(test, tuple | list) else [test]
    row_index = index_of(*parts, predictions)
    name = "the predictions"
    if not isinstance(predictions, Table):
        return test, aligned(predictions, row_index, name)
    if predictions.headers is not None:
        predictions = replace(predictions, cells=aligned(predictions.cells, row_index, name))
    table = as_table(parts[0], "test")
    id_column = roles.ids if isinstance(roles.ids, str) else ""
    in_both = (
        id_column
        and isinstance(table, Table)
        and predictions.get(id_column)
        and table.get(id_column)
    )
    if in_both and predictions.texts(id_column).tolist() != table.texts(id_column).tolist():
        raise DiverseError(
            f"{predictions.source} and {table.source} differ in their column {id_column!r}, or in "
            "its order. Join them into one table by it."
        )
    return test, predictions


def _prepare_set(rashomon_set: RashomonSet, test: Any, roles: Roles) -> tuple[Data, Comparison]:
    """Read the test split for an existing set, and return it with the set as a comparison.

    The set takes the split's labels, and is refused if it already has other ones.
    """
    if isinstance(rashomon_set.task, MultiLabel):
        raise DiverseError("Compare one of several labels at a time: pass found.for_label(k).")
    # The reference's predictions stand in for the models, so the split is read as for any others.
    test, test_predictions = _with_predictions({"reference": rashomon_set.reference}, test, roles)
    data, _ = prepare(
        PredictionsReader(test_predictions, task=rashomon_set.task.kind), {"test": test}, roles
    )
    if (labels := data.splits["test"].labels) is not None:
        if rashomon_set.labels is not None and not np.array_equal(labels, rashomon_set.labels):
            raise DiverseError("The labels of test are not those of the rows that the set holds.")
        rashomon_set = replace(rashomon_set, labels=labels)
    return data, as_it_is(rashomon_set, data)


def _admission_options(
    data: Data, candidates: CandidateModels, options: Mapping[str, Any]
) -> AdmissionOptions | None:
    """Return what a model must reach on the validation rows, or None if there are none."""
    if "val" not in data.splits:
        _refuse_options("There are no validation rows to judge on", options, *_RULE_OPTIONS)
        return None
    is_default = options["epsilon"] is None and options["alpha"] is None
    if is_default and candidates.only_decisions and options["score"] is None:
        options = {**options, "score": "accuracy"}  # log loss means nothing for hard decisions
    return options_of(
        AdmissionOptions, {**options, "epsilon": _DEFAULT_EPSILON} if is_default else options
    )


def _ranking_features(
    options: Mapping[str, Any], data: Data, candidates: CandidateModels | None
) -> Features | None:
    """Return the features to rank, if any, on the validation rows or else the test rows.

    Without models, labels or input arrays there are none, which is an error if the user asked.
    """
    name, split = next(iter(data.splits.items()))
    x = candidates.x.get(name) if candidates else None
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
    if passed := [name for name in names if options[name] is not None]:
        raise DiverseError(f"{cause}. Leave out {listing(passed)}.")
