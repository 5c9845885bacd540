"""Playwright drives only its own build of Firefox. This is as much of its page as the tests use,
on the Firefox that people have."""

from marionette_driver import By
from marionette_driver.marionette import Marionette


def started(program, folder):
    driver = Marionette(bin=program, headless=True, port=0, gecko_log=str(folder / "gecko.log"))
    driver.start_session()
    return driver


class FirefoxPage:
    def __init__(self, driver, path, width):
        self.driver = driver
        driver.set_window_rect(width=width, height=800)
        driver.navigate(path.as_uri())

    def evaluate(self, expression):
        return self.driver.execute_script(f"return {expression}", sandbox=None)

    def click(self, selector):
        self._one(selector).click()

    def fill(self, selector, text):
        self._one(selector).clear()
        self._one(selector).send_keys(text)

    def select_option(self, selector, label=None, index=None):
        options = self._one(selector).find_elements(By.TAG_NAME, "option")
        if index is None:
            index = [own.get_property("text") for own in options].index(label)
        options[index].click()

    def inner_text(self, selector):
        return self._one(selector).get_property("innerText")

    def is_visible(self, selector):
        return self._one(selector).is_displayed()

    def _one(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)
