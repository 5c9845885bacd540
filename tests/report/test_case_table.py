"""The table of cases and their referral, in real browsers."""

import numpy as np
import pytest

from diverse_tf.report import case_index, case_table
from tests.report import made
from tests.report.reading import as_on_paper, choose, downloaded, each, options, seen

ROWS = 300


def people(rows):
    ids = ["=É-0", *(f"É-{k}" for k in range(1, rows))]
    # More towns than the tables of groups show, and one that is named like the first option.
    towns = ["All", "=1+1", *(f"town {k}" for k in range(38))]
    groups = {"sex": np.resize([*"FMM"], rows), "town": np.resize(towns, rows)}
    return made.noisy(rows, ids=ids, groups=groups)


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    result, path = people(ROWS), tmp_path_factory.mktemp("cases") / "report.html"
    result.report(path)
    table = result.samples.assign(wrong=lambda t: t["label"] != t["reference_class"])
    table["doubt"] = -abs(table["score"] - 0.5)
    return path, table.sort_values(["disagreement", "doubt"], ascending=False), result


def test_each_filter_and_sort(report, opened_in_each):
    page, table = opened_in_each(report[0]), report[1]
    queries = {
        "contested": {"Some disagree": "disagreement > 0", "All agree": "disagreement == 0"},
        "wrong": {"Right": "not wrong", "Wrong": "wrong"},
        "decision": {f"class {k}": f"reference_class == {k}" for k in (0, 1)},
        "group 0": {"F": "sex == 'F'", "M": "sex == 'M'"},
        "group 1": {"All": "town == 'All'", "town 37": "town == 'town 37'"},
    }
    assert {*each(page, "#choices select", "own.name")} == {*queries, "referred", "sort"}
    assert len(options(page, "group 1")) == 1 + table["town"].nunique()
    for name, by_label in queries.items():
        for label, query in by_label.items():
            assert choose(page, name, label) == len(kept := table.query(query))
            assert seen(page) == kept["id"][:100].tolist()
        page.click("#clear")
    for label, is_rising in (("Highest score first", False), ("Lowest score first", True)):
        page.select_option("#sort", label=label)
        scores = table["score"].sort_values(ascending=is_rising)[:100]
        assert seen(page, "Score") == [f"{own:.3f}" for own in scores]
    page.select_option("#sort", label="By id")
    page.click("#more")
    assert seen(page)[1:] == [f"É-{k}" for k in range(1, ROWS)] and not page.is_visible("#more")


def test_filters_combine_and_the_download_has_every_row_that_passes(report, opened_in_each):
    page, table = opened_in_each(report[0]), report[1]
    choose(page, "group 0", "M")
    kept = table.query("sex == 'M' and not wrong")
    assert choose(page, "wrong", "Right") == len(kept) > len(seen(page))
    got = downloaded(page)
    assert got["Id"].tolist() == kept["id"].tolist()
    assert got["town"].tolist() == kept["town"].replace("=1+1", "'=1+1").tolist()
    np.testing.assert_allclose(got["Score"].astype(float), kept["score"], atol=0.00051)
    assert (
        choose(page, "contested", "Some disagree")
        == (kept["disagreement"] > 0).sum()
        == len(seen(page))
    )


def test_any_row_is_found_and_explained_within_the_filter(report, opened_in_each):
    page, table = opened_in_each(report[0], 390), report[1]
    for line in table.iloc[[0, -1]].to_dict("records"):
        page.fill("#find", f" {line['id'].replace('É', 'e' + chr(0x301))} ")
        assert seen(page) == [line["id"]]
        assert f"is {line['score']:.3f}." in page.inner_text(".inside")
    choose(page, "contested", "Some disagree")
    assert not seen(page) and "The filters hide 1 more" in page.inner_text("#found")
    page.fill("#find", "nobody")
    assert page.inner_text("#found") == "No test row has that id."


