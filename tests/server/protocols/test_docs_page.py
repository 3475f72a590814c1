"""Swagger UI at /docs, in real Chromium."""

import pytest

from tests.support.backends import model_folder
from tests.support.browser import chromium, expect, snap, visits
from tests.support.images import encode, noise
from tests.support.networks import classifier, detector
from tests.support.server import Server, assert_refused

KEY = "sécret"


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("engines")
    model_folder(folder / "kinds", classifier())
    model_folder(folder / "things", detector())
    with Server("--model", folder, "--backend", "cpu", "--api-key", KEY) as running:
        yield running


def test_only_the_pages_files_need_no_key(guarded):
    for path in ("/docs", "/page/docs.js", "/page/swagger-ui-bundle.js", "/page/swagger-ui.css"):
        assert guarded.client.get(path).status_code == 200
    for path in ("/openapi.json", "/page/limits", "/page/other.js"):
        assert_refused(guarded.client.get(path), 401, "unauthorized")
    preview = guarded.client.post("/page/preview/things", content=encode(noise()))
    assert_refused(preview, 401, "unauthorized")


def test_try_it_out_works_with_what_it_fills_in(guarded):
    file = {"name": "a.png", "mimeType": "image/png", "buffer": encode(noise())}
    with chromium() as browser, visits(browser) as visit:
        page = visit(guarded, path="/docs")
        expect(page.get_by_label("This server needs an API key")).to_be_focused()
        page.keyboard.type("wrong\n")
        expect(page.get_by_role("alert")).to_contain_text("not right")
        page.keyboard.type(f"{KEY}\n")

        def try_out(operation):
            block = page.locator(f"#operations-default-{operation}")
            block.locator(".opblock-summary-control").click()
            block.get_by_text("Try it out", exact=True).click()
            return block

        def execute(block):
            with page.expect_response("**/v1/**") as reply:
                block.get_by_text("Execute", exact=True).click()
            assert reply.value.status == 200, reply.value.text()
            return reply.value.json()["images"][0]

        block = try_out("detect")
        block.locator("input[type=file]").set_input_files(file)
        block.get_by_placeholder("max_det").fill("2")
        assert len(execute(block)["results"]) == 2
        expect(block.locator(".live-responses-table")).to_contain_text("confidence")
        snap(page, "docs", full_page=False)

        block = try_out("classify")
        block.get_by_label("Request content type").select_option("application/json")
        assert len(execute(block)["results"]) == 5
