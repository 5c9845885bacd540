from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import diverse_tf as dv
from tests import loans
from tests.cli.test_commands import FLAGS, diverse
from tests.loans import NUMBERS, WITH_JOB, loan_audit, prepared

COLUMNS = [*NUMBERS, "job"]
NEW = WITH_JOB["test"].drop(columns="approved")


def fitted_encoder(rows=None, **options):
    steps = (StandardScaler(), NUMBERS), (OneHotEncoder(), ["job"])
    return make_column_transformer(*steps, **options).fit(WITH_JOB["train"][COLUMNS][:rows])


ENCODER = fitted_encoder()


def encoded_model():
    features = keras.Input((6,))
    return keras.Model(features, loans._fitted(ENCODER.transform(WITH_JOB["train"]), features))


@pytest.fixture(scope="module")
def model():
    return encoded_model()


@pytest.fixture(scope="module")
def audited(model):
    return loan_audit(model, **WITH_JOB, preprocess=ENCODER)


@pytest.fixture(scope="module")
def read(model):
    network = dv.modulate(model)._network
    return lambda step, **roles: prepared(
        network, **WITH_JOB, **loans.ROLES, preprocess=step, **roles
    )


def test_it_finds_what_the_encoded_arrays_give_and_ranks_the_real_columns(model, audited):
    pairs = {name: (ENCODER.transform(t), t["approved"]) for name, t in WITH_JOB.items()}
    groups = {name: [place] for place, name in enumerate(NUMBERS)} | {"job": [3, 4, 5]}
    plain = dv.audit(model, **pairs, **loans.SETTINGS, feature_groups=groups)
    np.testing.assert_allclose(audited.rashomon_set.predictions, plain.rashomon_set.predictions)
    pd.testing.assert_frame_equal(audited.importances, plain.importances, atol=1e-6)


def test_a_loaded_run_asks_for_it_again_and_knows_it(audited, tmp_path, undrawn):
    audited.save(tmp_path)
    assert "job" in (tmp_path / "report.html").read_text("utf-8")
    with pytest.raises(dv.DiverseError, match="Give it again"):
        dv.load(tmp_path).score(NEW)
    with pytest.raises(dv.DiverseError, match="not the audit's preprocess"):
        dv.load(tmp_path, preprocess=fitted_encoder(rows=30)).score(NEW)
    scored = dv.load(tmp_path, preprocess=ENCODER).score(NEW[NEW.columns[::-1]])
    np.testing.assert_allclose(scored["vpr"], audited.samples["vpr"], atol=1e-5)


def test_a_function_and_a_sparse_result_give_the_same_inputs(read):
    expected = ENCODER.transform(WITH_JOB["val"])
    for step in (lambda table: ENCODER.transform(table), fitted_encoder(sparse_threshold=1)):
        np.testing.assert_allclose(read(step).splits["val"].inputs[0][:], expected, atol=1e-6)


def test_it_never_sees_the_labels_or_the_ids(read):
    seen = set()
    read(lambda table: (seen.update(table), ENCODER.transform(table))[1])
    assert seen == {*COLUMNS, "sex", "region"}


def test_one_that_fits_itself_on_each_call_is_refused(read):
    with pytest.raises(dv.DiverseError, match="as it was fitted"):
        read(fitted_encoder().fit_transform)


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (StandardScaler, "fitted transformer or a function"),
        (StandardScaler(), "NotFittedError"),
        (lambda table: table["wage"], "KeyError.*wage"),
        (lambda table: ENCODER.transform(table[1:]), "keep every row"),
        (lambda table: table[NUMBERS].sort_values("debt"), "order of the rows"),
        (lambda table: None, "returned None"),
    ],
)
def test_refusals(read, step, cause):
    with pytest.raises(dv.DiverseError, match=cause):
        read(step)


def test_compare_takes_it(model):
    models = loans.versions(model, 2)
    splits = {name: WITH_JOB[name] for name in ("val", "test")}
    result = dv.compare(models, **splits, **loans.ROLES, preprocess=ENCODER, epsilon=9)
    assert set(result.features["feature"]) == set(COLUMNS)
    own = models["v0"](ENCODER.transform(NEW))
    np.testing.assert_allclose(result.rashomon_set.reference[:, 1:], own, atol=1e-6)


@pytest.mark.usefixtures("undrawn")
def test_the_command_runs_a_file_for_it(model, audited, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.save("model.keras")
    for name, table in WITH_JOB.items():
        table.to_csv(f"{name}.csv", index=False, sep=";", decimal=",")
    Path("steps.py").write_text(f"from {__name__} import ENCODER as encode")
    command = "audit model.keras --train train.csv --val val.csv --test test.csv --decimal , "
    command += f"--target approved --id id --out run {' '.join(FLAGS[:3])} --candidates 24"
    assert "never opened" in diverse(*command.split(), "--preprocess", "steps.pkl").output
    assert "encode" in diverse(*command.split(), "--preprocess", "steps.py:encod").output
    with_points = command.replace("--decimal ,", "--preprocess steps.py:encode")
    assert "--decimal ," in " ".join(diverse(*with_points.split()).output.split())
    assert diverse(*command.split(), "--preprocess", "steps.py:encode").exit_code == 0
    pd.testing.assert_frame_equal(dv.load("run").importances, audited.importances)
    command = "score run test.csv --decimal , --preprocess steps.py:encode"
    assert diverse(*command.split()).exit_code == 0
    np.testing.assert_allclose(
        pd.read_csv("test-scores.csv")["vpr"], audited.samples["vpr"], atol=1e-5
    )
