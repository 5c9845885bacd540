import json

import numpy as np
import pandas as pd
import pytest

import diverse_tf as dv
from tests.cli.test_commands import diverse, python
from tests.loans import NUMBERS, ROLES, TABLES, arrays, fitted_models, versions

FLAGS = ["--target", "approved", "--id", "id", "--group", "sex,region"]


def predictions(split):
    table, x = TABLES[split], TABLES[split][NUMBERS]
    columns = {name: model.predict_proba(x)[:, 1] for name, model in fitted_models().items()}
    return table.drop(columns=NUMBERS).assign(**columns).round(6)


def summary(*arguments):
    done = diverse("compare", *arguments, "--json")
    assert done.exit_code == 0, done.output
    return json.loads(done.stdout) | {"seconds": None}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for split in ("val", "test"):
        predictions(split).to_csv(f"{split}.csv", index=False)


def test_a_table_of_predictions_is_reported_without_keras():
    code = """
import sys
from diverse_tf.cli import main
main(sys.argv[1:], standalone_mode=False)
main(["report", "run"], standalone_mode=False)
print(sorted({"keras", "tensorflow", "jax"} & set(sys.modules)))
"""
    done = python("-c", code, "compare", "test.csv", *FLAGS, "--out", "run")
    assert done.stdout.splitlines()[-1] == "[]", done.stderr
    decisions = predictions("test")[list(fitted_models())].to_numpy() > 0.5
    contested = decisions.any(axis=1) != decisions.all(axis=1)
    assert dv.load("run").summary["ambiguity"] == contested.mean()


def test_files_give_what_python_gives():
    result = dv.compare(predictions("test"), val=predictions("val"), **ROLES, epsilon=0.02)
    expected = result.summary | {"seconds": None}
    assert summary("test.csv", "--val", "val.csv", *FLAGS, "--epsilon", 0.02) == expected
    whole = pd.concat(predictions(name).assign(part=name, age=40) for name in TABLES)
    whole.to_csv("all.csv", sep=";", decimal=",")
    more = [
        "--split",
        "part",
        "--decimal",
        ",",
        "--columns",
        "linear,bayes,forest",
        "--epsilon",
        "0.02",
    ]
    assert summary("all.csv", *FLAGS, *more) == expected


def test_two_keras_files_on_a_table_or_on_arrays(lender):
    old, new = versions(lender, 2).values()
    old.save("old.keras"), new.save("new.keras")
    TABLES["test"].to_csv("rows.csv", index=False)
    x, y = arrays("test")
    np.savez("rows.npz", x_test=10 * x, y_test=y)
    changed = np.sum((np.asarray(old(x)) > 0.5) != (np.asarray(new(x)) > 0.5))
    for data in (["--test", "rows.csv", *FLAGS, "--out", "run"], ["rows.npz", "--divide-by", 10]):
        facts = summary("old.keras", "new.keras", *data)["changes"]
        assert (facts["from"], facts["to"], facts["changed"]) == ("old", "new", changed)
    assert json.loads(diverse("score", "run", "rows.csv", "--json").stdout)["contested"] == changed


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("a.pkl b.pkl --test test.csv", "is a pickle"),
        ("a.keras b.keras", "either as --test"),
        ("a.keras a.keras --test test.csv", "twice"),
        ("test.csv --target approved --id id", "'sex' is '.', which is not among.*--columns"),
        ("test.csv --target approved --group sex,region", "'id' is '00700'"),
        ("test.csv --target truth", "no column 'truth'"),
    ],
)
def test_errors_name_the_cause(command, cause):
    done = diverse("compare", *command.split())
    assert done.exit_code == 2
    assert pd.Series([done.stderr]).str.contains(cause).item(), done.stderr
