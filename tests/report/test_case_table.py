"""The table of cases, in a real browser."""

import numpy as np
import pytest

from diverse_tf.report import case_table
from tests.report import made

ROWS, WRITTEN = 300, 120
SEEN = """rows => rows.filter(row => row.checkVisibility())
    .sort((a, b) => a.getBoundingClientRect().top - b.getBoundingClientRect().top)
    .map(row => row.querySelector("span").textContent)"""


def people(rows):
    return made.noisy(
        rows, ids=[f"É-{k}" for k in range(rows)], groups={"sex": np.resize([*"FMM"], rows)}
    )


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    result, path = people(ROWS), tmp_path_factory.mktemp("cases") / "report.html"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(case_table, "WRITTEN_ROWS", WRITTEN)
        result.report(path)
    ordered = result.samples.sort_values("disagreement", ascending=False, kind="stable")
    return path, result, ordered[:WRITTEN], ordered[WRITTEN:]


def seen(page):
    return page.locator(".case").evaluate_all(SEEN)


@pytest.mark.parametrize("has_script", [True, False])
@pytest.mark.parametrize("width", [390, 1280])
def test_it_sorts_filters_and_opens(report, opened, width, has_script):
    path, result, written, _ = report
    page = opened(path, width, java_script_enabled=has_script)
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert seen(page) == written["id"].tolist() and page.is_visible("#find") == has_script
    page.select_option("#sort", label="Highest score first")
    by_score = written.iloc[np.argsort(-result.rashomon_set.reference[written["row"], 1])]
    assert seen(page) == by_score["id"].tolist()
    for label, query in (("sex: F", "sex == 'F'"), ("Contested", "disagreement > 0")):
        page.select_option("#show", label=label)
        assert seen(page) == by_score.query(query)["id"].tolist() != []
    case = page.locator(".case").filter(has=page.get_by_text(name := seen(page)[0], exact=True))
    assert not case.locator("p").is_visible()
    case.locator("summary").press("Enter")
    assert case.locator("p").inner_text() in " ".join(str(result.explain(name)).split())
    assert page.evaluate("document.documentElement.scrollWidth") <= width


@pytest.mark.parametrize("width", [390, 1280])
def test_it_finds_any_row_by_its_id(report, opened, width):
    path, result, written, others = report
    page = opened(path, width)
    page.select_option("#show", label="Contested")  # which must not hide what is found
    for line in (written.iloc[-1], others.iloc[-1], *result.samples.iloc[[1]].to_dict("records")):
        page.fill("#find", f" {line['id'].replace('É', 'e' + chr(0x301))} ")
        assert seen(page) == [line["id"]]
        score = result.rashomon_set.reference[line["row"], 1]
        assert f"{score:.3f}" in page.inner_text(".case[open] div")
    page.fill("#find", "-29")
    assert sorted(seen(page)) == [name for name in sorted(result.samples["id"]) if "-29" in name]
    page.fill("#find", "nobody")
    assert not seen(page) and page.inner_text("#found") == "No test row has that id."
    page.fill("#find", "")
    assert seen(page) == written.query("disagreement > 0")["id"].tolist()


def test_the_keyboard_follows_the_order_and_paper_has_the_first_rows(report, opened):
    page = opened(report[0])
    page.select_option("#sort", label="Lowest score first")
    page.focus("#sort")
    for _ in range(2):  # past the link that skips the table
        page.keyboard.press("Tab")
    assert page.inner_text(":focus span") == seen(page)[0]
    page.emulate_media(media="print")
    assert len(seen(page)) == 20 and page.is_visible(".signature") and not page.is_visible("#sort")


def test_it_says_what_it_left_out(report, opened, monkeypatch, undrawn, tmp_path):
    monkeypatch.setattr(case_table, "WRITTEN_ROWS", 10)
    monkeypatch.setattr(case_table, "INDEX_BYTES", 5000)
    table = case_table.case_table(report[1]._run)
    assert table["indexed"] > 0 < table["left_out"] == ROWS - 10 - table["indexed"]
    report[1].report(tmp_path / "report.html")
    page = opened(tmp_path / "report.html")
    assert f"The last {table['left_out']} are left out" in page.inner_text("#cases")
    page.fill("#find", report[3]["id"].iloc[-1])
    assert page.inner_text("#found") == "No row on this page has that id."


@pytest.mark.slow
def test_a_hundred_thousand_rows_stay_under_ten_megabytes(opened, tmp_path):
    people(100_000).report(path := tmp_path / "report.html")
    assert path.stat().st_size < 10**7
    page = opened(path)
    assert "lists the 1,000 of 100,000 test rows" in page.inner_text("#cases > p")
    page.fill("#find", "É-99999")
    assert seen(page) == ["É-99999"]
