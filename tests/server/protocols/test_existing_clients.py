import pytest
from deepstack.core import DeepstackException, DeepstackObject

from tests.support.data import BUS_TABLE, assert_bus_table
from tests.support.images import encode, noise
from tests.support.server import Server, assert_refused


def predict(server, image, **fields):
    form = {"imgsz": 640, "conf": 0.25, "iou": 0.45, **fields}
    return server.client.post("/predict", data=form, files={"file": image})


def test_predict(server, bus):
    (image,) = predict(server, bus).json()["images"]
    assert_bus_table(image["results"])
    assert image["shape"] == [1080, 810]
    first = predict(server, bus, normalize="True", decimals=2).json()["images"][0]["results"][0]
    assert first == {
        "class": 5,
        "name": "bus",
        "confidence": 0.94,
        "box": {"x1": 0.01, "y1": 0.21, "x2": 0.99, "y2": 0.68},
    }
    assert_refused(predict(server, bus, decimals=11), 400, "invalid_parameter", "decimals")


def test_deepstacks_own_client(server, bus):
    name = server.client.get("/v1/models").json()["models"][0]["name"]
    for custom in ("", name):
        found = DeepstackObject("127.0.0.1", server.port, custom_model=custom).detect(bus)
        for each, (label, confidence, box) in zip(found, BUS_TABLE[:4], strict=True):
            corners = [each[key] for key in ("x_min", "y_min", "x_max", "y_max")]
            assert (each["label"], each["confidence"]) == (
                label,
                pytest.approx(confidence, abs=0.02),
            )
            assert corners == pytest.approx(box, abs=3) and {*map(type, corners)} == {int}
    assert len(DeepstackObject("127.0.0.1", server.port, min_confidence=0.0001).detect(bus)) == 20
    with pytest.raises(DeepstackException, match="Bad url"):
        DeepstackObject("127.0.0.1", server.port, custom_model="other").detect(bus)


def test_frigates_request(server, bus):
    reply = server.client.post("/v1/vision/detection", data={"api_key": ""}, files={"image": bus})
    confidences = [each["confidence"] for each in reply.json()["predictions"]]
    assert reply.json()["success"] and confidences == sorted(confidences, reverse=True)
    assert len(confidences) >= 4 and min(confidences) > 0.4
    bad = server.client.post("/v1/vision/detection", files={"image": b"text"})
    assert (bad.status_code, bad.json()["success"]) == (
        400,
        False,
    ) and "not an image" in bad.json()["error"]


def test_deepstacks_key_is_in_the_body_and_its_cap_is_settable(tiny):
    options, picture = ["--api-key", "secret", "--deepstack-max-predictions", 3], encode(noise())
    with Server("--model", tiny, "--backend", "cpu", *options) as server:
        assert (
            len(
                DeepstackObject("127.0.0.1", server.port, "secret", min_confidence=0).detect(
                    picture
                )
            )
            == 3
        )
        for path in ("detection", "custom/tiny", "custom/other"):
            for form in ({}, {"api_key": ""}, {"api_key": "wrong"}):
                reply = server.client.post(
                    f"/v1/vision/{path}", data=form, files={"image": picture}
                )
                assert reply.status_code == 401 and "tiny" not in reply.text
        by_header = {"x-api-key": "secret"}
        assert server.client.post(
            "/v1/vision/detection", files={"image": picture}, headers=by_header
        ).is_success
        assert predict(server, picture).status_code == 401