def test_an_absent_id_opens_no_other_case(opened_in_each, tmp_path):
    made.noisy(4, ids=["19983", "ab", "AB", "7"]).report(tmp_path / "report.html")
    page = opened_in_each(tmp_path / "report.html")
    page.fill("#find", "1998")
    assert page.inner_text("#found").startswith("No test row has that id. Those below only contain")
    assert not each(page, ".inside")
    page.fill("#find", "AB")
    assert seen(page) == ["AB"] and page.is_visible(".inside")


def test_the_limit_gives_the_cases_the_errors_and_the_groups(report, opened_in_each):
    page, table = opened_in_each(report[0]), report[1]
    page.fill("#limit", "20")
    own = table.nlargest(60, "doubt")
    said = page.inner_text("#referred")
    assert "60 of the 300" in said
    assert f"{own['score'].min():.3f} to {own['score'].max():.3f}" in said
    cells = each(page, "#referral [data-total]", "[...own.cells].map(cell => cell.textContent)")
    lines = {name: rest for name, *rest in cells}
    for name, column in (("Wrong decisions", table["wrong"]), ("sex: F", table["sex"] == "F")):
        caught, left = lines[name]
        assert int(caught.split()[0]) == column[own.index].sum()
        assert int(left) == column.drop(own.index).sum()
    choose(page, "group 0", "F")  # which the link must undo
    page.click("#list")
    assert sorted(seen(page)) == sorted(own["id"])


def test_a_limit_that_the_field_changes_is_shown_as_changed(report, opened_in_each):
    page = opened_in_each(report[0])
    for typed, used in (("2.4", "2"), ("80", "50"), ("-3", "0")):
        page.fill("#limit", typed)
        page.click("#referral h2")
        assert f"Your {typed}% was changed to {used}%" in page.inner_text("#limit-changed")
        assert page.input_value("#limit") == used
    page.fill("#limit", "2.5")
    assert not page.inner_text("#limit-changed")


def test_the_chosen_referral_is_signed_and_the_first_example_is_not(report, opened_in_each):
    page = opened_in_each(report[0])
    assert "No referral" in page.inner_text("#signature") and page.is_visible("#example")
    page.select_option("#way", index=1)
    page.fill("#limit", "7.5")
    signed = page.inner_text("#signature")
    assert "At most 7.5%" in signed and page.inner_text("#referred") in signed
    assert not page.is_visible("#example")
    page.click("#sign-referral")
    assert "No referral" in page.inner_text("#signature")


def test_the_referred_cases_download_and_their_text_stays_text(report, opened_in_each):
    page, table = opened_in_each(report[0]), report[1]
    page.fill("#limit", "50")
    ids = table.nlargest(150, "doubt")["id"]
    assert "=É-0" in set(ids)
    assert set(downloaded(page, "#download")["Id"]) == set(ids.str.replace("=", "'="))


def test_paper_has_the_rows_on_the_screen_and_names_the_filter(report, opened_in_each):
    page = opened_in_each(report[0])
    count = choose(page, "wrong", "Wrong")
    as_on_paper(page)
    assert sum(each(page, ".case", "own.checkVisibility()")) == count
    assert not page.is_visible("#sort") and "“m0”" in page.inner_text("#signature")
    assert "The decision is: Wrong" in page.inner_text("#found")


def test_the_keyboard_opens_a_row_and_without_scripts_the_first_rows_show(report, opened):
    page = opened(report[0])
    page.focus("#download-cases")
    for key in ("Tab", "Tab", "Enter"):  # past the link that skips the table
        page.keyboard.press(key)
    assert page.inner_text(":focus") == seen(page)[0] and page.is_visible(".inside")
    page = opened(report[0], java_script_enabled=False)
    assert page.locator("#cases td:first-child").all_inner_texts() == report[1]["id"][:20].tolist()


def test_it_says_what_it_left_out(report, opened, monkeypatch, undrawn, tmp_path):
    monkeypatch.setattr(case_index, "INDEX_BYTES", 22_000)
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
