import json
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier

import diverse_tf as dv
from diverse_tf.retraining.digests import digests
from tests import made
from tests.cli.test_commands import diverse
from tests.loans import NUMBERS, ROLES, TABLES, arrays, codes, compiled_lender, small_review
from tests.toy_adapter import Logistic

pytestmark = [
    pytest.mark.filterwarnings("ignore::diverse_tf.DiverseWarning"),
    pytest.mark.usefixtures("undrawn"),
]

X = arrays("test")[0]
ARRAYS = {name: arrays(name) for name in TABLES}


def logistic(train, val, seed):
    return Logistic.fit(train[NUMBERS].to_numpy(), (train.pop("approved") == "yes").values, seed)


def forest(train, val, seed):
    own = RandomForestClassifier(5, min_samples_leaf=8, random_state=seed)
    return own.fit(train[NUMBERS], train["approved"])


MODEL = logistic(TABLES["train"].copy(), None, 0)


def forecast(refit=logistic, model=MODEL, **options):
    return dv.forecast(model, **{**TABLES, **ROLES, "retrainings": 6, **options}, refit=refit)


def test_the_figures_are_those_of_the_functions_own_models(tmp_path):
    (mine := tmp_path / "retrained_notes.txt").touch()
    result = forecast(out=tmp_path)
    mine.unlink()
    runs = [logistic(TABLES["train"].copy(), None, seed) for seed in result.candidates["seed"]]
    flips = np.array([(run.chance(X) > 0.5) != (MODEL.chance(X) > 0.5) for run in runs])
    assert 0 < result.summary["expected_churn"] == pytest.approx(flips.mean())
    assert not codes(result) and "approved" in TABLES["train"]
    assert "by your function 'logistic'" in (tmp_path / "report.html").read_text().replace(
        "&#39;", "'"
    )
    for own in (result, dv.load(tmp_path), forecast(out=tmp_path)):
        np.testing.assert_array_equal(own.export(3).weights, runs[3].weights)
        chances = own.score(TABLES["test"][:40])["flip_probability"]
        np.testing.assert_allclose(chances, result.samples["flip_probability"][:40], atol=1e-5)
    assert sorted(p.name for p in tmp_path.glob("retrained*")) == [
        f"retrained_{k}.npy" for k in range(6)
    ]


WHOLE = pd.concat(table.assign(part=name) for name, table in TABLES.items())
UNSPLIT = {"val": None, "test": None, "split": "part"}
NO_ROLES = dict.fromkeys(ROLES)


@pytest.mark.parametrize("resample", [False, True])
@pytest.mark.parametrize(
    ("given", "kind", "has_val"),
    [
        ({}, pd.DataFrame, True),
        ({"val": None}, pd.DataFrame, False),
        ({"train": WHOLE, **UNSPLIT}, pd.DataFrame, True),
        ({"train": pl.DataFrame(WHOLE.to_dict("list")), **UNSPLIT}, pl.DataFrame, True),
        ({**ARRAYS, **NO_ROLES}, tuple, True),
        ({**{k: [x.tolist(), y.tolist()] for k, (x, y) in ARRAYS.items()}, **NO_ROLES}, list, True),
    ],
)
def test_the_function_gets_the_rows_as_they_were_given(given, kind, has_val, resample):
    seen, pairs = [], {(*x, y) for x, y in zip(*ARRAYS["train"], strict=True)}

    def refit(train, val, seed):
        assert type(train) is kind and type(val) is (kind if has_val else type(None))
        if kind not in (tuple, list):
            train = train[NUMBERS].to_numpy(), (train["approved"] == "yes").to_numpy()
        x, y = map(np.array, train)
        seen.append({(*row, label) for row, label in zip(x, y, strict=True)})
        assert len(x) == 400 and seen[-1] <= pairs
        return Logistic.fit(x, y, seed)

    forecast(refit, **given, resample=resample, retrainings=4)
    assert (len(seen[-1]) < 300) == resample


@pytest.mark.parametrize("train", [logistic, forest])
def test_an_interruption_loses_only_the_run_in_progress(train, tmp_path):
    calls = []

    def refit(*given):
        calls.append(given[2])
        if len(calls) == 3:
            raise KeyboardInterrupt
        return train(*given)

    with pytest.raises(KeyboardInterrupt):
        forecast(refit, out=tmp_path)
    resumed, whole = forecast(refit, out=tmp_path), forecast(train)
    assert len(calls) == 7
    pd.testing.assert_frame_equal(resumed.samples, whole.samples)
    pd.testing.assert_frame_equal(resumed.score(TABLES["test"]), whole.score(TABLES["test"]))


