"""The HTTP status and body for each refusal."""

import json

from fastapi import Response

from fusedet.core.errors import Refusal

STATUSES = {
    "no_image": 400,
    "malformed_body": 400,
    "damaged_image": 400,
    "invalid_parameter": 400,
    "unknown_class": 400,
    "wrong_task": 400,
    "invalid_tensor": 400,
    "unauthorized": 401,
    "unknown_model": 404,
    "unknown_route": 404,
    "wrong_method": 405,
    "upload_timeout": 408,
    "body_too_large": 413,
    "image_too_large": 413,
    "too_many_images": 413,
    "not_an_image": 415,
    "overloaded": 429,
    "client_gone": 499,
    "internal_error": 500,
    "not_ready": 503,
    "backend_restarted": 503,
    "deadline_exceeded": 503,
}
_RETRY = {"Retry-After": "1"}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: _RETRY, 503: _RETRY}


def refusal_response(refusal: Refusal, path: str = "") -> Response:
    """In the form of the protocol that `path` belongs to."""
    status = STATUSES[refusal.code]
    body: dict[str, object] = {"error": {"code": refusal.code, "message": str(refusal)}}
    if path == "/v2" or path.startswith("/v2/"):
        body = {"error": str(refusal)}
    elif path.startswith("/v1/vision/"):
        body, status = {"success": False, "error": str(refusal)}, 400 if status == 415 else status
    return Response(json.dumps(body), status, _HEADERS.get(status), "application/json")
