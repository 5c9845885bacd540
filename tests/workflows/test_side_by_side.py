"""A review's steps in threads, against the same steps in turn; and what it tells on the way."""

import re
import subprocess
import sys
import threading
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import FunctionTransformer
from threadpoolctl import threadpool_info

import diverse_tf as dv
from diverse_tf.errors import warn
from diverse_tf.models.estimators.threads import is_wholly_safe
from diverse_tf.steps.alternatives import AlternativesStep
from diverse_tf.steps.progress import progress_bar
from diverse_tf.steps.ranking import RankingStep
from diverse_tf.steps.search import SearchStep
from diverse_tf.workflows import announcement, review, schedule
from tests.loans import NUMBERS as LOAN_NUMBERS
from tests.loans import small_review
from tests.models.test_refit_shortcuts import (
    NUMBERS,
    TEXTS,
    encoded,
    lightgbm_cap,
    patients,
    trees,
    watching_fits,
)

pytestmark = [
    pytest.mark.usefixtures("undrawn"),
    pytest.mark.filterwarnings("ignore::diverse_tf.DiverseWarning"),
]

TABLE = patients(1500).assign(sex=lambda table: np.where(table.index % 3, "F", "M"))
TABLE["sex"] = TABLE["sex"].where(TABLE["dose"] < 0.8, "M")
SPLITS = TABLE[:700], TABLE[700:1100], TABLE[1100:]
SMALL = {"candidates": 4, "retrainings": 4}
WAIT = 120


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr("diverse_tf.improving.search._EFFORTS", {np.inf: (10, 128)})
    monkeypatch.setattr("diverse_tf.steps.reasons._AMPLE_ROWS", 0)
    monkeypatch.setattr(schedule, "usable_cores", lambda: 4)


def reviewed(model=None, **options):
    model = clone(encoded(trees()) if model is None else model)
    model.fit(SPLITS[0][NUMBERS + TEXTS], SPLITS[0]["sick"])
    return dv.review(model, *SPLITS, target="sick", groups="sex", **SMALL | options)


def before(monkeypatch, step, call):
    run = step.run

    def patched(self, work):
        call(self, work)
        return run(self, work)

    monkeypatch.setattr(step, "run", patched)


def global_settings():
    blas = [pool["num_threads"] for pool in threadpool_info()]
    return lightgbm_cap(), blas, list(warnings.filters)


REVIEWS = {
    "lightgbm": reviewed,
    "logistic": lambda: reviewed(encoded(LogisticRegression())),
    "keras": lambda: small_review(groups="sex", features=LOAN_NUMBERS, epsilon=0.1),
}


@pytest.mark.parametrize("name", REVIEWS)
def test_the_result_is_that_of_the_steps_in_turn(name, monkeypatch):
    at_once = REVIEWS[name]()
    monkeypatch.setattr(review, "_threads_for", lambda *_: None)
    in_turn = REVIEWS[name]()
    for key in ("review", "caveats", "verdict"):
        assert at_once.summary[key] == in_turn.summary[key]
    assert len(at_once.summary["review"]["steps"]) >= 3
    for table in ("samples", "alternatives", "features"):
        pd.testing.assert_frame_equal(getattr(at_once, table), getattr(in_turn, table), atol=1e-4)


def test_the_verdict_is_told_while_better_models_are_still_sought(monkeypatch):
    told, heard = [], threading.Event()

    def tell(text, _):
        told.append(text)
        heard.set()

    monkeypatch.setattr(review, "tell", tell)
    before(monkeypatch, AlternativesStep, lambda *_: heard.wait(WAIT) or 1 / 0)
    result = reviewed(goals=["selection_gap"])
    [early] = told
    verdict = early.removesuffix(" The rest of the review follows.")
    assert "limits" in verdict and verdict.lower() in result.summary["verdict"].lower()


