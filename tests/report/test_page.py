import re
import shutil

import pandas as pd
import pytest
from sklearn.metrics import log_loss
from sklearn.tree import ExtraTreeClassifier

import diverse_tf as dv
from tests.cli.test_commands import diverse
from tests.loans import NUMBERS, TABLES, loan_audit
from tests.report.reading import choose, downloaded, each
from tests.runs import kinds

SCRIPT = "<script>document.title = 'ran'</script>"
PICTURE = "<img src='elsewhere.png'>"


@pytest.fixture(scope="module")
def marked_up(lender, tmp_path_factory):
    """An audit in which the groups, a feature, a class and the ids are markup or formulas."""
    words = {"F": SCRIPT, "M": "$x^$", "yes": PICTURE, "north": "=1+1"}
    tables = {
        name: t.replace(words).assign(id=PICTURE + t["id"]).rename(columns={"debt": "<b>$debt^$"})
        for name, t in TABLES.items()
    }
    folder = tmp_path_factory.mktemp("marked_up")
    return loan_audit(lender, **tables, classes=["no", PICTURE], out=folder), folder


def test_markup_is_shown_as_text(marked_up, opened):
    page = opened(marked_up[1] / "report.html")
    page.fill("#find", f"{PICTURE}00700")
    text = page.inner_text("body")
    assert SCRIPT in text and f"{PICTURE}00700" in text and "<b>$debt^$" in text
    brief = (marked_up[1] / "summary.md").read_text("utf-8")
    assert "00700" not in brief and not re.search(r"(?<!\\)<", brief)
    assert page.title() != "ran" and page.locator("script").count() == 2
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")


def test_markup_stays_text_in_the_filters_the_download_and_what_is_signed(
    marked_up, opened_in_each
):
    page = opened_in_each(marked_up[1] / "report.html")
    count = choose(page, "group 0", SCRIPT)
    choose(page, "decision", PICTURE)
    assert count and SCRIPT in page.inner_text("#found") and PICTURE in page.inner_text("#found")
    page.click("#clear")
    table = downloaded(page)
    assert "<b>$debt^$" in table and "'=1+1" in set(table["region"])
    assert not table.map(lambda cell: cell.startswith("=")).any(axis=None)
    assert not any(name.endswith(".1") for name in table)  # as pandas names a second "region"
    page.fill("#limit", "5")
    assert PICTURE in page.inner_text("#signed-referral")
    assert not each(page, "#cases img, #referral img, #signature img")


def test_markup_stays_text_in_a_notebook_and_a_spreadsheet(marked_up):
    result, folder = marked_up
    view = result._repr_html_()
    assert "&lt;script&gt;" in view and "<script" not in view and "<img" not in view
    assert "'=1+1" in set(pd.read_csv(folder / "groups.csv")["group"])


def test_the_report_is_written_again_and_gains_the_sites(loans, loan_folder, tmp_path):
    run = shutil.copytree(loan_folder, tmp_path / "run")
    first = (run / "report.html").read_text(encoding="utf-8")
    assert f"({loans.summary['ambiguity']:.1%}) depend on" in first and "film_1" not in first
    (run / "report.html").unlink()
    diverse("report", run)
    assert (run / "report.html").read_text(encoding="utf-8") == first
    diverse("sensitivity", run)
    dv.load(run).report(tmp_path / "later.html")
    assert "film_1" in (tmp_path / "later.html").read_text(encoding="utf-8")


def test_a_review_without_members_still_compares_the_groups(tmp_path):
    train, val = (
        (kinds.TABLES[name][NUMBERS], kinds.TABLES[name]["approved"]) for name in ("train", "val")
    )
    trees = [ExtraTreeClassifier(max_depth=3, random_state=seed).fit(*train) for seed in range(200)]
    luckiest = min(trees, key=lambda tree: log_loss(val[1], tree.predict_proba(val[0])))
    result = dv.review(luckiest, **kinds.TABLES, **kinds.REVIEW, epsilon=0, out=tmp_path)
    assert result.summary["members"] == 0
    section = (tmp_path / "report.html").read_text("utf-8").partition('<h2 id="groups">')[2]
    for churn in result.groups["expected_churn"]:
        assert f"{churn:.1%}" in section.partition("<h2")[0]


def test_an_empty_set_has_a_report_that_says_what_to_change(lender, tmp_path):
    result = loan_audit(lender, epsilon=0, z0=[9, 9], candidates=2, out=tmp_path)
    assert result.summary["members"] == 0
    assert "raise epsilon" in (tmp_path / "report.html").read_text(encoding="utf-8")
