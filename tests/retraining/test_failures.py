"""What is said when a training fails or its worker dies."""

import os
import sys
import threading

import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV

import diverse_tf as dv
from diverse_tf.models.workers import Workers
from tests.loans import NUMBERS, ROLES, TABLES
from tests.retraining.test_refit import forecast

pytestmark = pytest.mark.filterwarnings("ignore::diverse_tf.DiverseWarning")

X, Y = TABLES["train"][NUMBERS], TABLES["train"]["approved"]


def searching(train, val, seed):
    return GridSearchCV(LogisticRegression(), {"C": [-1, -2]}, cv=2).fit(X, Y)


def exiting(train, val, seed):
    sys.exit("no such setting")


@pytest.mark.parametrize(
    ("refit", "cause"),
    [(searching, "The 'C' parameter of LogisticRegression"), (exiting, "no such setting")],
)
def test_a_failing_refit_shows_its_own_line_and_the_cause(refit, cause):
    with pytest.raises(dv.DiverseError) as raised:
        forecast(refit)
    _, place, *source, error = str(raised.value).splitlines()
    assert __file__ in place and refit.__name__ in place
    assert cause in error and len(source) <= 2


def test_a_failure_in_library_code_alone_has_no_traceback():
    model = LogisticRegression().fit(X, Y).set_params(C=-1)
    with pytest.raises(dv.DiverseError) as raised:
        dv.forecast(model, **TABLES, **ROLES, retrainings=4)
    failure, way_out = str(raised.value).splitlines()
    assert "InvalidParameterError: The 'C' parameter" in failure
    assert "--refit" in way_out


@pytest.mark.slow
@pytest.mark.parametrize(
    ("refit", "cause"),
    [
        (lambda *_: os._exit(9), r"worker process died during the training, with EXIT\(9\)"),
        (lambda *_, lock=threading.Lock(): None, "cannot be sent.*cannot pickle '_thread.lock'"),  # noqa: B008
    ],
)
def test_a_lost_process_or_an_unsendable_training_is_named(refit, cause):
    with pytest.raises(dv.DiverseError, match=cause):
        forecast(refit, jobs=2)


@pytest.mark.slow
def test_a_training_that_kills_each_dask_worker_is_an_error():
    import dask
    from distributed import LocalCluster

    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        LocalCluster(n_workers=1, **local) as cluster,
    ):
        workers = Workers(scheduler=cluster.scheduler_address)
        assert sorted(workers.results(abs, range(-5, 0))) == [(k, 1) for k in range(1, 6)]
        with pytest.raises(dv.DiverseError, match=r"Each Dask worker that tried one .* died"):
            list(workers.results(os._exit, [9]))
