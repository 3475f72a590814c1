"""POST an image, get detections."""

import asyncio
import time

import orjson
from fastapi import FastAPI, Request, Response

from fusedet.api import schemas
from fusedet.api.admission import Share
from fusedet.api.bodies import Upload, is_raw, parse_body
from fusedet.api.deadline import Deadline
from fusedet.api.service import Service

_SLOW_UPLOAD = (
    "upload_timeout",
    "The body did not arrive in {} s (--upload-timeout). Send it faster.",
)
_LATE = "deadline_exceeded", "There was no answer in {} s (--request-timeout). Try again."
_LARGEST_BODY_TO_PARSE_INLINE = 256 << 10


def add_detect_routes(app: FastAPI, service: Service) -> None:
    settings, metrics = service.settings, service.metrics

    async def read_upload(request: Request, share: Share) -> Upload:
        state, start = request.scope["state"], time.monotonic()
        size, kind = (
            int(state["headers"].get(b"content-length", 0)),
            state["headers"].get(b"content-type", b""),
        )
        with Deadline(state["connection"], settings.upload_timeout, *_SLOW_UPLOAD):
            body = await share.read_body(request.receive, size)
        metrics.stages["upload"].observe(time.monotonic() - start)
        if len(body) <= _LARGEST_BODY_TO_PARSE_INLINE or is_raw(body):
            return parse_body(body, kind, settings.max_images)
        return await asyncio.to_thread(parse_body, body, kind, settings.max_images)

    async def detect(request: Request) -> Response:
        """Takes a raw image, multipart `file` parts, or base64 in JSON."""
        scope, state = request.scope, request.scope["state"]
        state["model"] = ""  # so that clients' text never becomes a metric's label
        model = service.catalog().find(scope["path_params"].get("name"))
        state["model"] = model.name
        parameters = model.parameters(scope["query_string"])
        with Share(service.admission) as share:
            upload = await read_upload(request, share)
            if upload.fields:
                parameters = model.parameters(scope["query_string"], upload.fields)
            share.add_images(len(upload.images))
            with Deadline(state["connection"], settings.request_timeout, *_LATE):
                images = await service.detect(upload.images, model, parameters)
        metadata = {
            "imageCount": len(images),
            "model": model.name,
            "sourceSha256": model.description.source_sha256,
            "backend": model.info.backend,
        }
        return Response(
            orjson.dumps({"images": images, "metadata": metadata}), media_type="application/json"
        )

    for path, name, summary, in_path in (
        ("/v1/detect", "detect", "Detect with the first model", ()),
        ("/v1/models/{name}/detect", "detect_with_model", "Detect with a named model", ("name",)),
    ):
        app.add_api_route(
            path,
            detect,
            methods=["POST"],
            operation_id=name,
            summary=summary,
            response_model=schemas.Detections,
            responses=schemas.error_responses(400, 401, 404, 408, 413, 415, 429, 503),
            openapi_extra=schemas.detect_request(*in_path),
        )