def test_a_failure_stops_the_other_steps_and_restores_all_settings(monkeypatch, tmp_path):
    started, endings = threading.Event(), []

    def fail(*_):
        started.wait(WAIT)
        raise KeyboardInterrupt

    def work_on(*_):
        started.set()
        with progress_bar("", None, False) as advance:
            for _ in range(100 * WAIT):
                advance(0)
                threading.Event().wait(0.01)
        endings.append("ran to its end")

    expected = reviewed()
    settings = global_settings()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        before(patch, SearchStep, fail)
        before(patch, AlternativesStep, work_on)
        reviewed(out=tmp_path)
    assert not endings and global_settings() == settings
    assert reviewed(out=tmp_path).summary["verdict"] == expected.summary["verdict"]


def test_a_warning_in_a_thread_reaches_the_user_once(monkeypatch):
    def warn_while_another_ignores(*_):
        with warnings.catch_warnings(action="ignore"):
            warn("from a thread")

    before(monkeypatch, RankingStep, warn_while_another_ignores)
    with pytest.warns(dv.DiverseWarning) as caught:
        reviewed(goals=[])
    assert [str(each.message) for each in caught].count("from a thread") == 1


def test_with_code_of_the_users_the_steps_stay_in_their_thread(monkeypatch):
    seen = set()
    before(monkeypatch, SearchStep, lambda *_: seen.add(threading.current_thread()))
    reviewed(encoded(FunctionTransformer(lambda x: x), trees()), goals=[])
    reviewed(alternatives={"linear": encoded(LogisticRegression())}, goals=[])
    assert seen == {threading.current_thread()}


class OwnTrees(LGBMClassifier):
    pass


@pytest.mark.parametrize(
    ("model", "is_safe"),
    [
        (encoded("passthrough", RandomForestClassifier(2)), True),
        (encoded(LogisticRegression(solver="liblinear")), False),
        (encoded(RandomForestClassifier(2, n_jobs=2)), False),
        (encoded(OwnTrees(n_estimators=2, verbose=-1)), False),
        (encoded(trees(), encoder=FunctionTransformer(lambda x: x == "x")), False),
    ],
)
def test_only_known_code_counts_as_safe(model, is_safe):
    assert is_wholly_safe(clone(model).fit(TABLE[NUMBERS + TEXTS], TABLE["sick"])) == is_safe


def test_the_announced_time_counts_the_fits_that_are_made(monkeypatch, capsys):
    rows = []
    watching_fits(monkeypatch, lambda _: rows.append(None))
    monkeypatch.setattr(announcement, "_slowness", lambda: 0.0)
    on_pace = announcement.Announcement._on_pace
    monkeypatch.setattr(announcement.Announcement, "_on_pace", lambda self, _: on_pace(self, 60.0))
    reviewed(retrainings=16)
    [minutes] = re.findall(r"Expect about (\d+) minutes in all", capsys.readouterr().err)
    assert 1 / 1.5 < int(minutes) / len(rows) < 1.5


FORKING = """
import os, sys
from pathlib import Path
from sklearn.linear_model import LogisticRegression
from diverse_tf.steps.alternatives import AlternativesStep
from diverse_tf.workflows import ahead
from tests.workflows.test_side_by_side import before, encoded, pytest, reviewed

folder, parent = Path(sys.argv[1]), os.getpid()

def note_the_process(step, _):
    is_forked = os.getpid() != parent
    (folder / f"{step.name} {'there' if is_forked else 'here'}").touch()
    if is_forked and step.name == "equalized_odds":
        os._exit(1)

patch = pytest.MonkeyPatch()
patch.setattr(ahead, "usable_cores", lambda: 2)
before(patch, AlternativesStep, note_the_process)
reviewed(encoded(LogisticRegression()), out=folder / "run")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only there is a fork safe")
def test_a_fork_finds_the_same_fairer_models_and_its_death_loses_nothing(tmp_path, monkeypatch):
    root = Path(__file__).parents[2]
    subprocess.run([sys.executable, "-c", FORKING, tmp_path], cwd=root, check=True, timeout=600)
    assert {path.name for path in tmp_path.glob("* *")} == {
        *("selection_gap there", "equalized_odds there"),
        *("equalized_odds here", "stability here"),
    }
    monkeypatch.undo()
    expected = reviewed(encoded(LogisticRegression())).alternatives
    found = dv.load(tmp_path / "run").alternatives
    pd.testing.assert_frame_equal(found.filter(like="test_"), expected.filter(like="test_"))
