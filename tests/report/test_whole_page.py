"""What holds for every page: its links lead where they say, and it fits a phone and A4 paper."""

import re
import warnings
from urllib.parse import parse_qsl, unquote

import numpy as np
import pytest
from lightgbm import LGBMClassifier
from sklearn.linear_model import LinearRegression

import diverse_tf as dv
from diverse_tf.report.links import to_cases, to_referral, with_live_links
from tests.report import made
from tests.report.reading import as_on_paper, downloaded, each, seen
from tests.verdict.made import COLUMNS, linear, review, splits

PHONE, A4 = 360, 718  # in CSS pixels, with margins of 10 mm on the paper
MARKUP = '=1+1 <a href="#x"> &lt;'
FEW = "Three people"
COUNT = re.compile(r"(\d[\d,]*) (?:cases?|others?)\b")

# A word or number is split if its letters lie on two lines. Only a hash may be.
SPLIT_WORDS = r"""(() => {
  const split = [];
  const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  for (let text; (text = texts.nextNode()); ) {
    if (!text.parentElement.checkVisibility() || /[0-9a-f]{40}/.test(text.data)) continue;
    for (const word of text.data.matchAll(/\d[\d,.]*\d%?|\p{L}{2,}/gu)) {
      const range = new Range();
      range.setStart(text, word.index);
      range.setEnd(text, word.index + word[0].length);
      const boxes = [...range.getClientRects()].filter((box) => box.width);
      if (boxes.some((box) => box.top !== boxes[0].top)) {
        split.push([word[0], text.parentElement.parentElement.outerHTML.slice(0, 200)]);
      }
    }
  }
  return split;
})()"""
TOO_WIDE = "own.getBoundingClientRect().right > document.body.getBoundingClientRect().right + 1"


def applicants(rows=600):
    """Return splits in which women are selected less, and one region has three rows."""
    regions = [MARKUP, "Asian-Pac-Islander", "Northumberland"]
    return [
        table.assign(region=[FEW] * 3 + [*np.resize(regions, len(table) - 3)])
        for table in splits(rows, train_rows=400, gap=0.8)
    ]


def trees(train):
    return LGBMClassifier(n_estimators=10, verbose=-1, n_jobs=1).fit(train[COLUMNS], train["y"])


def table_review(folder):
    tables = applicants()
    options = {"groups": ["sex", "region"], "favourable": "yes", "goals": ["selection_gap"]}
    return review(tables, linear(tables[0]), **options, rank_features=True, out=folder)


def top_k_review(folder):
    tables = applicants(300)
    return review(tables, trees(tables[0]), groups="region", top_k=40, out=folder)


def regression_review(folder):
    tables = [t.assign(y=8e8 + 1e8 * (t["a"] + (t["y"] == "yes"))) for t in applicants(200)]
    tables = [table.rename(columns={"a": "hours_per_week"}) for table in tables]
    model = LinearRegression().fit(tables[0][["hours_per_week", "b", "c"]], tables[0]["y"])
    return review(tables, model, groups="region", rank_features=True, out=folder)


def update_review(folder):
    tables = applicants(300)
    return review(tables, groups="region", favourable="yes", previous=trees(tables[0]), out=folder)


def one_table_review(folder):
    [table, *_] = applicants()
    return review([table], groups="region", out=folder)


def two_versions(folder):
    train, _, test = applicants(300)
    models = {"old": linear(train), "new": trees(train)}
    return dv.compare(models, test, target="y", groups="region", favourable="yes", out=folder)


SLOW_KINDS = top_k_review, update_review, one_table_review, two_versions
KINDS = [table_review, regression_review]
KINDS += [pytest.param(kind, marks=pytest.mark.slow) for kind in SLOW_KINDS]


@pytest.fixture(scope="module")
def made_once(tmp_path_factory):
    """Return the result and the folder of one of the functions above."""
    runs = {}

    def run_of(make):
        if make not in runs:
            folder = tmp_path_factory.mktemp(make.__name__)
            with warnings.catch_warnings(action="ignore", category=dv.DiverseWarning):
                runs[make] = make(folder), folder
        return runs[make]

    return run_of


@pytest.fixture(params=KINDS)
def run(request, made_once):
    return made_once(request.param)


def unfold(page):
    each(page, "details", "own.open = true")