@pytest.mark.parametrize("stopped_at", range(1, 13))
def test_a_forecast_that_is_stopped_at_any_refit_resumes_to_the_same_figures(stopped_at, tmp_path):
    calls = []

    def refit(*given):
        calls.append(given[2])
        if len(calls) == stopped_at:
            raise KeyboardInterrupt
        return logistic(*given)

    with pytest.raises(KeyboardInterrupt):
        forecast(refit, retrainings=13, out=tmp_path)
    resumed, whole = forecast(refit, retrainings=13, out=tmp_path), forecast(retrainings=13)
    assert len(calls) == len(whole.candidates) + 1
    pd.testing.assert_frame_equal(resumed.samples, whole.samples)
    assert not [*tmp_path.glob("*.measured.npz")]


def test_another_function_setting_or_table_is_refused_in_the_same_folder(tmp_path):
    settings = {"rows": 400}

    def refit(train, val, seed):
        return logistic(train[: settings["rows"]], val, seed)

    forecast(refit, out=tmp_path)
    for changed, cause in [
        ({"refit": lambda train, val, seed: logistic(train, val, seed)}, "differs in 'refit'"),
        ({"train": TABLES["train"].assign(region="west")}, "differs in 'the rows'"),
    ]:
        with pytest.raises(dv.DiverseError, match=cause):
            forecast(**{"refit": refit} | changed, out=tmp_path)
    settings["rows"] = 300
    with pytest.raises(dv.DiverseError, match="differs in 'settings in "):
        forecast(refit, out=tmp_path)


SOURCE = """
import numpy as np
RATE, GRID = 0.1, {"a", "b", "c"}
class Net:
    def build(self): return 8
def helper(): return Net().build() * RATE
def refit(train, val, seed, epochs=3):
    return [helper() for name in GRID if name in {"a", "z"}], np.pi
"""


@pytest.mark.parametrize(
    ("old", "new", "is_same"),
    [
        ("def helper", "# Builds it.\n\ndef helper", True),
        ("import numpy as np", "import numpy as np\nUNUSED = 1", True),
        ("import numpy as np", "import numpy as np\nbuild = 1", True),
        ("0.1", "0.2", False),
        ("return 8", "return 9", False),
        ("epochs=3", "epochs=4", False),
        ("* RATE", "+ RATE", False),
        ("np.pi", "np.e", False),
    ],
)
def test_a_function_is_known_by_all_of_the_users_own_that_it_reaches(old, new, is_same):
    def of(source):
        exec(source, names := {"__name__": "theirs"})
        return digests(refit=partial(names["refit"]))

    assert (of(SOURCE) == of(SOURCE.replace(old, new))) == is_same


def test_only_named_minutes_go_by_the_first_run_which_outlasts_an_interruption(
    tmp_path, monkeypatch
):
    calls, clock = [], iter(range(0, 10**6, 3))

    def refit(*given):
        calls.append(None)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return logistic(*given)

    def runs(**options):
        model = logistic(TABLES["train"].copy(), None, 0)
        options |= {"target": "approved", "refit": refit, "candidates": 2, "features": NUMBERS}
        return len(dv.review(model, **TABLES, **options).steps["forecast"].candidates)

    with monkeypatch.context() as slow:
        slow.setattr("diverse_tf.models.refitting.perf_counter", lambda: next(clock))
        with pytest.raises(KeyboardInterrupt):
            runs(minutes=1, out=tmp_path)
        assert runs() == 8
    assert runs(minutes=1, out=tmp_path) == 4


def broken(train, val, seed):
    return train["aproved"]


SHARED = LogisticRegression()


def in_place(train, val, seed):
    return SHARED.set_params(C=1 / (1 + seed % 7) ** 3).fit(train[NUMBERS], train["approved"])


def deterministic(train, val, seed):
    return LogisticRegression().fit(train[NUMBERS], train["approved"])


