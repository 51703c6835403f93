import shutil

import pytest

from fest_fast.cli import main
from tests.trainer.conftest import tiny_folder, workshop  # noqa: F401

from .browser import FLAGS, Page


@pytest.fixture(scope="package")
def page():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    api = pytest.importorskip("playwright.sync_api", reason="needs playwright, from the dev extra")
    with api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=FLAGS)
        yield Page(browser.new_page(offline=True))


@pytest.fixture
def show(page, tmp_path):
    """Opens the report of some folders. No page may log an error, or ask for anything but itself."""
    opened, page.complaints, page.requests = [], [], []
    page.tab.set_viewport_size({"width": 1280, "height": 720})
    page.tab.mouse.move(0, 0)  # off the legend

    def open_report(*folders):
        out = tmp_path / f"report-{len(opened)}.html"
        assert main(["report", *map(str, folders), "--out", str(out)]) == 0
        opened.append(out.as_uri())
        page.tab.goto(opened[-1])
        return page

    yield open_report
    assert (page.complaints, page.requests) == ([], opened)
