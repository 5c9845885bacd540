"""Values reach the model as the file or the table holds them."""

import duckdb
import numpy as np
import pandas as pd
import pytest

import diverse_tf as dv
from diverse_tf.data.checks.totals import check_for_totals
from diverse_tf.data.columns import Feed
from diverse_tf.data.preprocess import Preprocess
from diverse_tf.data.readers import table_files
from diverse_tf.data.readers.reading import Reading
from diverse_tf.data.readers.table_files import read_table, table_parts
from diverse_tf.data.roles import Roles
from diverse_tf.data.tables import Table, unique_names

pytestmark = pytest.mark.filterwarnings("ignore::diverse_tf.DiverseWarning")

LARGE = [2**53 + 1, 2**62 + 1, -(2**53) - 3]


def as_given_to_a_preprocess(table):
    return Preprocess(len).for_table(table, Roles().of_columns(table, None)).frame(table)


def test_parquet_keeps_its_types(tmp_path):
    duckdb.sql(
        """FROM (VALUES ('01', 'NA', 1::DECIMAL(38, 0), 9007199254740993, true,
            TIMESTAMP '2020-01-02 03:04:05',
            0.1::FLOAT, 12345678901234567890::DECIMAL(20, 0)),
        ('', NULL, NULL, NULL, false, NULL, 2, 1))
        t(code, land, count, key, flag, "when", x, long)"""
    ).write_parquet(str(tmp_path / "t.parquet"))
    frame = as_given_to_a_preprocess(read_table(tmp_path / "t.parquet", Reading()))
    first, second = frame.to_dict("records")
    assert first == {
        **{"code": "01", "land": "NA", "count": 1, "key": 2**53 + 1, "flag": True},
        **{"when": pd.Timestamp("2020-01-02 03:04:05"), "x": np.float32(0.1)},
        "long": "12345678901234567890",
    }
    assert second["code"] == "" and pd.isna(second["land"]) and np.isnan(second["count"])


def test_parquet_comes_in_parts_that_count_their_rows_on(tmp_path, monkeypatch):
    monkeypatch.setattr(table_files, "_PART_CELLS", 100)
    duckdb.sql("FROM range(5000)").write_parquet(str(tmp_path / "t.parquet"))
    parts = [part.cells for part in table_parts(tmp_path / "t.parquet", Reading())]
    whole = pd.concat(parts)
    assert len(parts) > 1 and (whole.index - 1).tolist() == whole["range"].tolist() == [
        *range(5000)
    ]


def test_large_whole_numbers_do_not_pass_through_floats(tmp_path, monkeypatch):
    monkeypatch.setattr(table_files, "_PART_CELLS", 100)
    (frame := pd.DataFrame({"key": LARGE * 100})).to_csv(path := tmp_path / "t.csv", index=False)
    parts = list(table_parts(path, Reading(), lambda _: ["key"]))
    for tables in (parts, [Table.of(frame, "x")]):
        found = np.concatenate([Feed(["key"], False).read(table) for table in tables])
        assert found[:, 0].tolist() == LARGE * 100
    y = pd.Series([2**53, 2**53 + 1] * 20)
    result = dv.compare(
        pd.DataFrame({"y": y, "a": y, "b": y[::-1].to_numpy()[np.r_[:2, 3:40, 2]]}), target="y"
    )
    assert result.summary["classes"] == [str(2**53), str(2**53 + 1)]
    assert result.summary["changes"]["changed"] == 2


def sales():
    rng = np.random.default_rng(0)
    numbers = pd.DataFrame(rng.normal(300, 50, (40, 2)).round(1), columns=["a", "b"])
    return numbers.assign(id=[f"r{row}" for row in range(40)], size=["small", "average"] * 20)


SUMS, MEANS = sales()[["a", "b"]].sum(), sales()[["a", "b"]].mean().round(1)


@pytest.mark.parametrize(
    "line",
    [
        {"id": "Total", **SUMS},
        {"id": "grand total:", "b": SUMS["b"]},
        {"id": "Mean", **MEANS},
        {**SUMS},
    ],
)
@pytest.mark.parametrize("is_first", [False, True])
def test_a_line_of_totals_is_named(line, is_first, tmp_path):
    frame = pd.concat([sales(), pd.DataFrame([line])][:: 1 - 2 * is_first], ignore_index=True)
    frame.to_csv(tmp_path / "t.csv", index=False)
    for table in (frame, read_table(tmp_path / "t.csv", Reading())):
        with pytest.raises(dv.DiverseError, match="is a total or a mean"):
            dv.compare(table, features=["a", "b"], task="regression")


def test_a_case_that_is_named_total_is_a_case():
    frame = sales()
    frame.loc[39, "id"] = "Total"
    assert dv.compare(frame, features=["a", "b"], task="regression").summary["rows"]["test"] == 40
    for seed in range(200):
        counts = np.random.default_rng(seed).poisson(0.2, (12, 3))
        check_for_totals(Table.of(pd.DataFrame(counts), "counts"))


@pytest.mark.parametrize("names", ["a,b,a,a", "a,a.1,a", "a,a,a.1,b,b"])
def test_repeated_headers_are_numbered_as_in_pandas(names, tmp_path):
    (path := tmp_path / "t.csv").write_text(names)
    assert unique_names(names.split(","))[0] == pd.read_csv(path).columns.tolist()


def test_a_repeated_header_is_refused_only_if_it_is_asked_for_and_in_doubt(tmp_path):
    lines = [f"{k % 2},{k % 2},{k % 2},{int(k % 4 == 1)},{k},{-k}" for k in range(40)]
    (path := tmp_path / "t.csv").write_text("\n".join(["y,y,old,new,band,band", *lines]))
    table = read_table(path, Reading())
    assert (
        dv.compare(table, target="y", features=["old", "new"]).summary["changes"]["changed"] == 10
    )
    with pytest.raises(dv.DiverseError, match="two columns are named 'band'"):
        dv.compare(table, target="y", features=["old", "new"], groups="band")
    assert dv.compare(table.only(["y", "y.1", "old", "new"]), target="y").summary["models"] == [
        "old",
        "new",
    ]
