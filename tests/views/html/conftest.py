"""One Chromium for all the tests of the HTML report."""

import itertools
import shutil

import pytest

from graphkit.views.files import render

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
# Emulating a graphics card and starting a process for each page would take more time than the tests do.
FLAGS = ["--disable-quic", "--disable-gpu", "--disable-software-rasterizer", "--process-per-site"]


@pytest.fixture(scope="session")
def tab():
    playwright = pytest.importorskip("playwright.sync_api")
    if CHROMIUM is None:
        pytest.skip("Chromium is not installed")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=CHROMIUM, args=FLAGS)
        page = browser.new_page()
        page.set_default_timeout(20_000)
        yield page
        browser.close()


@pytest.fixture
def browse(tab, tmp_path):
    """Opens the report of some costs. The test fails if the page has an error or asks for anything but itself."""
    faults, numbers = [], itertools.count()
    listeners = {
        "pageerror": lambda error: faults.append(error.stack),
        "console": lambda message: faults.append(message.text),
        "request": lambda request: request.is_navigation_request() or faults.append(request.url),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)

    def open_report(costs, framing=None, *, address="", width=1300):
        path = tmp_path / f"report{next(numbers)}.html"
        path.write_text(render(costs, ".html", framing), "utf-8")
        tab.set_viewport_size({"width": width, "height": 800})
        tab.goto(path.as_uri() + address)
        return tab

    yield open_report
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert faults == []
