"""Columns that no model reads are neither stored, shown nor named."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import diverse_tf as dv
from diverse_tf.data.unread import Narrowed
from tests import loans
from tests.loans import NUMBERS

pytestmark = [
    pytest.mark.filterwarnings("ignore::diverse_tf.DiverseWarning"),
    pytest.mark.usefixtures("undrawn"),
]

TABLES = {
    name: table.assign(email=table["id"] + "@private.example")[["email", *table]]
    for name, table in loans.TABLES.items()
}


def assert_keeps_only_the_numbers(result, folder):
    stored = b"".join(path.read_bytes() for path in folder.rglob("*.*")).replace(b"\0", b"")
    assert b"@private" not in stored and "email" not in (folder / "report.html").read_text("utf-8")
    assert result.summary["columns"] == NUMBERS and set(result.features["feature"]) == {*NUMBERS}
    row = TABLES["test"].iloc[7]
    assert result.explain(row["id"], flip=False).data["features"] == row[NUMBERS].to_dict()
    assert result.score(TABLES["test"])["disagreement"].equals(result.samples["disagreement"])


@pytest.mark.parametrize(
    "preprocess",
    [
        lambda table: table[NUMBERS],
        lambda table: table.drop(columns=["email", "sex", "region"]),
        lambda table: table.iloc[:, 1:4].to_numpy(),
    ],
)
def test_behind_a_preprocess(lender, loans, preprocess, tmp_path):
    from tests.loans import loan_audit

    loan_audit(lender, **TABLES, preprocess=preprocess, out=tmp_path)
    assert_keeps_only_the_numbers(result := dv.load(tmp_path, preprocess=preprocess), tmp_path)
    pd.testing.assert_frame_equal(result.importances, loans.importances, atol=1e-6)


@pytest.mark.parametrize("preprocess", [None, lambda table: table])
def test_inside_a_pipeline(preprocess, tmp_path):
    x, y = TABLES["train"].drop(columns=["id", "approved"]), TABLES["train"]["approved"]
    models = [
        make_pipeline(
            make_column_transformer((StandardScaler(), NUMBERS)), LogisticRegression(C=c)
        ).fit(x, y)
        for c in (1, 0.01)
    ]
    result = dv.compare(models, TABLES["test"], **loans.ROLES, preprocess=preprocess, out=tmp_path)
    assert_keeps_only_the_numbers(result, tmp_path)


def test_a_column_is_read_if_one_row_of_any_split_shows_it():
    first = pd.DataFrame({"x": np.arange(500.0), "flag": "no", "same": 1, "spare": np.arange(500)})
    second = first.assign(flag=np.where(np.arange(500) == 301, "yes", "no"))

    def used(table):
        return table["x"] * table["same"] + (table["flag"] == "yes")

    narrowed = Narrowed.of([used], [first, second])
    assert narrowed.unread == [3]
    assert used(narrowed.whole(narrowed.arrays(second))).equals(used(second))


def test_rare_flags_do_not_cost_a_pass_over_all_rows_each():
    wide, rows = pd.DataFrame(np.eye(2000, 100, -1)).assign(email=np.arange(2000).astype(str)), []

    def used(table):
        rows.append(len(table))
        return table.iloc[:, :100]

    assert Narrowed.of([used], [wide]).unread == [100] and rows.count(2000) == 2


def test_a_comparison_of_predictions_stores_no_features(tmp_path):
    x, y = loans.arrays("test")
    dv.compare({"a": y, "b": y}, (x, y), out=tmp_path)
    assert not any(x[0].tobytes() in path.read_bytes() for path in tmp_path.glob("*.np?"))


def test_a_page_without_rows_quotes_nothing_in_its_caveats_or_groups(tmp_path):
    y, groups = np.arange(100) % 2, ["Solo Island"] + ["large"] * 99
    result = dv.compare(
        {"a": y, "b": y * (np.arange(100) > 9)}, (None, y), ids=["P-77"] * 100, groups=groups
    )
    for rows in (True, False):
        result.report(tmp_path / "page.html", rows=rows)
        page = (tmp_path / "page.html").read_text("utf-8")
        assert ("P-77" in page, "Solo Island" in page, "large" in page) == (rows, rows, True)
