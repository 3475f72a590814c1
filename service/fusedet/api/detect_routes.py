"""POST an image, get detections."""

import asyncio
import re
import time

import orjson
from fastapi import FastAPI, Request, Response
from starlette.types import Receive, Scope, Send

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
_NAMED = re.compile(r"/v1/models/([^/]+)/detect")


class DetectRoutes:
    def __init__(self, service: Service) -> None:
        self._service, self._settings = service, service.settings

    def matches(self, scope: Scope) -> bool:
        path = scope["path"]
        return scope["method"] == "POST" and (path == "/v1/detect" or bool(_NAMED.fullmatch(path)))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        body = await self._detect(scope, receive)
        headers = [(b"content-length", b"%d" % len(body)), (b"content-type", b"application/json")]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    def add_to(self, app: FastAPI) -> None:
        """For the OpenAPI document, and the answer to other methods."""

        async def detect(request: Request) -> Response:
            """Takes a raw image, multipart `file` parts, or base64 in JSON."""
            return Response(
                await self._detect(request.scope, request.receive), media_type="application/json"
            )

        for path, name, summary, in_path in (
            ("/v1/detect", "detect", "Detect with the first model", ()),
            (
                "/v1/models/{name}/detect",
                "detect_with_model",
                "Detect with a named model",
                ("name",),
            ),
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

    async def _detect(self, scope: Scope, receive: Receive) -> bytes:
        service, state, named = self._service, scope["state"], _NAMED.fullmatch(scope["path"])
        state["model"] = ""  # so that clients' text never becomes a metric's label
        model = service.catalog().find(named[1] if named else None)
        state["model"] = model.name
        parameters = model.parameters(scope["query_string"])
        with Share(service.admission) as share:
            upload = await self._read_upload(state, receive, share)
            if upload.fields:
                parameters = model.parameters(scope["query_string"], upload.fields)
            share.add_images(len(upload.images))
            with Deadline(state["connection"], self._settings.request_timeout, *_LATE):
                images = await service.detect(upload.images, model, parameters)
        metadata = {
            "imageCount": len(images),
            "model": model.name,
            "sourceSha256": model.description.source_sha256,
            "backend": model.info.backend,
        }
        return orjson.dumps({"images": images, "metadata": metadata})

    async def _read_upload(self, state: Scope, receive: Receive, share: Share) -> Upload:
        headers, start = state["headers"], time.monotonic()
        with Deadline(state["connection"], self._settings.upload_timeout, *_SLOW_UPLOAD):
            body = await share.read_body(receive, int(headers.get(b"content-length", 0)))
        self._service.metrics.stages["upload"].observe(time.monotonic() - start)
        arguments = body, headers.get(b"content-type", b""), self._settings.max_images
        if len(body) <= _LARGEST_BODY_TO_PARSE_INLINE or is_raw(body):
            return parse_body(*arguments)
        return await asyncio.to_thread(parse_body, *arguments)
