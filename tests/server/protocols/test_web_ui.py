"""The page, in real Chromium."""

import base64
import itertools
import json
import re
import shlex
import subprocess

import numpy as np
import pytest
from PIL import Image

from tests.support import data
from tests.support.backends import model_folder
from tests.support.browser import PHONE, chromium, drop, expect, pick, snap, visits
from tests.support.images import encode, noise, opened, with_orientation
from tests.support.networks import classifier, detector, saved
from tests.support.server import Server

MARKUP = "<img src=x onerror=alert(1)>'"


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("engines")
    model_folder(folder / "kinds", classifier())
    odd = detector(names={0: MARKUP, 1: "b", 2: "c"})
    model_folder(folder / "odd", odd, "[defaults]\niou = 0.455")
    with Server("--model", data.weights(), "--model", folder, "--backend", "cpu") as running:
        yield running


@pytest.fixture
def visit(browser):
    with visits(browser) as open_page:
        yield open_page


def test_boxes_sliders_classes_and_curl(visit, served, bus, tmp_path):
    page = visit(served)
    expect(page.locator("#backend")).to_contain_text("CPU, ONNX Runtime")
    pick(page, bus)
    expect(page.locator(".box")).to_have_count(5)
    expect(page.locator("#timings")).to_contain_text(re.compile(r"inference \d+.*round trip"))
    photo, box = (page.locator(each).bounding_box() for each in ("#photo", "[title^=bus]"))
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


