"""The page, in real Chromium. Screenshots go to build/screenshots."""

import base64
import json
import re
import shlex
import shutil
import subprocess

import pytest

from tests.support import data
from tests.support.backends import model_folder
from tests.support.networks import classifier, detector
from tests.support.pictures import encode, noise, opened
from tests.support.server import Server

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
expect.set_options(timeout=30_000)
MARKUP = "<img src=x onerror=alert(1)>'"
FAKE_CAMERA = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=FAKE_CAMERA)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("engines")
    model_folder(folder / "kinds", classifier())
    model_folder(folder / "odd", detector(names={0: MARKUP, 1: "b", 2: "c"}))
    with Server("--model", data.weights(), "--model", folder, "--backend", "cpu") as running:
        yield running


@pytest.fixture
def visit(browser):
    context, faults = (
        browser.new_context(permissions=["clipboard-read", "clipboard-write", "camera"]),
        [],
    )

    def open_page(server, size=(1180, 860)):
        page = context.new_page()
        page.set_viewport_size({"width": size[0], "height": size[1]})
        for event in ("pageerror", "dialog"):
            page.on(event, lambda fault: faults.append(fault))
        page.on("request", lambda sent: server.url in sent.url or faults.append(sent.url))
        page.goto(server.url)
        return page

    yield open_page
    context.close()
    assert not faults


def pick(page, content, name="bus.jpg"):
    page.set_input_files("#file", {"name": name, "mimeType": "image/jpeg", "buffer": content})


def snap(page, name):
    page.screenshot(path=data.ROOT / f"build/screenshots/{name}.png", full_page=True)


def test_boxes_sliders_classes_and_curl(visit, served, bus, tmp_path):
    page = visit(served)
    expect(page.locator("#backend")).to_contain_text("CPU, ONNX Runtime")
    pick(page, bus)
    expect(page.locator(".box")).to_have_count(5)
    expect(page.locator("#timings")).to_contain_text(re.compile(r"inference \d+.*round trip"))
    photo, box = (page.locator(each).last.bounding_box() for each in ("#photo", ".box"))
    place = [(box[axis] - photo[axis]) * 810 / photo["width"] for axis in "xy"]
    assert [*place, box["height"] * 1080 / photo["height"]] == pytest.approx([12, 228, 507], abs=3)
    snap(page, "desktop")
    page.get_by_label("Confidence").fill("0.5")
    expect(page.locator(".box")).to_have_count(4)
    page.get_by_label("IoU").fill("1")
    expect(page.locator("#status")).to_contain_text(re.compile(r"\d\d objects"))
    page.get_by_label("IoU").fill("0.5")
    page.get_by_text("Classes: any").click()
    page.get_by_label("Find a class").fill("bu")
    page.get_by_label("bus", exact=True).check()
    expect(page.locator(".tag")).to_have_text(["bus 0.94"])
    page.get_by_role("button", name="Copy").click()
    (tmp_path / "bus.jpg").write_bytes(bus)
    command = shlex.split(page.evaluate("navigator.clipboard.readText()"))
    reply = subprocess.run(command, cwd=tmp_path, capture_output=True, env={"no_proxy": "*"})
    assert [each["name"] for each in json.loads(reply.stdout)["images"][0]["results"]] == ["bus"]


@pytest.mark.parametrize(
    "how",
    ["DragEvent('drop', {dataTransfer: files})", "ClipboardEvent('paste', {clipboardData: files})"],
)
def test_drop_and_paste(visit, served, bus, how):
    page = visit(served)
    script = f"""(text) => {{
        const files = new DataTransfer();
        files.items.add(new File([Uint8Array.from(atob(text), (c) => c.charCodeAt(0))], "a.jpg"));
        document.dispatchEvent(new {how});
    }}"""
    page.evaluate(script, base64.b64encode(bus).decode())
    expect(page.locator("#status")).to_have_text("a.jpg: 5 objects")


def test_the_webcam(visit, served):
    page = visit(served)
    page.get_by_role("button", name="Use the webcam").click()
    expect(page.locator("#status")).to_contain_text("webcam.jpg")
    expect(page.locator("#photo")).not_to_have_attribute("src", page.get_attribute("#photo", "src"))
    page.get_by_role("button", name="Stop the webcam").click()
    expect(page.get_by_role("button", name="Use the webcam")).to_be_visible()


def test_a_phone_and_a_format_that_browsers_lack(visit, served, bus):
    page = visit(served, (360, 740))
    pick(page, encode(opened(bus), "TIFF"), f"{'long' * 30}.tiff")
    expect(page.locator(".box")).to_have_count(5)
    expect(page.locator("#photo")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    snap(page, "phone")


def test_names_stay_text_and_other_models_can_be_chosen(visit, served):
    page = visit(served)
    page.get_by_label("Model").select_option("odd")
    pick(page, encode(noise()), MARKUP)
    expect(page.locator("#status")).to_contain_text(f"{MARKUP}: ")
    expect(page.locator("#results")).to_contain_text(MARKUP)
    assert page.locator("img").count() == 1
    assert shlex.split(page.text_content("#curl"))[2] == f"@{MARKUP}"
    page.get_by_label("Model").select_option("kinds")
    expect(page.locator("#results li")).to_have_count(5)
    expect(page.get_by_label("Confidence")).to_be_hidden()


def test_the_key_the_keyboard_and_errors(visit, tiny):
    with Server("--model", tiny, "--backend", "cpu", "--api-key", "secret") as server:
        page = visit(server)
        page.on("filechooser", lambda _: None)  # Listening starts too late otherwise.
        expect(page.get_by_label("This server needs an API key")).to_be_focused()
        page.keyboard.type("wrong\n")
        expect(page.get_by_role("alert")).to_contain_text("not right")
        snap(page, "key")
        page.keyboard.type("secret\n")
        expect(page.get_by_role("button", name="Choose a photo")).to_be_focused()
        with page.expect_file_chooser() as chooser:
            page.keyboard.press("Enter")
        chooser.value.set_files({"name": "a.jpg", "mimeType": "image/jpeg", "buffer": b"text"})
        expect(page.get_by_role("alert")).to_contain_text("The bytes are not an image")
        for key in ("Tab", "Tab", "Tab", "ArrowRight"):
            page.keyboard.press(key)
        expect(page.locator("#curl")).to_contain_text(re.compile(r"FUSEDET_API_KEY.*conf=0\.26"))
        assert "secret" not in page.content()
    pick(page, encode(noise()))
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
