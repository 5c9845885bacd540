"""A file, saved again as people and spreadsheets save it, is never misread in silence."""

import datetime
import json
import warnings
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
import skops.io
import torch
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import diverse_tf as dv
from diverse_tf.data.column_types import ColumnType
from diverse_tf.data.readers.npz import read_rows
from diverse_tf.data.readers.reading import Reading
from diverse_tf.data.readers.table_files import read_table
from diverse_tf.data.splits import Split
from diverse_tf.data.stored_arrays import packed
from tests.cli.test_commands import diverse
from tests.estimators import cat, extreme
from tests.models.ordinary import CUSTOM_OBJECTS, EVERY, ZOO, fitted, of_every_column

pytestmark = pytest.mark.usefixtures("undrawn")

TABLES = ZOO["pipeline"].tables
ROWS = TABLES["test"][EVERY].query("code != 'A1'")[:40]
QUICK = {"target": "yes", "candidates": 4, "rank_features": False, "progress": False}


@pytest.fixture(scope="module", params=["pipeline", "preprocess"])
def loaded(request, tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("run"), fitted("pipeline")
    given = {"preprocess": model[:-1]} if request.param == "preprocess" else {}
    with warnings.catch_warnings(action="ignore", category=dv.DiverseWarning):
        dv.audit(model[-1] if given else model, **TABLES, **QUICK, **given, out=folder)
    return dv.load(folder, custom_objects=CUSTOM_OBJECTS, **given)


def saved(table, path):
    if path.suffix == ".csv":
        table.to_csv(path, index=False)
    else:
        table.to_excel(path, index=False)
    return read_table(path, Reading())


def truths(column, yes, no):
    return column.astype(object).map({True: yes, False: no})


HARMLESS = {
    "as it is": lambda t: t,
    "codes as numbers": lambda t: t.assign(code=t["code"].astype(str).map(float).astype(int)),
    "codes as floats": lambda t: t.assign(code=t["code"].astype(str).map(float)),
    "spaces trimmed": lambda t: t.assign(job=t["job"].str.strip()),
    "spaces added": lambda t: t.assign(region=t["region"] + " "),
    "capitals": lambda t: t.assign(job=t["job"].str.upper()).rename(columns=str.upper),
    "truths in capitals": lambda t: t.assign(owner=truths(t["owner"], "TRUE", "FALSE")),
    "truths as numbers": lambda t: t.assign(owner=truths(t["owner"], 1, 0), is_new=t["is_new"] * 1),
    "gaps as words": lambda t: t.assign(owner=truths(t["owner"], "True", "False").fillna("NULL")),
    "months as dates": lambda t: t.assign(month=pd.to_datetime(t["month"])),
    "dates with times": lambda t: t.assign(joined=t["joined"].dt.strftime("%Y-%m-%dT%H:%M:%S")),
    "other order": lambda t: t[t.columns[::-1]].assign(note="x"),
}
HARMFUL = {
    "joined": lambda t: t["joined"].dt.strftime("%d/%m/%Y"),
    "joined ": lambda t: (t["joined"] - pd.Timestamp("1899-12-30")).dt.days,
    "month": lambda t: pd.to_datetime(t["month"]).dt.strftime("%m/%d/%Y"),
    "is_new": lambda t: truths(t["is_new"], "WAHR", "FALSCH"),
    "income": lambda t: t["income"].astype(object).mask(np.arange(len(t)) == 7, "#DIV/0!"),
    "income ": lambda t: t["income"].mask(np.arange(len(t)) == 7, np.inf),
    "debt": lambda t: t["debt"].map("{:.0%}".format),
    "job": lambda t: t["job"].str.len(),
}


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
@pytest.mark.parametrize("change", HARMLESS)
def test_a_harmless_change_gives_the_models_own_scores(change, suffix, loaded, tmp_path):
    table = saved(HARMLESS[change](ROWS), tmp_path / f"rows.{suffix}")
    expected = fitted("pipeline").predict_proba(ROWS)[:, 1]
    with warnings.catch_warnings(action="error", category=dv.DiverseWarning):
        pd.testing.assert_frame_equal(loaded.score(table), loaded.score(ROWS), atol=1e-6)
        told = loaded.explain(row=3, case=table).data
    assert told["score"] == pytest.approx(expected[3], abs=1e-5) and told["reasons"]


@pytest.mark.parametrize("column", HARMFUL)
def test_a_change_that_loses_values_is_refused_by_its_column(column, loaded, tmp_path):
    name = column.strip()
    table = saved(ROWS.assign(**{name: HARMFUL[column](ROWS)}), tmp_path / "rows.csv")
    for verb in (loaded.score, loaded.explain_all, lambda rows: loaded.explain(row=0, case=rows)):
        with pytest.raises(dv.DiverseError, match=f"column '{name}'"):
            verb(table)


@pytest.mark.parametrize(
    ("column", "values"), [("region", ["LATAM"] + ["EU"] * 39), ("month", "2021-06-05")]
)
def test_values_that_are_really_new_reach_the_model_with_a_warning(
    column, values, loaded, tmp_path
):
    rows = ROWS.assign(**{column: values})
    with pytest.warns(dv.DiverseWarning, match=f"column '{column}', some values are new"):
        scored = loaded.score(saved(rows, tmp_path / "rows.csv"))
    pd.testing.assert_frame_equal(scored, loaded.score(rows), atol=1e-6)


def test_a_column_that_has_lost_its_values_is_named(loaded, tmp_path):
    with pytest.warns(dv.DiverseWarning, match="row 1, column 'job' has no value"):
        loaded.score(saved(ROWS.assign(job=None), tmp_path / "rows.csv"))


def test_the_command_audits_files_by_the_categories_that_the_model_learnt(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = of_every_column(LogisticRegression())
    model[0].transformers = model[0].transformers[:3]
    model.fit(TABLES["train"][EVERY[:4] + EVERY[5:7]], TABLES["train"]["yes"])
    skops.io.dump(model, "model.skops")
    tables = {name: table.query("code != 'A1'") for name, table in TABLES.items()}
    for name, table in tables.items():
        table.to_csv(f"{name}.csv", index=False)
    flags = "--train train.csv --val val.csv --test test.csv --target yes --candidates 4"
    assert diverse("audit", "model.skops", *flags.split(), "--out", "run").exit_code == 0
    expected = model.predict_proba(tables["test"])
    np.testing.assert_allclose(dv.load("run").rashomon_set.reference, expected, atol=1e-5)
    tables["train"].astype({"debt": object}).replace(
        {"debt": {tables["train"]["debt"].iloc[4]: "?"}}
    ).to_csv("train.csv", index=False)
    assert (
        "row 5, column 'debt'"
        in diverse("audit", "model.skops", *flags.split(), "--out", "r").output
    )


@pytest.mark.parametrize(
    "column",
    [
        pd.Series([1, None, 2**60 + 1], dtype="Int64"),
        pd.Series([0.1, np.nan, 3], dtype="float32"),
        pd.Series([3, 1, 2], dtype="uint8"),
        pd.Series([True, None, False], dtype=object),
        pd.Series(["a", None, "a", "NA", "NA"], dtype=object),
        pd.Series([f"{k:05}" for k in range(0, 900, 7)]),
        pd.Series(pd.Categorical([3, 1, None], [3, 2, 1], ordered=True)),
        pd.Series(pd.to_datetime(["2024-01-01 09:30", None, "2024-07-01 23:00"])).dt.tz_localize(
            "America/New_York"
        ),
        pd.Series([datetime.date(2020, 1, 31), None, datetime.date(2021, 5, 1)]),
        pd.Series(pd.to_timedelta(["2 days 03:00:00", None, "5min"])),
    ],
)
def test_a_column_comes_back_from_a_csv_as_it_was(column, tmp_path):
    table = saved(pd.DataFrame({"other": "x", "own": column}), tmp_path / "t.csv")
    read = ColumnType.of(column).read(table, "own")
    pd.testing.assert_series_equal(read, column, check_index=False, check_names=False)


def test_codes_of_one_length_get_their_zeros_back_though_few_are_known(tmp_path):
    known = ColumnType.of(pd.Series([f"{k:05}" for k in range(0, 900, 7)]))
    table = saved(pd.DataFrame({"zip": [1, 20, 12345], "other": "x"}), tmp_path / "t.csv")
    assert known.read(table, "zip").tolist() == ["00001", "00020", "12345"]


def test_stored_cells_keep_their_types():
    cells = ["None", None, "nan", pd.NA, True, 7, "7", 0.1, b"\xff", Decimal("1.10"), pd.NaT]
    cells += [pd.Timestamp("2020-01-01 12:00", tz="UTC"), datetime.date(2020, 1, 2)]
    [read] = Split.of_arrays(Split((np.array(cells, object),), None).arrays()).inputs
    assert [*map(repr, read)] == [*map(repr, cells)]


@pytest.mark.parametrize("density", [0.01, 0.5])
def test_rows_of_mostly_zeros_are_stored_small_and_whole(density):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(200, 600)) * (rng.random((200, 600)) < density)
    size = sum(array.nbytes for array in packed("x", rows).values())
    assert (size < rows.nbytes / 10) == (density < 0.1)
    np.testing.assert_array_equal(Split.of_arrays(Split((rows,), None).arrays()).inputs[0], rows)


def test_parquet_keeps_its_time_zone_and_durations(tmp_path):
    times = pl.Series([datetime.datetime(2024, 1, 1, 23), datetime.datetime(2024, 7, 1, 1)])
    zoned = pl.DataFrame({"at": times.dt.replace_time_zone("Asia/Tokyo"), "long": times - times[0]})
    zoned.write_parquet(tmp_path / "t.parquet")
    cells = read_table(tmp_path / "t.parquet", Reading()).cells
    assert cells["at"].dt.hour.tolist() == [23, 1] and cells["long"].dt.days.tolist() == [0, 181]


@pytest.mark.parametrize(
    ("text", "rows"),
    [("0,1\n0,1\n1,1\n", 2), ("a,b\nb,b\na,b\na,a\n", 3), ("a,b\n1,2\na,b\n3,4\n", 2)],
)
def test_a_row_that_equals_the_header_is_dropped_only_if_it_cannot_be_a_row(text, rows, tmp_path):
    (tmp_path / "t.csv").write_text(text)
    assert len(read_table(tmp_path / "t.csv", Reading())) == rows


@pytest.mark.parametrize(
    ("rows", "header"),
    [
        ([[None, "score"], [0, 0.5], [1, 0.7]], ["", "score"]),
        ([[None, "text"], ["a", "good"], ["b", "bad"]], ["", "text"]),
        ([["Scores"], ["old", "new"], [0.1, 0.5], [0.2, 0.7]], ["old", "new"]),
        ([["Scores"], [], [None, "score"], [0, 0.5], [1, 0.7]], ["", "score"]),
    ],
)
def test_a_header_of_one_cell_is_not_taken_for_a_title(rows, header, tmp_path):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    table = read_table(tmp_path / "t.xlsx", Reading())
    assert [*table.cells] == header and len(table) == 2


def audited_from_files(model, columns, folder, tables=TABLES):
    """Return a study of CSV files, and the test rows as the model knows them."""
    files = {k: saved(table[[*columns, "yes"]], folder / f"{k}.csv") for k, table in tables.items()}
    study = dv.Study(model, **files, target="yes", progress=False)
    return study, tables["test"][columns]


@pytest.mark.parametrize("kind", ["xgboost", "catboost", "histograms", "dates"])
@pytest.mark.filterwarnings("ignore::diverse_tf.DiverseWarning")
def test_a_model_is_audited_and_refitted_from_files_as_it_learnt_their_columns(kind, tmp_path):
    tables = {
        name: table.assign(region=table["region"].fillna("Süd").astype("category"))
        for name, table in TABLES.items()
    }
    columns = EVERY if kind == "dates" else ["income", "region", "code"]
    model = {
        "xgboost": extreme(),
        "catboost": cat(cat_features=["region", "code"]),
        "histograms": HistGradientBoostingClassifier(max_iter=8, categorical_features="from_dtype"),
        "dates": of_every_column(LogisticRegression()),
    }[kind].fit(tables["train"][columns], tables["train"]["yes"])
    study, x = audited_from_files(model, columns, tmp_path, tables)
    found = study.forecast(retrainings=4).rashomon_set
    np.testing.assert_allclose(found.reference, model.predict_proba(x), atol=1e-5)


def test_codes_that_nothing_in_the_model_knows_as_text_get_a_caveat(tmp_path):
    tables = {name: table.query("code in ['007', '010']") for name, table in TABLES.items()}
    x = tables["train"][["income", "code"]].astype({"code": str}).astype(float)
    model = LogisticRegression().fit(x, tables["train"]["yes"])
    with pytest.warns(dv.DiverseWarning, match="leading zeros of 'code'"):
        audited_from_files(model, [*x], tmp_path, tables)


@pytest.mark.parametrize("mark", [".", ","])
@pytest.mark.parametrize("kind", ["estimator", "network"])
@pytest.mark.filterwarnings("ignore::diverse_tf.DiverseWarning")
def test_thousands_are_not_read_as_decimals(kind, mark, tmp_path):
    tables = {
        name: table[["income", "debt", "yes"]].assign(income=(5e4 + 1e4 * table["income"]).round())
        for name, table in TABLES.items()
    }
    model = make_pipeline(StandardScaler(), LogisticRegression())
    model.fit(x := tables["train"][["income", "debt"]], tables["train"]["yes"])
    if kind == "network":
        model = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.Linear(3, 1))
    result = dv.audit(model, **tables, **QUICK, epsilon=0.1, guards=None)
    assert len(result.score(saved(x.assign(income=x["income"] + 0.125), tmp_path / "t.csv")))
    grouped = x["income"].map("{:,.0f}".format).str.replace(",", mark)
    with pytest.raises(dv.DiverseError, match=r"column 'income'.*thousands"):
        result.score(saved(x.assign(income=grouped), tmp_path / "t.csv"))


