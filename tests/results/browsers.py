"""One way to drive a page in Chromium and in Firefox, with real clicks and key presses."""

import gc
import json
import os
import shutil
import time
from contextlib import contextmanager

import pytest


def installed(*names):
    path = next(filter(None, map(shutil.which, names)), None)
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {names[0]} on the PATH")
    return path


class Tab:
    def each(self, selector, expression):
        found = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.evaluate(f"{found}.map((element) => {expression})")

    def texts(self, selector):
        return self.each(selector, "element.textContent")

    def text(self, selector):
        return self.texts(selector)[0]

    def rows(self, selector):
        return self.each(f"{selector} .card", "Number(element.dataset.row)")

    def reveal(self, selector):
        self.each(selector, "element.scrollIntoView({block: 'center'})")


class Chromium(Tab):
    def __init__(self, page):
        self._page, self.errors = page, []
        self.evaluate, self.reload = page.evaluate, page.reload
        page.on("pageerror", self.errors.append)

    def open(self, path):
        self._page.goto(path.as_uri())

    def click(self, selector):
        self._page.locator(selector).first.click()

    def choose(self, selector, label):
        self._page.select_option(selector, label=label)

    def press(self, *keys):
        for key in keys:
            self._page.keyboard.press(key)

    def download(self, path):
        with self._page.expect_download() as started:
            self.click("#download")
        started.value.save_as(path)
        return json.loads(path.read_bytes())


class Firefox(Tab):
    """Through Mozilla's own driver, since Playwright needs a patched Firefox."""

    errors = ()

    def __init__(self, session, downloads):
        self._session, self._downloads = session, downloads
        self.reload = session.refresh

    def open(self, path):
        self._session.navigate(path.as_uri())

    def evaluate(self, expression):
        return self._session.execute_script(f"return {expression}")

    def click(self, selector):
        element = self._session.find_element("css selector", selector)
        self._session.execute_script("arguments[0].scrollIntoView({block: 'center'})", [element])
        element.click()

    def choose(self, selector, label):
        self.reveal(selector)
        options = self._session.find_elements("css selector", f"{selector} option")
        options[self.texts(f"{selector} option").index(label)].click()

    def press(self, *keys):
        from marionette_driver.keys import Keys

        for key in keys:
            name = key.replace("Arrow", "").replace("Backspace", "back_space").upper()
            code = getattr(Keys, name) if len(key) > 1 else key
            self._session.actions.sequence("key", "keys").send_keys(code).perform()

    def download(self, path):
        self.click("#download")
        saved = self._downloads / "review.json"
        for _ in range(600):
            if saved.exists() and saved.stat().st_size:
                break
            time.sleep(0.05)
        shutil.move(saved, path)
        return json.loads(path.read_bytes())


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    path = installed("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@contextmanager
def firefox(folder):
    from marionette_driver.marionette import Marionette

    settings = {
        "browser.download.dir": str(folder),
        "browser.download.folderList": 2,
        "browser.download.alwaysOpenPanel": False,
    }
    session = Marionette(
        bin=installed("firefox-esr", "firefox"),
        port=0,
        headless=True,
        prefs=settings,
        gecko_log=str(folder / "log"),
    )
    try:
        session.start_session()
        yield Firefox(session, folder)
    finally:
        session.quit(in_app=False)
        session.cleanup()
        session.instance = None
        gc.collect()  # Its profile is removed by a destructor, which would fail at exit.
