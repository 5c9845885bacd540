"""Read and work an open page as a person would, in either browser."""

import json

import pandas as pd


def each(page, selector, what="own.textContent"):
    """Return the JavaScript expression `what` for each element `own` that matches."""
    return page.evaluate(
        f"[...document.querySelectorAll({json.dumps(selector)})].map(own => {what})"
    )


def seen(page, head=None):
    """Return the shown cases' cells under a heading, or else their ids."""
    if head is None:
        return each(page, ".case", "own.cells[0].firstChild.textContent")
    return each(page, f'.case [data-name="{head}"]')


def options(page, name):
    return each(page, f'#choices [name="{name}"] option')


def choose(page, name, label):
    """Choose a filter's option by its label, and return the count that stood beside that."""
    [text] = [text for text in options(page, name) if text.rpartition(" (")[0] == label]
    page.select_option(f'#choices [name="{name}"]', label=text)
    return int(text.rpartition(" (")[2].strip(")").replace(",", ""))


def downloaded(page, selector="#download-cases"):
    """Click what starts a download, and return that as a table of texts."""
    with page.expect_download() as download:
        page.click(selector)
    return pd.read_csv(download.value.path(), dtype=str, keep_default_na=False)


def as_on_paper(page):
    """Turn the rules for print on by hand, since not every browser lets a test switch to it."""
    page.evaluate(
        """[...document.styleSheets[0].cssRules].filter(rule => rule.media).forEach(({media}) =>
        media.mediaText = media.mediaText === "print" ? "all" : "not all")"""
    )
