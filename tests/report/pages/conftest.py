import os
import shutil

import pytest

FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
]


@pytest.fixture(scope="module")
def tab():
    """One tab of the installed Chromium. It keeps its `requests`, and as `faults` any error or dialog."""
    if not (chromium := shutil.which("chromium")):
        give_up = pytest.fail if os.environ.get("ANCHORING_REQUIRE_TOOLS") == "1" else pytest.skip
        give_up("chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=FLAGS).new_page(offline=True)
        page.set_default_timeout(180_000)  # for a busy machine
        page.requests, page.faults = [], []
        page.on("request", lambda request: page.requests.append(request.url))
        page.on("pageerror", lambda error: page.faults.append(str(error)))
        page.on("console", lambda message: page.faults.append(message.text))
        page.on("dialog", lambda dialog: (page.faults.append(dialog.message), dialog.dismiss()))
        yield page