@pytest.mark.parametrize(
    ("refit", "options", "cause"),
    [
        (broken, {}, r'(?s)with the seed \d+:.*test_refit.py.*train\["aproved"\].*KeyError'),
        (lambda *_: None, {}, "return a fitted model, not NoneType"),
        (lambda *_: LogisticRegression(), {}, "must take the same input.*not fitted"),
        (lambda t, *_: LogisticRegression().fit(t[NUMBERS], t["sex"]), {}, "'F', 'M', and your"),
        (deterministic, {}, "same model under 3 different seeds.*--new-rows"),
        (lambda *_: MODEL, {"resample": True}, "does not seem to use the training rows"),
        (in_place, {}, "has changed an earlier run. It must build a new model"),
        (lambda seed: MODEL, {}, r"function of \(train, val, seed\)"),
        (logistic, {"epochs": 3}, "leave out 'epochs'"),
        (logistic, {"retrainings": 2}, "cannot be shortened"),
    ],
)
def test_a_fault_in_the_function_is_named_and_leaves_the_folder_free(
    refit, options, cause, tmp_path
):
    with pytest.raises(dv.DiverseError, match=cause):
        forecast(refit, **options, out=tmp_path)
    assert forecast(out=tmp_path).summary["members"] == 6


def test_a_learner_without_chance_has_a_churn_on_resampled_rows():
    model = deterministic(TABLES["train"], None, 0)
    result = forecast(deterministic, model, resample=True)
    assert result.summary["expected_churn"] > 0 and not codes(result)
    assert "drawn at random from the training rows" in " ".join(repr(result).split())


def test_another_kind_of_model_is_said_first_and_its_figure_labelled(tmp_path):
    result = forecast(forest, compiled_lender(), out=tmp_path)
    decided = np.array([result.export(k).predict(TABLES["test"][NUMBERS]) for k in range(6)])
    flips = (decided == "yes") != (made.outputs(compiled_lender(), X) > 0.5)
    assert result.summary["expected_churn"] == pytest.approx(flips.mean())
    assert result.summary["verdict"].startswith("Your refit function makes another kind of model")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "Changed by switching to this training" in page and "next retraining" not in page
    assert codes(result) == ["other_training"]


def test_runs_decide_at_their_own_thresholds():
    def refit(train, val, seed):
        own = RandomForestClassifier(20, min_samples_leaf=8, random_state=seed)
        tuned = FixedThresholdClassifier(own, threshold=0.2 + seed % 3 / 50)
        return tuned.fit(train[NUMBERS], train["approved"])

    result, x = forecast(refit, model := refit(TABLES["train"], None, 1)), TABLES["test"][NUMBERS]
    flips = np.array([result.export(k).predict(x) != model.predict(x) for k in range(6)])
    assert result.summary["expected_churn"] == pytest.approx(flips.mean())
    chances = result.samples["flip_probability"]
    assert np.corrcoef(chances, flips.mean(axis=0))[0, 1] > 0.85
    np.testing.assert_allclose(result.score(TABLES["test"])["flip_probability"], chances, atol=1e-5)
    accuracy = np.mean(model.predict(x) == TABLES["test"]["approved"])
    assert result.summary["reference_accuracy"]["test"] == pytest.approx(accuracy)


def blind(train, val, seed):
    """It does without the income, which differs by sex."""
    return Logistic(logistic(train, val, seed).weights * [0, 1, 1, 1])


def test_its_models_are_candidates_for_a_better_one(tmp_path):
    options = {"goal": "selection_gap", "strengths": 2, "epsilon": 1, "guards": None}
    options |= {
        **TABLES,
        **ROLES,
        "groups": "sex",
        "features": NUMBERS,
        "retrainings": 4,
        "out": tmp_path,
    }
    better = dv.improve(MODEL, refit=blind, **options)
    runs = dv.load(tmp_path / "forecast").on_validation()
    selected = pd.DataFrame(runs.decide(runs.predictions).T).groupby(TABLES["val"]["sex"].values)
    gaps = selected.mean().diff().abs().iloc[1]
    np.testing.assert_allclose(better.trade_off["val_selection_gap"][4:], gaps)
    # Two more strengths pull hard, for the limit that the model fails.
    assert "4 strengths were steered and 4 retrainings were fitted" in " ".join(
        repr(better).split()
    )


