import shutil

import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

import diverse_tf as dv
from tests.cli.test_commands import diverse
from tests.loans import TABLES, loan_audit

SCRIPT = "<script>document.title = 'ran'</script>"
PICTURE = "<img src='elsewhere.png'>"
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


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


@pytest.mark.skipif(not CHROMIUM, reason="It needs Chromium on the PATH.")
def test_the_page_makes_no_request_and_shows_markup_as_text(marked_up):
    address, requests = (marked_up[1] / "report.html").as_uri(), []
    with sync_playwright() as playwright:
        # Without the page's own policy, which would hide a request that it tried to make.
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page(bypass_csp=True)
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address)
        text = page.inner_text("body")
        assert SCRIPT in text and PICTURE in text and "<b>$debt^$" in text
        assert page.locator("script").count() == 0
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        for width in (1200, 360):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert [url for url in requests if not url.startswith("data:")] == [address]


def test_markup_stays_text_in_a_notebook_and_a_spreadsheet(marked_up):
    result, folder = marked_up
    view = result._repr_html_()
    assert "&lt;script&gt;" in view and "<script" not in view and "<img" not in view
    assert "'=1+1" in set(pd.read_csv(folder / "groups.csv")["group"])


def test_the_report_is_written_again_and_gains_the_sites(loans, loan_folder, tmp_path):
    run = shutil.copytree(loan_folder, tmp_path / "run")
    first = (run / "report.html").read_text(encoding="utf-8")
    assert f"({loans.summary['ambiguity']:.1%}) change" in first and "film_1" not in first
    (run / "report.html").unlink()
    diverse("report", run)
    assert (run / "report.html").read_text(encoding="utf-8") == first
    diverse("sensitivity", run)
    dv.load(run).report(tmp_path / "later.html")
    assert "film_1" in (tmp_path / "later.html").read_text(encoding="utf-8")


def test_an_empty_set_has_a_report_that_says_what_to_change(lender, tmp_path):
    result = loan_audit(lender, epsilon=0, z0=[9, 9], candidates=2, out=tmp_path)
    assert result.summary["members"] == 0
    assert "raise epsilon" in (tmp_path / "report.html").read_text(encoding="utf-8")