def test_a_phone_and_a_format_that_browsers_lack(visit, served, bus):
    page = visit(served, PHONE)
    pick(page, encode(opened(bus), "TIFF"), f"{'long' * 30}.tiff")
    expect(page.locator(".box")).to_have_count(5)
    expect(page.locator("#photo")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    snap(page, "phone")
    page.route("**/detect?*", lambda route: route.fulfill(status=500))
    page.locator("#curl").scroll_into_view_if_needed()
    page.get_by_label("Confidence").fill("0.5")
    expect(page.get_by_role("alert")).to_be_in_viewport(ratio=1)
    expect(page.locator("h1")).not_to_be_in_viewport()
    snap(page, "phone-error", full_page=False)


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


def test_the_image_is_shown_as_the_model_saw_it(visit, served):
    upright = Image.new("RGB", (120, 60), "red")
    upright.paste("blue", (60, 0, 120, 60))
    turned, cut_out = upright.rotate(90, expand=True), upright.convert("RGBA")
    cut_out.putalpha(0)
    later = {"save_all": True, "append_images": [Image.new("RGB", (120, 60), "lime")]}
    files = {
        "turned.webp": encode(turned, "WEBP", exif=with_orientation(6)),
        "turned.jpg": encode(turned, "JPEG", exif=with_orientation(6)),
        "cut-out.png": encode(cut_out),
        "animated.gif": encode(upright, "GIF", duration=20, **later),
        "large.png": encode(upright.resize((3000, 1500))),
    }
    page, before = visit(served), served.metric("requests_total")
    # With a classifier, since a server may have no detector.
    page.get_by_label("Model").select_option("kinds")
    for name, content in files.items():
        pick(page, content, name)
        expect(page.locator("#status")).to_contain_text(name)
        shown = opened(page.locator("#photo").screenshot()).convert("RGB")
        assert shown.width / shown.height == pytest.approx(2, abs=0.02), name
        halves = np.array([shown.getpixel((shown.width * x // 4, 99)) for x in (1, 3)])
        assert halves == pytest.approx(np.array([[255, 0, 0], [0, 0, 255]]), abs=8), name
    assert page.evaluate("photo.naturalWidth") == 2048
    assert served.metric("requests_total") - before == len(files)


def test_each_bad_file_gets_its_own_cause(visit, served, tmp_path):
    page = visit(served)
    (tmp_path / "holiday").mkdir()
    with open(tmp_path / "film.mp4", "wb") as file:
        file.truncate(50_000_001)
    for name, content, cause in [
        ("holiday", None, "is a folder"),
        ("film.mp4", None, "over this server's 50 MB"),
        ("empty.jpg", b"", "is empty"),
        ("labels.json", b'{"boxes": []}', "not an image"),
        ("notes.txt", b"-- notes\n", "not an image"),
        ("half.png", encode(noise())[:999], "cut short"),
    ]:
        if content is not None:
            (tmp_path / name).write_bytes(content)
        drop(page, tmp_path / name)
        expect(page.get_by_role("alert")).to_contain_text(re.compile(f"^{name}: .*{cause}"))


def test_several_files_and_files_that_are_moved(visit, served, tmp_path):
    files = [tmp_path / f"{name}.png" for name in "abc"]
    for file in files:
        file.write_bytes(encode(noise()))
    page = visit(served)
    page.get_by_label("Model").select_option("odd")
    drop(page, *files)
    expect(page.locator("#status")).to_contain_text(re.compile(r"a\.png: \d+ objects"))
    for file in files[:2]:
        file.rename(file.with_suffix(".moved"))
    page.get_by_label("Confidence").fill("1")
    expect(page.locator("#status")).to_contain_text("a.png: nothing found")
    page.get_by_role("button", name="Next").click()
    expect(page.get_by_role("alert")).to_contain_text(re.compile(r"b\.png: .*been moved"))
    expect(page.locator("#photo")).to_be_hidden()
    page.get_by_label("Photo to show").select_option("3 of 3: c.png")
    expect(page.locator("#status")).to_contain_text("c.png: nothing found")
    expect(page.locator("#curl")).to_contain_text("@c.png")


def test_no_label_covers_another_at_any_width(visit, served, bus):
    page = visit(served)
    page.get_by_label("IoU").fill("1")
    pick(page, bus)
    expect(page.locator("#status")).to_contain_text(re.compile(r"\d\d objects"))
    for width in (1180, PHONE[0]):
        page.set_viewport_size({"width": width, "height": 860})
        snap(page, f"crowded-{width}")
        (photo,), tags = (
            page.locator(each).evaluate_all("all => all.map((e) => e.getBoundingClientRect())")
            for each in ("#photo", ".tag:visible")
        )
        assert len(tags) > 10
        assert all(shared_area(tag, photo) > 0.99 * shared_area(tag, tag) for tag in tags)
        assert max(shared_area(*pair) for pair in itertools.combinations(tags, 2)) < 1
        expect(page.locator(".tag:visible").first).to_have_text("bus 0.94")


def shared_area(a, b):
    sides = ("left", "right"), ("top", "bottom")
    return np.prod([max(min(a[j], b[j]) - max(a[i], b[i]), 0) for i, j in sides])


def test_the_classes_are_one_stop_and_settings_outlast_a_change_of_model(visit, served):
    page = visit(served)
    curl = page.locator("#curl")
    page.get_by_text("Classes: any").click()
    for key in ("Tab", "Tab", "Tab", "End", "Space", "Home", "ArrowDown", "Space", "Tab"):
        page.keyboard.press(key)
    expect(page.get_by_role("button", name="Reset to defaults")).to_be_focused()
    page.get_by_label("Confidence").fill("0.6")
    page.get_by_label("Look for small objects").check()
    for model, ending in [
        ("odd", "odd/detect?conf=0.6&iou=0.455&tile=true'"),
        ("kinds", "kinds/classify'"),
        ("yolo11n", "detect?conf=0.6&iou=0.7&classes=apple&classes=zebra&tile=true'"),
    ]:
        page.get_by_label("Model").select_option(model)
        expect(curl).to_contain_text(ending)
    page.get_by_role("button", name="Reset to defaults").click()
    expect(curl).to_contain_text("detect?conf=0.25&iou=0.7'")


def test_the_webcam_outlasts_a_full_queue(visit, served):
    page = visit(served)
    page.get_by_label("Model").select_option("odd")
    pick(page, encode(noise()), "earlier.png")
    page.get_by_role("button", name="Use the webcam").click()
    expect(page.locator("#status")).to_contain_text("webcam.jpg")
    expect(page.locator("#curl")).to_contain_text("@webcam.jpg")
    refusal = {"error": {"code": "overloaded", "message": "The queue is full."}}
    page.route("**/detect?*", lambda route: route.fulfill(status=429, json=refusal))
    expect(page.get_by_text("The server is busy")).to_be_visible()
    last_frame = page.get_attribute("#photo", "src")
    page.unroute("**/detect?*")
    expect(page.locator("#photo")).not_to_have_attribute("src", last_frame)
    page.get_by_role("button", name="Stop the webcam").click()
    expect(page.get_by_role("button", name="Use the webcam")).to_be_visible()
    with page.expect_download() as download:
        page.get_by_role("link", name="Save this frame").click()
    assert download.value.suggested_filename == "webcam.jpg"
    assert opened(download.value.path().read_bytes()).format == "JPEG"


def test_a_slow_request_is_shown_and_can_be_cancelled_or_times_out(visit, served):
    page, held = visit(served, PHONE), []
    page.clock.install()
    page.get_by_label("Model").select_option("odd")
    page.route("**/detect?*", lambda route: held.append(route))
    pick(page, encode(noise()), "a.png")
    expect(page.get_by_role("progressbar", name="Working on a.png")).to_be_in_viewport()
    snap(page, "phone-working", full_page=False)
    page.get_by_role("button", name="Cancel").click()
    expect(page.get_by_role("alert")).to_contain_text("cancelled")
    expect(page.get_by_role("progressbar")).to_be_hidden()
    with page.expect_request("**/detect?*"):
        page.get_by_role("button", name="Try again").click()
    page.clock.fast_forward(70_000)
    expect(page.get_by_role("alert")).to_contain_text("a.png: The server gave no answer in 70 s")
    with page.expect_request("**/detect?*"):
        page.get_by_role("button", name="Try again").click()
    # A new photo does not wait for the last one's answer.
    page.route("**/detect?*", lambda route: route.continue_())
    pick(page, encode(noise()), "b.png")
    expect(page.locator("#status")).to_contain_text(re.compile(r"b\.png: \d+ objects"))
    for route in held:
        route.abort()


def test_a_photo_that_the_server_fails_on_is_not_sent_for_ever(visit, served):
    page, sent = visit(served), []
    refusal = {"error": {"code": "backend_restarted", "message": "It was restarted."}}

    def refuse(route):
        sent.append(route)
        route.fulfill(status=503, json=refusal, headers={"Retry-After": "0.01"})

    page.route("**/detect?*", refuse)
    pick(page, encode(noise()), "a.png")
    expect(page.get_by_role("alert")).to_have_text("a.png: It was restarted.")
    assert len(sent) == 3


def test_the_key_the_keyboard_and_a_restart(visit, tiny, tmp_path):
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
    pick(page, encode(noise()), "b.png")
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    expect(page.locator("#backend")).to_have_text("Not connected")
    other = saved(detector(), tmp_path, "other")
    with Server("--model", other, "--backend", "cpu", "--api-key", "new", "--port", server.port):
        expect(page.get_by_label("This server needs an API key")).to_be_focused()
        page.keyboard.type("new\n")
        expect(page.locator("#status")).to_contain_text(re.compile(r"b\.png: \d+ objects"))
        expect(page.locator("#curl")).to_contain_text("other/detect?conf=0.26")
        expect(page.get_by_role("alert")).to_be_hidden()