def test_a_review_counts_its_runs_and_fails_at_once_if_it_does(tmp_path):
    with pytest.raises(dv.DiverseError, match="KeyError"):
        small_review(MODEL, refit=broken, out=tmp_path)
    result = small_review(MODEL, refit=logistic, out=tmp_path, goals="selection_gap")
    assert result.summary["expected_churn"] == forecast(retrainings=4).summary["expected_churn"]
    last = len(result.rashomon_set) - 1
    chances = dv.load(tmp_path).export(last).chance(X)
    np.testing.assert_allclose(chances, result.rashomon_set.probabilities[last, :, 1], atol=1e-6)
    assert len(result.rashomon_set.retrainings)


TRAINING = """
import keras

class Double(keras.Layer):
    def call(self, x):
        return 2 * x

def refit(train, val, seed):
    keras.utils.set_random_seed(seed)
    model = keras.Sequential([keras.layers.Dense(4, "relu"), Double(), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.2), keras.losses.BinaryCrossentropy(from_logits=True))
    x, y = train[["income", "debt", "years"]].to_numpy(), (train["approved"] == "yes").to_numpy()
    model.fit(x, y, 100, 6, verbose=0)
    return model
"""


@pytest.mark.parametrize("jobs", [1, pytest.param(2, marks=pytest.mark.long)])
def test_the_command_runs_a_keras_training_from_a_file(jobs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("train.py").write_text(TRAINING)
    compiled_lender().save("m.keras")
    WHOLE.to_csv("d.csv", index=False, sep=";")
    flags = (
        f"--split part --target approved --id id --group sex,region --retrainings 4 --jobs {jobs}"
    )
    done = diverse(
        *f"forecast m.keras d.csv {flags} --refit train.py:refit --out run --json".split()
    )
    assert done.exit_code == 0, done.output
    exec(TRAINING, own := {})
    result = dv.load("run", custom_objects={"Double": own["Double"]})
    again = own["refit"](TABLES["train"], None, int(result.candidates["seed"][1]))
    np.testing.assert_allclose(result.export(1)(X), again(X), atol=1e-4)
    chances = keras.ops.sigmoid(again(X))[:, 0]
    np.testing.assert_allclose(result.rashomon_set.probabilities[1, :, 1], chances, atol=1e-4)
    assert json.loads(done.stdout)["forecast"]["refit"] == "refit"


@pytest.mark.slow
def test_a_cluster_that_loses_a_worker_gives_the_same_forecast(tmp_path):
    from distributed import Client, LocalCluster

    def refit(train, val, seed):
        time.sleep(0.3)
        own = RandomForestClassifier(5, min_samples_leaf=8, random_state=seed)
        return own.fit(train[["income", "debt", "years"]], train["approved"])

    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with (
        LocalCluster(n_workers=2, **local) as cluster,
        Client(cluster, set_as_default=False) as client,
        ThreadPoolExecutor() as pool,
    ):
        pids, options = client.run(os.getpid), {"retrainings": 12, "out": tmp_path}
        running = pool.submit(forecast, refit, **options, scheduler=cluster.scheduler_address)
        busy = None
        while not (running.done() or (busy and list(tmp_path.glob("retrained*")))):
            time.sleep(0.01)
            busy = next((worker for worker, tasks in client.processing().items() if tasks), None)
        os.kill(pids[busy], signal.SIGKILL)
        assert not running.done()
        on_cluster = running.result(timeout=120)
    pd.testing.assert_frame_equal(on_cluster.samples, forecast(forest, retrainings=12).samples)


def test_a_model_that_can_only_predict_has_the_functions_runs_as_its_set():
    def refit(*given):
        own = logistic(*given)
        return lambda x: own.chance(x[NUMBERS].to_numpy())

    result = small_review(
        refit(TABLES["train"].copy(), None, 0), refit=refit, goals="selection_gap", guards=None
    )
    assert (result.summary["source"], result.summary["candidates"]) == ("refits", 4)
    chances = result.export(0)(TABLES["test"])
    np.testing.assert_allclose(result.rashomon_set.probabilities[0, :, 1], chances, atol=1e-6)
    assert (
        result.features["feature"][0] == "income"
        and len(result.steps["selection_gap"].trade_off) == 4
    )


def test_a_function_that_fits_the_users_own_model_again_is_an_error():
    model = in_place(TABLES["train"][:50], None, 0)
    with pytest.raises(dv.DiverseError, match="has changed your model"):
        forecast(in_place, model)
