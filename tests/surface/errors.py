"""The errors in each protocol's form, by causing them.

`internal_error` and `client_gone` are seen only among the metrics' labels, as are their statuses.
"""

import http.client
from concurrent.futures import ThreadPoolExecutor

import httpx

from tests.support.images import blank
from tests.support.server import eventually, request_bytes
from tests.surface.routes import IMAGE, KEY, infer_request, reply_facts, without_key

# Small enough to reach quickly. One request of --max-images fills the queue.
_MAX_IMAGES = 4
LIMITS = (
    *("--max-images", _MAX_IMAGES, "--max-queue", _MAX_IMAGES, "--http-processes", 1),
    *("--max-body-mb", 0.1, "--max-megapixels", 0.1, "--upload-timeout", 2, "--request-timeout", 3),
)
_DETECT, _DEEPSTACK, _INFER = "/v1/detect", "/v1/vision/detection", "/v2/models/tensors/infer"
_RAW, _WRONG_TENSOR = {"content": IMAGE}, infer_request("other", "FP32", [1], [1])
_BAD_REQUESTS = (
    (_DETECT, "an empty body", {}),
    (_DETECT, "broken JSON", {"content": b"{"}),
    (_DETECT, "half an image", {"content": IMAGE[: len(IMAGE) // 2]}),
    (_DETECT, "text", {"content": b"text"}),
    (_DETECT, "conf=2", _RAW | {"params": {"conf": 2}}),
    (_DETECT, "an unknown parameter", _RAW | {"params": {"unknown": 1}}),
    (_DETECT, "an unknown class", _RAW | {"params": {"classes": "unknown"}}),
    (_DETECT, "a large body", {"content": bytes(110_000)}),
    (_DETECT, "a large image", {"content": blank(640, 480)}),
    (_DETECT, "many images", {"files": [("file", IMAGE)] * (_MAX_IMAGES + 1)}),
    ("/v1/models/classifier/detect", "a classifier", _RAW),
    ("/v1/models/unknown/detect", "an unknown model", _RAW),
    ("/v1/detect/", "an unknown route", _RAW),
    ("/v1/models", "the wrong method", {}),
    ("/predict", "text", {"files": {"file": b"text"}}),
    (_DEEPSTACK, "text", {"files": {"image": b"text"}}),
    ("/v1/vision/custom/unknown", "an unknown model", {"files": {"image": IMAGE}}),
    ("/v1/vision/unknown", "an unknown route", {}),
    (_INFER, "a wrong tensor", _WRONG_TENSOR),
    ("/v2/models/tensors/versions/2/infer", "an unknown version", _WRONG_TENSOR),
    ("/v2/unknown", "an unknown route", {}),
    ("/v2", "the wrong method", {}),
)


def error_facts(server):
    client, before = server.client, _refusals(server)
    for path, cause, body in _BAD_REQUESTS:
        yield from reply_facts(place := f"error POST {path} ({cause})", client.post(path, **body))
        yield from _counted(place, before, server)
    for path in (_DETECT, _DEEPSTACK, _INFER):
        reply = without_key(client, "POST", path, files={"image": IMAGE})
        yield from reply_facts(f"error POST {path} (no key)", reply)


def fault_facts(server):
    """Pauses the inference process and then ends it, so it must be the server's last use."""
    client, place = server.client, f"error POST {_DETECT}"
    (inference,) = server.children("inference")

    def hold(places, path, **body):
        eventually(lambda: server.metric("queue_depth") == 0)
        reply = threads.submit(client.post, path, **body)
        eventually(lambda: reply.done() or server.metric("queue_depth") == places)
        return reply

    with ThreadPoolExecutor(1) as threads, server.connect() as slow:
        slow.sendall(request_bytes(b"", declared=9, headers=f"X-API-Key: {KEY}\r\n"))
        inference.suspend()
        try:
            late = hold(_MAX_IMAGES, _DETECT, files=[("file", IMAGE)] * _MAX_IMAGES)
            yield from reply_facts(f"{place} (a full queue)", client.post(_DETECT, **_RAW))
            yield from reply_facts(f"{place} (a slow upload)", _read_reply(slow))
            yield from reply_facts(f"{place} (a slow model)", late.result())
            before = _refusals(server)
            # A tensor, since an image might still be waiting to be decoded.
            lost = hold(1, _INFER, **infer_request("x", "FP32", [2], [1, 2]))
        finally:
            inference.kill()
        # Its successor is paused too, or it might be ready before these requests arrive.
        (successor,) = eventually(lambda: set(server.children("inference")) - {inference})
        successor.suspend()
        try:
            yield from reply_facts(crash := f"error POST {_INFER} (a crash)", lost.result())
            yield from _counted(crash, before, server)
            yield from reply_facts(f"{place} (a restart)", client.post(_DETECT, **_RAW))
            for path in ("/readyz", "/v2/health/ready", "/v2/models/tensors/ready"):
                yield from reply_facts(f"error GET {path} (a restart)", client.get(path))
        finally:
            successor.resume()


def _refusals(server):
    samples = (each for each in server.samples() if each.name == "fusedet_refusals_total")
    return {each.labels["code"]: each.value for each in samples}


def _counted(place, before, server):
    """The metrics are the only place where other protocols' errors show their code.

    Brings the counts in `before` up to date.
    """
    for code, count in _refusals(server).items():
        if count > before.get(code, 0):
            yield f"{place}: counted as {code}"
        before[code] = count


def _read_reply(connection):
    with http.client.HTTPResponse(connection) as reply:
        reply.begin()
        return httpx.Response(reply.status, headers=reply.getheaders(), content=reply.read())
