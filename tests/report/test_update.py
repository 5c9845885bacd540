"""The section on an update, in real browsers."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import diverse_tf as dv
from tests.loans import NUMBERS, TABLES
from tests.report.reading import downloaded, each, seen

pytestmark = pytest.mark.filterwarnings("ignore::diverse_tf.DiverseWarning")

MARKUP = '<img src=x onerror="alert(1)">'
WANTED = "=yes <b>&amp;"


def written(result, folder, **options):
    result.report(path := folder / "report.html", **options)
    return path


@pytest.fixture(scope="module")
def reviewed():
    """Return a review whose ids, groups and classes look like markup, and its test rows."""
    tables = {
        name: rows.assign(
            id="=" + rows["id"],
            sex=np.where(np.arange(len(rows)) < 3, "rare", rows["sex"].replace("F", MARKUP)),
            approved=rows["approved"].replace("yes", WANTED),
        )
        for name, rows in TABLES.items()
    }
    train, test = tables["train"], tables["test"]
    old, new = (
        LogisticRegression().fit(train[columns], train["approved"])
        for columns in (["debt", "years"], NUMBERS)
    )
    roles = {"target": "approved", "ids": "id", "groups": ["sex", "region"], "favourable": WANTED}
    quick = {"retrainings": 8, "candidates": 4, "goals": [], "rank_features": False}
    result = dv.review(new, **tables, **roles, **quick, previous=old)
    had = old.predict(test[["debt", "years"]]) == WANTED
    chances = new.predict_proba(test[NUMBERS])[:, list(new.classes_).index(WANTED)]
    at_equal_rate = chances >= np.sort(chances)[-had.sum()]
    return result, test.assign(had=had, has=chances > 0.5, at_equal_rate=at_equal_rate)


def test_each_list_downloads_its_rows_with_their_outcomes(reviewed, opened_in_each, tmp_path):
    result, test = reviewed
    page = opened_in_each(written(result, tmp_path))
    queries = {
        "swapped_in": "has and not had",
        "swapped_out": "had and not has",
        "swapped_in_at_equal_rate": "at_equal_rate and not had",
        "swapped_out_at_equal_rate": "had and not at_equal_rate",
    }
    assert len(each(page, "#update-lists a[download]")) == len(queries)
    for name, query in queries.items():
        rows = test.query(query)
        got = downloaded(page, f'#update-lists a[download="{name}.csv"]').sort_values("id")
        assert got["id"].tolist() == ("'" + rows["id"]).tolist() != []
        assert got["sex"].tolist() == rows["sex"].tolist()
        assert (
            got["true_outcome"].tolist() == rows["approved"].replace(WANTED, f"'{WANTED}").tolist()
        )


def test_each_count_links_to_its_cases_and_text_stays_text(reviewed, opened_in_each, tmp_path):
    result, test = reviewed
    page = opened_in_each(written(result, tmp_path), 390)
    for line, query in enumerate(("has and not had", "had and not has"), 1):
        link = f'#update-lists tbody tr:nth-child({line}) a[href="#cases"]'
        ids = test.query(query)["id"]
        assert each(page, link) == [str(len(ids))]
        page.click(link)
        assert len(seen(page)) == min(len(ids), 100) and set(seen(page)) <= set(ids)
    assert f"sex: {MARKUP}" in page.inner_text("#update-groups")
    assert f"Lose {WANTED!r}" in page.inner_text("#update-lists")
    assert MARKUP in page.inner_text("#update-figures")
    assert not each(page, 'img[src="x"], #update-lists b, #update-figures b')
    assert page.evaluate("document.body.scrollWidth <= 390")


def test_the_copy_without_rows_has_counts_but_no_list(reviewed, opened_in_each, tmp_path):
    path = written(reviewed[0], tmp_path, rows=False)
    page = opened_in_each(path)
    assert len(each(page, "#update-lists tbody tr")) == 4 and not each(page, "#update-lists a")
    html = path.read_text(encoding="utf-8")
    assert "data:text/csv" not in html and "sex: rare" not in html and "rare ×" not in html


def test_several_classes_link_each_change(opened_in_each, tmp_path):
    old, new = np.random.default_rng(0).choice(["a", "b", "<i>c"], (2, 90))
    result = dv.compare({"<i>old": old, "<i>new": new}, (None, old))
    page = opened_in_each(written(result, tmp_path))
    before, after, count = each(page, "#update-transitions tbody tr:first-child td")
    page.click("#update-transitions tbody tr:first-child a")
    assert sorted(map(int, seen(page))) == np.flatnonzero((old == before) & (new == after)).tolist()
    assert len(seen(page)) == int(count)
    page.click('#update-lists a[href="#cases"]')
    assert len(seen(page)) == len(downloaded(page, "#update-lists a[download]")) == sum(old != new)
    assert not [text for text in each(page, "main i") if text]


def test_a_regression_links_the_predictions_that_rise_and_fall(opened_in_each, tmp_path):
    rng = np.random.default_rng(0)
    old = rng.normal(100, 20, 90)
    shifts = rng.normal(2, 5, 90)
    result = dv.compare({"v1": old, "v2": old + shifts}, (None, old + 2), task="regression")
    page = opened_in_each(written(result, tmp_path))
    for line, moves in enumerate((shifts, -shifts), 1):
        row = f"#update-lists tbody tr:nth-child({line})"
        page.click(f'{row} a[href="#cases"]')
        assert sorted(map(int, seen(page))) == np.flatnonzero(moves > 0).tolist()
        largest_first = np.argsort(-moves)[: np.sum(moves > 0)]
        got = downloaded(page, f"{row} a[download]")
        assert got["row"].astype(int).tolist() == largest_first.tolist()