@pytest.mark.filterwarnings("ignore::diverse_tf.DiverseWarning")
def test_bands_from_cut_are_scored_after_loading(tmp_path):
    tables = {
        name: table[["debt", "yes"]].assign(band=pd.cut(table["income"], [-np.inf, 0, 0.5, 9]))
        for name, table in TABLES.items()
    }
    columns = make_column_transformer((OneHotEncoder(), ["band"]), remainder="passthrough")
    model = make_pipeline(columns, LogisticRegression())
    model.fit(x := tables["train"][["debt", "band"]], tables["train"]["yes"])
    dv.audit(model, **tables, **QUICK, out=tmp_path / "run")
    scored = dv.load(tmp_path / "run").score(saved(x, tmp_path / "t.csv"))
    np.testing.assert_allclose(scored["score"], model.predict_proba(x)[:, 1], atol=1e-5)


def test_an_explanation_with_dates_and_gaps_is_json(loaded):
    row = TABLES["test"]["owner"].isna().argmax()
    told = json.loads(json.dumps(loaded.explain(row=row, flip=True).data, allow_nan=False))
    assert str(TABLES["test"]["joined"][row].date()) in json.dumps(told)


def test_an_archive_without_rows_under_a_known_key_is_refused(tmp_path):
    np.savez(tmp_path / "t.npz", rows=np.ones((3, 2)), _meta=np.ones(3))
    with pytest.raises(dv.DiverseError, match="under the key 'x'"):
        read_rows(tmp_path / "t.npz")
