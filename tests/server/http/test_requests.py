import base64
import hashlib
import shutil
import subprocess

import httpx
import pytest

from tests.support.data import assert_bus_table, weights
from tests.support.images import blank
from tests.support.server import assert_refused, request_bytes


def names(reply):
    assert reply.status_code == 200, reply.text
    return [[each["name"] for each in image["results"]] for image in reply.json()["images"]]


def test_the_reply_has_the_shape_that_clients_know(server, bus):
    reply = server.client.post("/v1/models/yolo11n/detect", content=bus).json()
    (image,) = reply["images"]
    assert image["shape"] == [1080, 810] and image["results"][0]["class"] == 5
    assert (
        list(image["speed"]) == ["preprocess", "inference", "postprocess", "queue"]
        and image["speed"]["inference"] > 0
    )
    assert reply["metadata"] == {
        "imageCount": 1,
        "model": "yolo11n",
        "sourceSha256": hashlib.sha256(weights().read_bytes()).hexdigest(),
        "backend": "tensorrt" if server.on_gpu else "cpu",
    }


def test_the_model_list(server):
    (model,) = server.client.get("/v1/models").json()["models"]
    assert (model["name"], model["imageSize"], model["classes"][5]) == (
        "yolo11n",
        [640, 640],
        "bus",
    )
    assert model["defaults"] == {
        "conf": 0.25,
        "iou": 0.7,
        "max_det": 300,
        "classes": None,
        "agnostic_nms": False,
    }


@pytest.mark.parametrize(
    "flags", [["--data-binary", "@bus.txt"], ["-F", "file=@bus.txt"], ["-X", "POST", "-T", "-"]]
)
def test_curl(server, bus, flags, tmp_path):
    if not shutil.which("curl"):
        pytest.skip("curl is not installed")
    (tmp_path / "bus.txt").write_bytes(bus)
    command = ["curl", "-s", "--noproxy", "*", *flags, f"{server.url}/v1/detect"]
    output = subprocess.run(command, cwd=tmp_path, input=bus, capture_output=True).stdout
    assert_bus_table(httpx.Response(200, content=output).json()["images"][0]["results"])


@pytest.mark.parametrize(
    "kind", ["image/png", "application/json", "multipart/form-data; boundary=x"]
)
def test_the_bytes_decide_not_the_content_type(server, bus, kind):
    assert (
        len(names(server.client.post("/v1/detect", content=bus, headers={"content-type": kind}))[0])
        == 5
    )


def test_an_offer_of_http_2_does_not_lose_the_body(server, bus):
    with server.connect() as connection:
        connection.sendall(
            request_bytes(bus, headers="Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\n")
        )
        assert connection.recv(12) == b"HTTP/1.1 200"


def test_base64_and_data_urls(server, bus):
    text = base64.b64encode(bus).decode()
    others = [
        f"data:image/jpeg;base64,{text}",
        base64.encodebytes(bus).decode(),
        base64.urlsafe_b64encode(bus).decode().rstrip("="),
    ]
    reply = server.client.post("/v1/detect", json={"image": text, "images": others, "classes": [5]})
    assert names(reply) == [["bus"]] * 4


def test_files_keep_their_order_and_the_form_overrides_the_query(server, bus):
    files = [("file", image) for image in (blank(), bus, blank())]
    reply = server.client.post("/v1/detect?conf=0.99&max_det=2", files=files, data={"conf": "0.5"})
    assert names(reply) == [[], ["bus", "person"], []]


@pytest.mark.parametrize(
    ("classes", "count"),
    [("bus", 1), ("5", 1), ("0, bus", 5), (["person", "traffic light"], 4), ("", 5)],
)
def test_classes_by_name_or_id(server, bus, classes, count):
    assert len(server.detect(bus, classes=classes)) == count


@pytest.mark.parametrize(
    "query",
    [
        "conf=1.5",
        "conf=nan",
        "conf=",
        "iou=-1",
        "iou=inf",
        "max_det=0",
        "max_det=1001",
        "max_det=2.5",
        "agnostic_nms=2",
        "confidence=0.5",
    ],
)
def test_a_bad_parameter_is_named(server, bus, query):
    reply = server.client.post(f"/v1/detect?{query}", content=bus)
    assert_refused(reply, 400, "invalid_parameter", query.partition("=")[0])


@pytest.mark.parametrize(
    ("request_", "status", "code", "mentions"),
    [
        ({"content": b""}, 400, "no_image", ""),
        ({"content": b"hello"}, 415, "not_an_image", "JPEG"),
        ({"files": {"file": b""}}, 400, "no_image", "empty"),
        ({"files": {"image": ("a.jpg", b"x")}}, 400, "malformed_body", '"file"'),
        ({"files": [("file", blank()), ("file", b"x")]}, 415, "not_an_image", "Image 2"),
        ({"files": [("file", b"x")] * 65}, 413, "too_many_images", "64"),
        (
            {"content": b'--x\r\nContent-Disposition: form-data; name="file"\r\n\r\nab'},
            400,
            "malformed_body",
            "cut short",
        ),
        ({"content": b'{"image": '}, 400, "malformed_body", "JSON"),
        ({"json": {"image": 5}}, 400, "malformed_body", "base64"),
        ({"json": {"image": "é!"}}, 400, "malformed_body", "base64"),
        ({"json": {"image": "http://127.0.0.1:9/a.jpg"}}, 400, "malformed_body", "fetches no URL"),
        ({"json": {"image": "AAAA", "classes": [{}]}}, 400, "invalid_parameter", "classes"),
        ({"content": b"x", "params": {"classes": "unicorn"}}, 400, "unknown_class", "unicorn"),
        ({"content": b"x", "params": {"classes": "80"}}, 400, "unknown_class", "80"),
    ],
)
def test_a_bad_request_is_explained(server, request_, status, code, mentions):
    assert_refused(server.client.post("/v1/detect", **request_), status, code, mentions)


def test_wrong_addresses(server):
    assert_refused(server.client.post("/v1/models/nope/detect"), 404, "unknown_model", "yolo11n")
    assert_refused(server.client.post("/detect"), 404, "unknown_route", "/v1/detect")
    assert_refused(server.client.get("/v1/detect"), 405, "wrong_method", "POST")
