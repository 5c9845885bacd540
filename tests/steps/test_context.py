"""The steps share one context: they do no work twice, and do not disturb each other."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from sklearn.ensemble import RandomForestClassifier

import diverse_tf as dv
from diverse_tf.data.options import declared, filled
from diverse_tf.errors import noting
from diverse_tf.models.keras.engine.evaluation import Engine
from diverse_tf.models.numpy_evaluator import NumpyEvaluator
from diverse_tf.models.retrainer import RECIPE_OPTIONS
from diverse_tf.models.torch.model import TorchModel
from diverse_tf.steps.step import Work
from diverse_tf.workflows.options import RecipeOptions, ReviewOptions
from diverse_tf.workflows.review import review_plan
from diverse_tf.workflows.runner import run_step
from tests.loans import NUMBERS, TABLES
from tests.released.verbs import DATA, TRAININGS

pytestmark = [
    pytest.mark.usefixtures("undrawn"),
    pytest.mark.filterwarnings("ignore::diverse_tf.DiverseWarning"),
]

SIZES = {"candidates": 8, "retrainings": 4, "progress": False}
# Each split has a number of rows of its own, by which a pass over it is known.
SPLITS = {"train": TABLES["train"], "val": TABLES["val"][:333], "test": TABLES["test"][:277]}
ONCE = Counter(map(len, SPLITS.values()))


@pytest.fixture(autouse=True)
def few_steps(monkeypatch):
    monkeypatch.setattr("diverse_tf.improving.search._EFFORTS", {np.inf: (10, 128)})


def count_passes(monkeypatch, owner, method, is_counted=lambda *_: True, passes=None):
    """Count the calls of a method on as many rows as a split has, by that number."""
    passes = Counter() if passes is None else passes
    original = getattr(owner, method)

    def counted(self, *args, **options):
        x = args[0] if args else options["X"]
        rows = len(x[0] if isinstance(x, tuple | list) else x)
        if rows in ONCE and is_counted(self, *args):
            passes[rows] += 1
        return original(self, *args, **options)

    monkeypatch.setattr(owner, method, counted)
    return passes


def review(model, **options):
    result = dv.review(model, **DATA | SPLITS | SIZES | options, rank_features=False)
    assert len(result.steps) == 4


@pytest.mark.parametrize("kind", [LGBMClassifier, RandomForestClassifier])
def test_a_review_asks_an_estimator_once_for_each_split(kind, monkeypatch):
    monkeypatch.setattr("diverse_tf.models.fitted.model._SAMPLE_ROWS", 100)
    model = kind(n_estimators=10, max_depth=3, n_jobs=1, random_state=0)
    model.fit(SPLITS["train"][NUMBERS], SPLITS["train"]["approved"])
    # The library's `predict` calls its `predict_proba`, so each pass for decisions counts twice.
    calls = count_passes(monkeypatch, kind, "predict_proba", lambda own, *_: own is model)
    decisions = count_passes(monkeypatch, kind, "predict", lambda own, *_: own is model)
    review(model)
    assert decisions == ONCE and calls - decisions == ONCE


def test_a_review_runs_a_keras_model_once_on_each_split(monkeypatch):
    model, retraining = TRAININGS["keras"](400)
    # A search also probes its knobs on a sample, which has no labels.
    passes = count_passes(monkeypatch, Engine, "load", lambda _, rows, *__: rows.labels is not None)
    review(model, **retraining)
    assert passes == ONCE


def test_a_review_runs_a_module_once_on_each_split(monkeypatch):
    model, retraining = TRAININGS["torch"](400)
    passes = count_passes(monkeypatch, TorchModel, "predict", lambda own, _: own.wrapped is model)

    def is_a_whole_split(_, rows, *__):
        return rows.labels is not None and len(rows.inputs) == 1  # a linear surrogate has three

    count_passes(monkeypatch, NumpyEvaluator, "load", is_a_whole_split, passes)
    review(model, **retraining)
    assert passes == ONCE


@pytest.mark.parametrize(("unread", "calls"), [([], 1), (["region"], 3)])
def test_a_preprocess_gets_the_training_rows_again_only_to_prove_a_column_unread(unread, calls):
    train = pd.concat([TABLES["train"]] * 4, ignore_index=True)
    sizes = []

    def preprocess(table):
        sizes.append(len(table))
        return table[NUMBERS].to_numpy()

    model = LGBMClassifier(n_estimators=5, verbose=-1).fit(
        train[NUMBERS].to_numpy(), train["approved"]
    )
    review(model, train=train, preprocess=preprocess, features=NUMBERS + unread)
    assert sizes.count(len(train)) == calls


def tables_of(library, names, run_all):
    """Run these steps of a new review by `run_all`, a kind of `map`, and return their tables."""
    model, retraining = TRAININGS[library](400)
    options = filled(ReviewOptions, SIZES | retraining)
    with noting():
        plan = review_plan(dv.Study(model, **DATA)._context.for_a_verb(), options)
    steps = {step.name: step for step in (plan.main, *plan.others)}

    def run(name):
        work = Work({}, {}, steps[name].provenance(), None, False, np.random.default_rng(0))
        value, caveats = run_step(steps[name], work)
        tables = [value.run.candidates, value.run.samples] if hasattr(value, "run") else []
        return caveats, tables or [value.record.trade_off, value.record.table]

    return list(run_all(run, names))


@pytest.mark.parametrize(
    ("library", "names"),
    [
        ("keras", ["search", "forecast"]),
        ("keras", ["search", "selection_gap"]),
        ("lightgbm", ["search", "forecast"]),
        ("lightgbm", ["selection_gap", "equalized_odds"]),
        ("torch", ["search", "forecast"]),
    ],
)
def test_two_steps_in_two_threads_give_the_same_as_in_turn(library, names):
    with ThreadPoolExecutor(2) as pool:
        together = tables_of(library, names, pool.map)
    for (caveats, tables), expected in zip(together, tables_of(library, names, map), strict=True):
        assert caveats == expected[0]
        for table, expected_table in zip(tables, expected[1], strict=True):
            pd.testing.assert_frame_equal(table, expected_table, check_exact=True)


def test_the_steps_know_the_recipes_options():
    assert {*RECIPE_OPTIONS} == {*declared(RecipeOptions)}
