"""A table as people save it gives the audit of the clean one, or a message with the cause."""

import json
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest

from diverse_tf.data.readers import reading, table_files
from tests.cli.test_commands import diverse
from tests.loans import SETTINGS, TABLES, WITH_JOB, dict_model, loan_audit

ROLES = "--target approved --id id --group sex --group region --out run"
FLAGS = [*ROLES.split(), *(f"--{k.replace('_', '-')}={v}" for k, v in SETTINGS.items())]


def csv(table, **options):
    return table.to_csv(**{"index": False, "lineterminator": "\n", **options})


def excel(table, path):
    with pd.ExcelWriter(path) as book:
        table.to_excel(book, index=False, startrow=2)
        book.sheets["Sheet1"]["A1"] = "Loans, second quarter"


# The training file's order is the model's, so only the other two change their order and names.
TEXTS = {
    "semicolons": lambda t, _: csv(t, sep=";"),
    "tabs": lambda t, _: csv(t, sep="\t"),
    "windows": lambda t, _: "\ufeff" + csv(t, lineterminator="\r\n"),
    "empty rows": lambda t, _: csv(t).replace("\n", "\n\n,,,,,,\n", 3) + "\n\n",
    "title": lambda t, _: "\ufeffLoans, second quarter\n\n" + csv(t, sep=";"),
    "names": lambda t, first: csv(t if first else t.rename(columns=lambda c: f" {c.upper()} ")),
    "order": lambda t, first: csv(t if first else t.iloc[:, ::-1]),
    "quoted, with an index": lambda t, _: csv(t, quoting=1, index=True),
}
WITH_AN_OPTION = {
    "--decimal ,": lambda t: csv(t, sep=";", decimal=",").encode(),
    "--skip-rows 1": lambda t: ("Loans,,,,,,\n" + csv(t)).encode(),
    "--encoding utf-16": lambda t: csv(t).encode("utf-16"),
}


@pytest.fixture(autouse=True)
def folder(lender, tmp_path, monkeypatch, undrawn):
    monkeypatch.chdir(tmp_path)
    lender.save("model.keras")
    for name, table in TABLES.items():
        table.to_csv(f"{name}.csv", index=False)


def audit(*more, suffix="csv"):
    files = [f"--{name}={name}.{suffix}" for name in TABLES]
    return diverse("audit", "model.keras", *files, *FLAGS, *more)


def check_same(done, expected):
    assert done.exit_code == 0, done.stderr
    times = {"seconds": 0, "search_seconds": 0}
    assert json.loads(Path("run/summary.json").read_text()) | times == expected.summary | times
    samples = pd.read_csv("run/samples.csv", dtype=str)
    assert samples["id"].tolist() == TABLES["test"]["id"].tolist()


@pytest.mark.parametrize("variant", TEXTS)
def test_an_ordinary_variant_gives_the_same_summary(loans, variant):
    for name, table in TABLES.items():
        Path(f"{name}.csv").write_bytes(TEXTS[variant](table, name == "train").encode())
    check_same(audit(), loans)


@pytest.mark.parametrize("suffix", ["xlsx", "parquet"])
def test_other_formats_give_the_same_summary(loans, suffix):
    for name, table in TABLES.items():
        if suffix == "xlsx":
            excel(table, f"{name}.xlsx")
        else:
            duckdb.from_df(table.astype({"id": object})).write_parquet(f"{name}.parquet")
    check_same(audit(suffix=suffix), loans)


@pytest.mark.parametrize("option", WITH_AN_OPTION)
def test_what_is_ambiguous_names_the_option_that_mends_it(loans, option):
    for name, table in TABLES.items():
        Path(f"{name}.csv").write_bytes(WITH_AN_OPTION[option](table))
    refused = audit()
    assert refused.exit_code == 2
    assert option.split()[0] in refused.stderr
    check_same(audit(*option.split()), loans)


def test_one_file_with_a_split_column(loans):
    words = {"train": "Training", "val": "validation ", "test": "TEST"}
    pd.concat(t.assign(part=words[name]) for name, t in TABLES.items()).to_csv("all.csv")
    check_same(diverse("audit", "model.keras", "all.csv", "--split", "part", *FLAGS), loans)


def test_text_columns_feed_a_models_named_inputs():
    model = dict_model()
    model.save("model.keras")
    for name, table in WITH_JOB.items():
        table.iloc[:, ::-1].to_csv(f"{name}.csv", index=False, sep=";")
    expected = loan_audit(model, **WITH_JOB)
    check_same(audit(), expected)
    test = WITH_JOB["test"]
    direct = model.predict({k: test[k].to_numpy() for k in model.input}, verbose=0)
    np.testing.assert_allclose(expected.rashomon_set.reference[:, 1:], direct, atol=1e-6)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda t: t.drop(columns="debt"), "no column 'debt'"),
        (
            lambda t: t.assign(debt=t["debt"].mask(t["id"] == "00702")),
            "row 3, column 'debt' is empty",
        ),
        (lambda t: t.assign(debt="n/a"), "holds 'n/a'"),
        (lambda t: t.assign(approved="maybe"), "'maybe'"),
        (lambda t: t.rename(columns={"debt": "sex"}), "two columns are named 'sex'"),
        (lambda t: t[:0], "a row or more"),
    ],
)
def test_a_faulty_table_is_refused_by_cause(change, cause):
    change(TABLES["test"]).to_csv("test.csv", index=False)
    done = audit()
    assert (done.exit_code, Path("run").exists()) == (2, False)
    assert cause in done.stderr


def test_a_table_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(reading, "MAX_CELLS", 100)
    assert "past the limit" in audit().stderr


def test_new_rows_are_scored_in_parts_as_the_test_rows_were(loans, loan_folder, monkeypatch):
    monkeypatch.setattr(table_files, "_PART_CELLS", 600)
    TABLES["test"][["years", "id", "debt", "income"]].to_csv("new.csv", index=False, sep=";")
    assert "of 400 rows" in diverse("score", loan_folder, "new.csv").stdout
    scores, samples = pd.read_csv("new-scores.csv", dtype={"id": str}), loans.samples
    for name in ("row", "id", "decision", "disagreement", "majority_class"):
        assert scores[name].tolist() == pytest.approx(samples[name].tolist())
    assert "--overwrite" in diverse("score", loan_folder, "new.csv").stderr
