"""Real Chromium, for the pages. Screenshots go to build/screenshots."""

import shutil
from contextlib import contextmanager

import pytest

from tests.support.data import ROOT

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
expect.set_options(timeout=30_000)
PHONE = 360, 740
_FAKE_CAMERA = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]


@contextmanager
def chromium():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=_FAKE_CAMERA)


@contextmanager
def visits(browser):
    """Gives a function that opens pages. A script's error, or a request elsewhere, fails."""
    context = browser.new_context(permissions=["clipboard-read", "clipboard-write", "camera"])
    faults = []

    def visit(server, size=(1180, 860), path="/"):
        page = context.new_page()
        page.set_viewport_size({"width": size[0], "height": size[1]})
        for event in ("pageerror", "dialog"):
            page.on(event, lambda fault: faults.append(fault))
        page.on("console", lambda line: "Content Security" in line.text and faults.append(line))
        page.on("request", lambda sent: server.url in sent.url or faults.append(sent.url))
        page.goto(server.url + path)
        return page

    yield visit
    context.close()
    assert not faults


def pick(page, content, name="bus.jpg"):
    page.set_input_files("#file", {"name": name, "mimeType": "image/jpeg", "buffer": content})


def drop(page, *paths):
    """As from a file manager, which a script's own event cannot do."""
    session = page.context.new_cdp_session(page)
    dragged = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
    for kind in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": kind, "x": 99, "y": 250, "data": dragged})


def snap(page, name, full_page=True):
    page.screenshot(path=ROOT / f"build/screenshots/{name}.png", full_page=full_page)
