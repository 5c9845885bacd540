"""The table of cases and their referral, in real browsers."""

import numpy as np
import pandas as pd
import pytest

from diverse_tf.report import case_index, case_table
from tests.report import made

ROWS = 300


def people(rows):
    ids = ["=É-0", *(f"É-{k}" for k in range(1, rows))]
    return made.noisy(rows, ids=ids, groups={"sex": np.resize([*"FMM"], rows)})


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    result, path = people(ROWS), tmp_path_factory.mktemp("cases") / "report.html"
    result.report(path)
    table = result.samples.assign(wrong=lambda t: t["label"] != t["reference_class"])
    table["doubt"] = -abs(table["score"] - 0.5)
    return path, table.sort_values(["disagreement", "doubt"], ascending=False), result


def each(page, selector, what):
    return page.evaluate(f"[...document.querySelectorAll('{selector}')].map(own => {what})")


def seen(page, column=0):
    return each(page, ".case", f"own.cells[{column}].textContent")


def test_each_filter_and_sort(report, opened_in_each):
    page, table = opened_in_each(report[0]), report[1]
    queries = {
        **{
            "All": "row >= 0",
            "Contested": "disagreement > 0",
            "Not contested": "disagreement == 0",
        },
        **{"Right": "not wrong", "Wrong": "wrong", "sex: F": "sex == 'F'", "sex: M": "sex == 'M'"},
        **{f"Decided as class {k}": f"reference_class == {k}" for k in (0, 1)},
    }
    assert len(each(page, "#show option", "own.text")) == len(queries) + 1  # and those referred
    for name, query in queries.items():
        page.select_option("#show", label=f"{name} ({len(own := table.query(query))})")
        assert seen(page) == own["id"][:100].tolist()
    page.select_option("#show", index=0)
    for label, is_rising in (("Highest score first", False), ("Lowest score first", True)):
        page.select_option("#sort", label=label)
        scores = table["score"].sort_values(ascending=is_rising)[:100]
        assert seen(page, 4) == [f"{own:.3f}" for own in scores]
    page.select_option("#sort", label="By id")
    page.click("#more")
    assert seen(page)[1:] == [f"É-{k}" for k in range(1, ROWS)] and not page.is_visible("#more")


def test_any_row_is_found_and_explained_within_the_filter(report, opened_in_each):
    page, table = opened_in_each(report[0], 390), report[1]
    for line in table.iloc[[0, -1]].to_dict("records"):
        page.fill("#find", f" {line['id'].replace('É', 'e' + chr(0x301))} ")
        assert seen(page) == [line["id"]] and f"is {line['score']:.3f}." in page.inner_text(
            ".inside"
        )
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    page.select_option("#show", index=1)
    assert not seen(page) and "The filter hides 1 more" in page.inner_text("#found")
    page.fill("#find", "nobody")
    assert page.inner_text("#found") == "No test row has that id."


def test_an_absent_id_opens_no_other_case(opened_in_each, tmp_path):
    made.noisy(4, ids=["19983", "ab", "AB", "7"]).report(tmp_path / "report.html")
    page = opened_in_each(tmp_path / "report.html")
    page.fill("#find", "1998")
    assert page.inner_text("#found").startswith("No test row has that id. Those below only contain")
    assert not each(page, ".inside", "1")
    page.fill("#find", "AB")
    assert seen(page) == ["AB"] and page.is_visible(".inside")


def test_the_limit_gives_the_cases_the_errors_and_the_groups(report, opened_in_each):
    page, table = opened_in_each(report[0]), report[1]
    page.fill("#limit", "20")
    own = table.nlargest(60, "doubt")
    said = page.inner_text("#referred")
    assert "60 cases" in said and f"{own['score'].min():.3f} to {own['score'].max():.3f}" in said
    cells = each(page, "#referral [data-total]", "[...own.cells].map(cell => cell.textContent)")
    lines = {name: rest for name, *rest in cells}
    for name, column in (("Errors", table["wrong"]), ("sex: F", table["sex"] == "F")):
        caught, left = lines[name]
        assert (int(caught.split()[0]), int(left)) == (
            column[own.index].sum(),
            column.drop(own.index).sum(),
        )
    page.click("#list")
    assert sorted(seen(page)) == sorted(own["id"])


def test_the_list_downloads_and_its_text_stays_text(report, opened):
    page, table = opened(report[0]), report[1]
    page.fill("#limit", "50")
    with page.expect_download() as download:
        page.click("#download")
    ids = table.nlargest(150, "doubt")["id"]
    assert "=É-0" in set(ids)
    assert set(pd.read_csv(download.value.path())["Id"]) == set(ids.str.replace("=", "'="))


def test_paper_has_the_rows_on_the_screen_and_names_the_filter(report, opened_in_each):
    page, own = opened_in_each(report[0]), report[1].query("wrong")
    page.select_option("#show", label=f"Wrong ({len(own)})")
    # Not every browser lets a test switch to print, so its rules are turned on by hand.
    page.evaluate(
        """[...document.styleSheets[0].cssRules].filter(rule => rule.conditionText === "print")
        .forEach(rule => rule.media.mediaText = "all")"""
    )
    assert sum(each(page, ".case", "own.checkVisibility()")) == len(own) and not page.is_visible(
        "#sort"
    )
    assert "Filter: Wrong" in page.inner_text("#found") and "“m0”" in page.inner_text("#signature")


def test_the_keyboard_opens_a_row_and_without_scripts_the_first_rows_show(report, opened):
    page = opened(report[0])
    page.focus("#sort")
    for key in ("Tab", "Tab", "Enter"):  # past the link that skips the table
        page.keyboard.press(key)
    assert page.inner_text(":focus") == seen(page)[0] and page.is_visible(".inside")
    page = opened(report[0], java_script_enabled=False)
    assert page.locator("#cases td:first-child").all_inner_texts() == report[1]["id"][:20].tolist()


def test_it_says_what_it_left_out(report, opened, monkeypatch, undrawn, tmp_path):
    monkeypatch.setattr(case_index, "INDEX_BYTES", 20_000)
    table = case_table.case_table(report[2]._run)
    assert table["indexed"] > 0 < table["left_out"] == ROWS - table["indexed"]
    report[2].report(tmp_path / "report.html")
    page = opened(tmp_path / "report.html")
    assert f"The last {table['left_out']} are left out" in page.inner_text("#cases")
    page.fill("#find", report[1]["id"].iloc[-1])
    assert page.inner_text("#found") == "No row on this page has that id."


@pytest.mark.slow
def test_a_hundred_thousand_rows_stay_under_ten_megabytes(opened, tmp_path):
    people(100_000).report(path := tmp_path / "report.html")
    assert path.stat().st_size < 10**7
    page = opened(path)
    page.fill("#find", "É-99999")
    assert seen(page) == ["É-99999"]
