"""The routes and their replies, by calling each. A new route outside OpenAPI needs a call here."""

import base64
import json

from tests.support.images import encode, noise
from tests.surface.values import fields

KEY = "surface"
IMAGE = encode(noise(), "JPEG")
_HEADERS_WITH_VALUES = {"retry-after", "www-authenticate", "cache-control"}
_TRANSPORT_HEADERS = {"connection", "content-length", "date", "server", "transfer-encoding"}
_BASE64 = base64.b64encode(IMAGE).decode()
_PARAMETERS = {
    "conf": 0,
    "iou": 0.5,
    "max_det": 2,
    "classes": "cat,1,2",
    "agnostic_nms": False,
    "tile": False,
}


def infer_request(name, datatype, shape, data, **others):
    tensor = {"name": name, "datatype": datatype, "shape": shape, "data": data}
    return {"json": {"inputs": [tensor], **others}}


_RAW, _FORM = {"content": IMAGE}, {"files": {"file": IMAGE}}
_ULTRALYTICS = _PARAMETERS | {"normalize": True, "decimals": 3, "imgsz": 640, "model": "any"}
_DEEPSTACK = {"files": {"image": IMAGE}, "data": {"min_confidence": 0}}
_IMAGES = ("encoded_images", "BYTES", [1], [_BASE64])
_TENSOR = ("x", "FP32", [2], [1, 2])
_ROUTES = {
    **dict.fromkeys(("/", "/docs", "/openapi.json", "/healthz", "/readyz", "/metrics")),
    **dict.fromkeys(("/v1/models", "/v2", "/v2/health/live", "/v2/health/ready")),
    **dict.fromkeys(("/v2/models/detector", "/v2/models/classifier", "/v2/models/tensors")),
    **dict.fromkeys(("/v2/models/tensors/ready", "/v2/models/tensors/versions/1/ready")),
    "/v2/models/tensors/versions/1": None,
    **dict.fromkeys(
        ("/v2/models/detector/config", "/v2/models/detector/stats", "/v2/models/stats")
    ),
    "/v2/repository/index": {"json": {}},
    "/v2/repository/models/detector/load": {"json": {}},
    "/v2/repository/models/detector/unload": {"json": {}},
    "/v1/detect": _RAW | {"params": _PARAMETERS},
    "/v1/models/detector/detect": _RAW | {"params": _PARAMETERS},
    "/v1/models/classifier/classify": _RAW | {"params": {"top_k": 2}},
    "/predict": _FORM | {"data": _ULTRALYTICS},
    "/v1/vision/detection": _DEEPSTACK,
    "/v1/vision/custom/detector": _DEEPSTACK,
    "/v2/models/detector/infer": infer_request(*_IMAGES, parameters=_PARAMETERS),
    "/v2/models/classifier/infer": infer_request(*_IMAGES),
    "/v2/models/tensors/infer": infer_request(*_TENSOR, id="mine"),
    "/v2/models/tensors/versions/1/infer": infer_request(*_TENSOR),
}  # Each path's POST request, or None for a GET.
_VARIANTS = (
    ("/v1/detect", "a form", _FORM | {"data": _PARAMETERS}),
    ("/v1/detect", "JSON with image", {"json": {"image": _BASE64, **_PARAMETERS}}),
    ("/v1/detect", "JSON with images", {"json": {"images": [_BASE64] * 2, **_PARAMETERS}}),
    ("/v1/detect", "format=jpeg", _RAW | {"params": {"format": "jpeg"}}),
    ("/v1/detect", "format=png", _RAW | {"params": {"format": "png"}}),
    (
        "/v2/models/tensors/infer",
        "binary output",
        infer_request(*_TENSOR, parameters={"binary_data_output": True}),
    ),
)


def route_facts(client):
    """`client` sends the API key."""
    for path, body in _ROUTES.items():
        method, body = "POST" if body else "GET", body or {}
        place, reply = f"route {method} {path}", client.request(method, path, **body)
        yield from reply_facts(place, reply, with_fields=path != "/openapi.json")
        yield f"{place}: status {without_key(client, method, path, **body).status_code} with no key"
        for allowed in client.delete(path).headers.get("allow", "").split(","):
            yield f"{place}: Allow has {allowed.strip()}"
    for path, variant, body in _VARIANTS:
        yield from reply_facts(f"route POST {path} ({variant})", client.post(path, **body))

    reply = without_key(client, "GET", "/v1/models", headers={"Authorization": f"Bearer {KEY}"})
    yield f"route GET /v1/models: status {reply.status_code} with a bearer key"
    path = "/v1/vision/detection"
    reply = without_key(client, "POST", path, files={"image": IMAGE}, data={"api_key": KEY})
    yield f"route POST {path}: status {reply.status_code} with api_key in the form"
    reply = client.get("/v1/models", headers={"X-Request-ID": "mine"})
    yield f"route GET /v1/models: X-Request-ID mine comes back as {reply.headers['x-request-id']}"


def without_key(client, method, path, **options):
    request = client.build_request(method, path, **options)
    del request.headers["X-API-Key"]
    return client.send(request)


def reply_facts(place, reply, with_fields=True):
    facts, headers = [f"status {reply.status_code}"], reply.headers
    kind = headers["content-type"].partition(";")[0]
    for name in headers.keys() - _TRANSPORT_HEADERS - {"content-type"}:
        facts.append(f"header {name}" + f" {headers[name]}" * (name in _HEADERS_WITH_VALUES))
    if length := headers.get("inference-header-content-length"):
        facts += fields(json.loads(reply.content[: int(length)]))
    elif kind == "application/json" and with_fields:
        facts += fields(reply.json())
    return [f"{place}: {fact}" for fact in (*facts, f"content {kind}")]
