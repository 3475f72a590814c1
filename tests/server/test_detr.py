"""DETR, served as any other detector is."""

import cv2
import numpy as np
import pytest

from fusedet import Client
from tests.support.backends import RUNTIMES, plugin_library
from tests.support.data import BUS_TABLE, bus, detr
from tests.support.images import encode, noise
from tests.support.server import Server, assert_refused


@pytest.fixture(scope="module", params=RUNTIMES)
def server(request):
    detr()
    options = ["--backend", request.param, "--optimization-level", 0, "--http-processes", 1]
    if on_gpu := request.param == "tensorrt":
        options += ["--plugin-library", plugin_library()]
    with Server("--model", "detr-resnet-50", *options) as server:
        server.on_gpu = on_gpu
        yield server


def assert_bus_and_people(results):
    assert sorted((each["class"], each["name"]) for each in results) == [
        *[(1, "person")] * 4,
        (6, "bus"),
    ]
    boxes = sorted(list(each["box"].values()) for each in results)
    np.testing.assert_allclose(boxes, sorted(row[2] for row in BUS_TABLE), atol=12)


def test_it_finds_the_bus_and_its_people(server):
    assert_bus_and_people(server.detect(bus(), conf=0.97))
    assert server.metric("images_total", decoder="nvjpeg" if server.on_gpu else "cpu") > 0


def test_what_is_served(server):
    (model,) = server.client.get("/v1/models").json()["models"]
    assert (model["task"], model["imageSize"], model["fallbacks"]) == ("detect", [800, 800], [])
    built = ("tuned", "fp16") if server.on_gpu else ("native", "fp32")
    assert (model["recipe"], model["precision"]) == built
    assert len(model["classes"]) == 91 and len(model["unusedClasses"]) == 11


def test_images_in_a_batch_get_their_own_answers(server):
    first, second = server.detect_all([encode(noise()), bus()], conf=0.97)
    assert first == []
    assert_bus_and_people(second)


def test_parameters_apply(server):
    assert [each["name"] for each in server.detect(bus(), classes="bus,dog", conf=0.9)] == ["bus"]
    assert len(server.detect(bus(), max_det=2, agnostic_nms=True, iou=0)) == 2


def test_gaps_and_no_object_are_never_found(server):
    results = server.detect(encode(noise()), conf=0)
    assert 90 < len(results) <= 100 and all(each["name"] != "N/A" for each in results)
    for gap in ("N/A", "hat", 12, 91):
        assert_refused(server.post(bus(), classes=gap), 400, "unknown_class")


def test_the_other_routes_answer(server):
    with Client(server.url) as client:
        assert "bus" in client.detect(bus(), conf=0.97).names
    reply = server.client.post("/v1/vision/detection", files={"image": bus()})
    assert "bus" in [each["label"] for each in reply.json()["predictions"]]
    drawn = server.post(bus(), format="jpeg").content
    assert cv2.imdecode(np.frombuffer(drawn, np.uint8), cv2.IMREAD_COLOR).shape == (1080, 810, 3)
