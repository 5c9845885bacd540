"""Playwright drives only its own build of Firefox. This is as much of its page as the tests use,
on the Firefox that people have."""

from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from marionette_driver import By, Wait
from marionette_driver.marionette import Marionette

_WATCH_FOR_FAULTS = """
window.faults = [];
console.error = (message) => faults.push(message);
addEventListener("error", (event) => faults.push(event.message));
"""


def started(program, folder):
    preferences = {
        "browser.download.folderList": 2,
        "browser.download.dir": str(folder),
        "browser.download.alwaysOpenPanel": False,
        "browser.newtab.preload": False,
        "dom.ipc.processPrelaunch.enabled": False,
        "ui.useOverlayScrollbars": 1,
    }
    log = str(folder / "gecko.log")
    driver = Marionette(bin=program, headless=True, port=0, gecko_log=log, prefs=preferences)
    driver.start_session()
    driver.downloads = folder
    return driver


class FirefoxPage:
    def __init__(self, driver, path, width):
        self.driver = driver
        driver.set_window_rect(width=width, height=800)
        driver.navigate(path.as_uri())
        driver.execute_script(_WATCH_FOR_FAULTS, sandbox=None)
        # A window is never as narrow as a phone, so the page's body is narrowed within it.
        if self.evaluate("innerWidth") > width:
            self.evaluate(f"void (document.documentElement.style.width = '{width}px')")

    def evaluate(self, expression):
        return self.driver.execute_script(f"return ({expression})", sandbox=None)

    def click(self, selector):
        self._one(selector).click()

    def fill(self, selector, text):
        # Marionette's own `clear` also leaves the field, which the page may then fill in again.
        self.driver.execute_script("arguments[0].value = ''", [self._one(selector)])
        self._one(selector).send_keys(text)

    def select_option(self, selector, label=None, index=None):
        options = self._one(selector).find_elements(By.TAG_NAME, "option")
        if index is None:
            index = [own.get_property("text") for own in options].index(label)
        options[index].click()

    def inner_text(self, selector):
        return self._one(selector).get_property("innerText")

    def input_value(self, selector):
        return self._one(selector).get_property("value")

    def is_visible(self, selector):
        return self._one(selector).is_displayed()

    @contextmanager
    def expect_download(self):
        folder = Path(self.driver.downloads)
        before = set(folder.glob("*.csv"))

        def finished(_):
            new = [path for path in set(folder.glob("*.csv")) - before if path.stat().st_size]
            return not any(folder.glob("*.part")) and new

        download = SimpleNamespace()
        yield download
        [path] = Wait(self.driver, timeout=60, interval=0.02).until(finished)
        download.value = SimpleNamespace(path=lambda: path)

    def _one(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)
