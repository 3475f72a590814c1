"""POST an image, get detections."""

import functools
import re
from typing import Literal

import numpy as np
import orjson
from fastapi import FastAPI, Request, Response
from starlette.types import Receive, Scope, Send

from fusedet.core.errors import Refusal
from fusedet.pipeline.pipeline import detect_all
from fusedet.pipeline.registry import CatalogModel
from fusedet.server.http.context import Exchange
from fusedet.server.http.inference import Service
from fusedet.server.protocols import openapi as schemas
from fusedet.vision.drawing import draw_detections, encode_image

_NAMED = re.compile(r"/v1/models/([^/]+)/detect")


class DetectRoutes:
    def __init__(self, service: Service) -> None:
        self._service = service

    def matches(self, scope: Scope) -> bool:
        path = scope["path"]
        return scope["method"] == "POST" and (path == "/v1/detect" or bool(_NAMED.fullmatch(path)))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        body, kind = await self._detect(scope, receive)
        headers = [(b"content-length", b"%d" % len(body)), (b"content-type", kind)]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    def add_to(self, app: FastAPI) -> None:
        """For the OpenAPI document, and the answer to other methods."""

        async def detect(request: Request) -> Response:
            """Takes a raw image, multipart `file` parts, or base64 in JSON."""
            body, kind = await self._detect(request.scope, request.receive)
            return Response(body, media_type=kind.decode())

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
                responses=schemas.IMAGE_ERRORS | schemas.IMAGE_REPLY,
                openapi_extra=schemas.image_request(schemas.DETECT_PARAMETERS, *in_path),
            )

    async def _detect(self, scope: Scope, receive: Receive) -> tuple[bytes, bytes]:
        """The body, and its type."""
        named = _NAMED.fullmatch(scope["path"])
        exchange = Exchange(self._service, scope, receive, named[1] if named else None, "detect")
        model = exchange.model
        wish = model.wish(exchange.query)
        with exchange.share:
            upload = await exchange.read_upload()
            if upload.fields:
                wish = model.wish(exchange.query, upload.fields)
            kind = wish.options.format
            if kind != "json" and len(upload.images) > 1:
                raise Refusal("invalid_parameter", f"format={kind} takes one image. Send one.")
            with exchange.running(len(upload.images)):
                found = await detect_all(self._service, upload.images, model, wish)
                if kind != "json":
                    draw = functools.partial(_annotate, found[0].rows, model, kind)
                    image = await self._service.pictures.decode(upload.images[0], model, draw)
                    return image, f"image/{kind}".encode()
        reply = model.reply([each.as_entry(model) for each in found])
        return orjson.dumps(reply), b"application/json"


def _annotate(
    rows: np.ndarray, model: CatalogModel, kind: Literal["jpeg", "png"], pixels: np.ndarray
) -> bytes:
    return encode_image(draw_detections(pixels, rows, model.spec.class_names), kind)
