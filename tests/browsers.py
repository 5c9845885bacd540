"""Fixtures that open a page in a real browser."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.report.firefox import FirefoxPage, started


def program(*names):
    return next(filter(None, map(shutil.which, names)), None) or pytest.skip(
        f"It needs {names[0]} on the PATH."
    )


@pytest.fixture(scope="module")
def browser():
    chromium = program("chromium", "chromium-browser")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="session")
def firefox(tmp_path_factory):
    yield (driver := started(program("firefox-esr", "firefox"), tmp_path_factory.mktemp("firefox")))
    driver.quit()
    driver.cleanup()


@pytest.fixture(params=["chromium", "firefox"])
def opened_in_each(request):
    if request.param == "chromium":
        yield request.getfixturevalue("opened")
        return
    pages = []

    def open_page(path, width=1280):
        pages.append(FirefoxPage(request.getfixturevalue("firefox"), path, width))
        return pages[-1]

    yield open_page
    assert not pages[-1].evaluate("faults")


@pytest.fixture
def opened(browser):
    """Opens a page, and fails if that makes a request or prints to the console. The page's policy
    would block a request, but the browser says so on the console."""
    faults, pages = [], []

    def open_page(path, width=1280, **options):
        page = browser.new_page(viewport={"width": width, "height": 800}, **options)
        page.set_default_timeout(20_000)
        allowed = ("data:", "blob:", path.as_uri())
        page.on("request", lambda made: made.url.startswith(allowed) or faults.append(made.url))
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.goto(path.as_uri())
        pages.append(page)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert not faults