def test_every_link_leads_where_it_says(run, opened_in_each):
    folder = run[1]
    page = opened_in_each(folder / "report.html")
    unfold(page)
    anchors = each(page, "[id]", "own.id")
    assert len(anchors) == len(set(anchors))
    links = each(page, "a", "[own.getAttribute('href'), own.dataset.set ?? null]")
    page.evaluate("document.querySelectorAll('a').forEach((own, n) => own.dataset.n = n)")
    assert len(links) > 5
    for number, (address, values) in enumerate(links):
        link = f'a[data-n="{number}"]'
        if address.startswith("data:"):
            table = downloaded(page, link)
            cells = [*table.columns, *table.to_numpy().ravel()]
            assert len(table) and not any(cell.startswith(("=", "@", "+")) for cell in cells)
        elif not address.startswith("#"):
            assert (folder / unquote(address)).is_file()
        else:
            assert address[1:] in anchors
        if values is not None:
            page.click(link)
            form = f"Object.fromEntries(new FormData(document.querySelector('{address} form')))"
            assert dict(parse_qsl(values)).items() <= page.evaluate(form).items()
            assert page.evaluate("location.hash") == address
        if values is not None and address == "#cases":
            assert seen(page), f"No case has {values}."
            if promised := COUNT.search(page.inner_text(link)):
                assert COUNT.search(page.inner_text("#found"))[1] == promised[1], values


def test_a_link_shows_just_the_cases_that_it_names(made_once, opened_in_each, tmp_path):
    result, folder = made_once(table_review)
    table, stored = result.samples, result._run
    is_contested = table["disagreement"] > 0
    in_group = (table["sex"] == "f") & (table["region"] == MARKUP)
    meant = {
        to_cases(stored, group=("sex × region", f"f × {MARKUP}")): in_group,
        to_cases(stored, group=("sex", "f"), contested=True): (table["sex"] == "f") & is_contested,
        to_cases(stored, group=("region", FEW)): table["region"] == FEW,
        to_referral(stored, "contested"): is_contested,
    }
    links = "".join(f'<a id="to-{n}" href="#{to}">Link</a> ' for n, to in enumerate(meant))
    html = (folder / "report.html").read_text("utf-8")
    links = with_live_links(f'<p id="cases"><p id="referral">{links}', True).rpartition("<p")[2]
    (tmp_path / "page.html").write_text(html.replace("<main>", f"<main>{links}"), "utf-8")
    page = opened_in_each(tmp_path / "page.html")
    for number, (target, is_meant) in enumerate(meant.items()):
        page.click(f"#to-{number}")
        got = downloaded(page, "#download-cases" if target.startswith("cases") else "#download")
        assert sorted(got["Row"].astype(int)) == np.flatnonzero(is_meant).tolist()


def test_the_copy_without_rows_has_no_dead_link_and_no_small_group(run, opened, tmp_path):
    run[0].report(path := tmp_path / "shared.html", rows=False)
    page = opened(path)
    addresses = each(page, "a", "own.getAttribute('href')")
    assert addresses and set(addresses) <= set(each(page, "[id]", "'#' + own.id"))
    assert not each(page, "a[data-set], script") and FEW not in path.read_text("utf-8")


def test_a_better_models_record_names_no_small_group(made_once):
    result, folder = made_once(table_review)
    assert FEW in (folder / "selection_gap/groups.csv").read_text("utf-8")
    record = (folder / "selection_gap/record.html").read_text("utf-8")
    for html in (record, result.steps["selection_gap"]._repr_html_()):
        assert "Northumberland" in html and FEW not in html


def check_the_layout(page):
    unfold(page)
    if each(page, ".case button"):
        page.click(".case button")
    assert not page.evaluate(SPLIT_WORDS)
    parts = "table, p, li, select, img, h1, h2"
    assert not [*filter(None, each(page, parts, f"{TOO_WIDE} && own.outerHTML.slice(0, 200)"))]


@pytest.mark.parametrize("width", [PHONE, A4])
def test_no_number_or_word_is_split_and_nothing_is_cut_off(run, opened_in_each, width):
    for path in [run[1] / "report.html", *run[1].glob("*/record.html")]:
        page = opened_in_each(path, width)
        if width == A4:
            as_on_paper(page)
        check_the_layout(page)


def test_the_check_finds_a_split_number(opened, tmp_path):
    made.noisy(1200).report(tmp_path / "report.html")
    page = opened(tmp_path / "report.html")
    each(page, "#found", "own.style.width = '1em'")
    assert "1,200" in dict(page.evaluate(SPLIT_WORDS))
