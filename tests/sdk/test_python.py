"""fusedet.Detector and fusedet.Client, which must be interchangeable."""

import asyncio
import http.server
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fusedet
from tests.support import data
from tests.support.images import blank, encode, opened
from tests.support.networks import classifier, saved


def assert_bus(found):
    data.assert_bus_table(
        [{"name": d.name, "confidence": d.confidence, "box": dict(enumerate(d.box))} for d in found]
    )
    assert found.shape == (1080, 810) and found.class_ids.tolist() == [5, 0, 0, 0, 0]


def test_paths_bytes_and_arrays(either, tmp_path):
    (path := tmp_path / "bus.jpg").write_bytes(bus := data.bus())
    rgba = np.asarray(opened(bus).convert("RGBA"))
    images = [path, str(path), bus, encode(rgba), rgba[..., :3], rgba]
    for found in [*map(either.detect, images), *either.detect_many(images)]:
        assert_bus(found)
    assert "bus" in either.detect(rgba[..., 1]).names and either.class_names[5] == "bus"


@pytest.mark.parametrize(
    "options",
    [{}, {"conf": 0.87}, {"classes": ["bus", 16]}, {"classes": 0, "max_det": 2}, {"tile": True}],
)
def test_both_give_the_same(pair, options):
    ours, theirs = (pair[each].detect(data.bus(), **options) for each in ("detector", "client"))
    assert type(ours) is type(theirs) is fusedet.Detections and len(ours) > 0
    assert (ours.names, ours.shape, ours.boxes.dtype) == (
        theirs.names,
        theirs.shape,
        theirs.boxes.dtype,
    )
    np.testing.assert_allclose(ours.boxes, theirs.boxes, atol=1)


def test_many_keep_their_order_even_from_one_reused_buffer(either):
    def frames():
        buffer, bus = np.empty((160, 120, 3), np.uint8), opened(data.bus()).resize((120, 160))
        for index in range(21):
            buffer[:] = 114 if index % 3 else np.asarray(bus)
            yield buffer

    assert [len(each) > 0 for each in either.detect_many(frames())] == [True, False, False] * 7


def test_threads_share_one(either):
    with ThreadPoolExecutor(6) as threads:
        found = list(threads.map(either.detect, [data.bus(), blank()] * 4))
    assert list(map(len, found)) == [5, 0] * 4


def test_a_corrupt_jpeg_shows_nothing_of_another(either):
    spoiled = blank(810, 1080)[:700] + b"\xff\xd9"
    assert list(map(len, either.detect_many([data.bus(), spoiled] * 3))) == [5, 0] * 3


@pytest.mark.parametrize(
    ("image", "options", "code"),
    [
        (b"text", {}, "not_an_image"),
        (b"", {}, "no_image"),
        ("missing.jpg", {}, "unreadable_file"),
        (np.zeros((4, 4, 3)), {}, "not_an_image"),
        (blank()[:900], {}, "damaged_image"),
        (blank(), {"conf": 2}, "invalid_parameter"),
        (blank(), {"confidence": 0.5}, "invalid_parameter"),
        (blank(), {"classes": ["buss"]}, "unknown_class"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_have_the_servers_codes(either, image, options, code):
    with pytest.raises(fusedet.Refusal) as raised:
        either.detect(image, **options)
    assert raised.value.code == code


def test_async(pair):
    async def several():
        async with fusedet.Client(pair["url"], api_key="secret") as client:
            return await asyncio.gather(*(client.detect_async(data.bus()) for _ in range(3)))

    for found in asyncio.run(several()):
        assert_bus(found)
    with pytest.raises(fusedet.Refusal, match="API key"), fusedet.Client(pair["url"]) as client:
        client.detect(data.bus())


def test_a_closed_detector_or_another_kind_of_model_is_explained(tiny, tmp_path):
    with fusedet.Detector(tiny, backend="cpu") as detector:
        pass
    with pytest.raises(fusedet.FusedetError, match="closed"):
        detector.detect(blank())
    with pytest.raises(fusedet.FusedetError, match="not a detector"):
        fusedet.Detector(saved(classifier(), tmp_path), backend="cpu", task="tensors")


@pytest.fixture
def busy():
    """Refuses its first request, and notes when each came."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            arrivals.append(time.monotonic())
            refusal = {"error": {"code": "overloaded", "message": "Full."}}
            answer = {"images": [{"shape": [4, 6], "results": []}]}
            self.send_response(200 if arrivals[1:] else 429)
            self.send_header("Retry-After", "2")
            self.end_headers()
            self.wfile.write(json.dumps(answer if arrivals[1:] else refusal).encode())

    arrivals = []
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"127.0.0.1:{server.server_port}", arrivals
        server.shutdown()


@pytest.mark.parametrize("is_async", [False, True])
def test_the_client_waits_as_retry_after_says(busy, is_async):
    client = fusedet.Client(busy[0])
    found = asyncio.run(client.detect_async(blank())) if is_async else client.detect(blank())
    first, second = busy[1]
    assert found.shape == (4, 6) and second - first >= 2


def test_the_client_does_not_wait_past_its_timeout(busy):
    with pytest.raises(fusedet.Refusal, match="Full"):
        fusedet.Client(busy[0], timeout=1.9).detect(blank())
    assert len(busy[1]) == 1
