"""POST an image, get detections."""

import re

import orjson
from fastapi import FastAPI, Request, Response
from starlette.types import Receive, Scope, Send

from fusedet.api import schemas
from fusedet.api.detecting import detect_all
from fusedet.api.exchange import Exchange
from fusedet.api.service import Service

_NAMED = re.compile(r"/v1/models/([^/]+)/detect")


class DetectRoutes:
    def __init__(self, service: Service) -> None:
        self._service = service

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
            ("/v1/detect", "detect", "Detect with the first detector", ()),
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
                responses=schemas.IMAGE_ERRORS,
                openapi_extra=schemas.image_request(schemas.DETECT_PARAMETERS, *in_path),
            )

    async def _detect(self, scope: Scope, receive: Receive) -> bytes:
        named = _NAMED.fullmatch(scope["path"])
        exchange = Exchange(self._service, scope, receive, named[1] if named else None, "detect")
        model = exchange.model
        parameters = model.parameters(exchange.query)
        with exchange.share:
            upload = await exchange.read_upload()
            if upload.fields:
                parameters = model.parameters(exchange.query, upload.fields)
            with exchange.running(len(upload.images)):
                images = await detect_all(self._service, upload.images, model, parameters)
        return orjson.dumps(model.reply(images))
