"""The ASGI application of one HTTP process."""

from collections.abc import Awaitable
from typing import Any

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from fusedet import __version__
from fusedet.core.errors import Refusal, quoted
from fusedet.server.http.errors import refusal_response
from fusedet.server.http.inference import Service
from fusedet.server.http.middleware import Envelope
from fusedet.server.protocols.classify import add_classify_routes
from fusedet.server.protocols.deepstack import add_deepstack_routes
from fusedet.server.protocols.native import DetectRoutes
from fusedet.server.protocols.oip import add_oip_routes
from fusedet.server.protocols.status import add_status_routes
from fusedet.server.protocols.ultralytics import add_ultralytics_routes
from fusedet.server.protocols.web_ui import add_page_routes


def create_app(service: Service) -> ASGIApp:
    # FastAPI's own /docs loads its files from the internet.
    app = FastAPI(
        title="fusedet", version=__version__, docs_url=None, redoc_url=None, redirect_slashes=False
    )
    detection = DetectRoutes(service)
    detection.add_to(app)
    add_classify_routes(app, service)
    add_status_routes(app, service)
    add_oip_routes(app, service)
    add_ultralytics_routes(app, service)
    add_deepstack_routes(app, service)
    add_page_routes(app, service)
    app.add_exception_handler(HTTPException, _explain_routing)
    app.add_exception_handler(Refusal, _refuse)
    if service.settings.api_keys:
        _describe_keys(app.openapi())

    def route(scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        """FastAPI's own layers would take a quarter of a detection request's time."""
        return (detection if detection.matches(scope) else app)(scope, receive, send)

    return Envelope(route, service)


async def _refuse(request: Request, refusal: Exception) -> Response:
    assert isinstance(refusal, Refusal)
    request.scope["state"]["refusal"] = refusal
    return refusal_response(refusal, request.scope["path"])


async def _explain_routing(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    path = quoted(request.scope["path"])
    if error.status_code != 405:
        message = f"There is no route {path}. See /docs, or POST to /v1/detect."
        return await _refuse(request, Refusal("unknown_route", message))
    allowed = (error.headers or {})["Allow"]
    response = await _refuse(request, Refusal("wrong_method", f"{path} takes {allowed}."))
    response.headers["Allow"] = allowed
    return response


def _describe_keys(document: dict[str, Any]) -> None:
    document["components"]["securitySchemes"] = {
        "bearer": {"type": "http", "scheme": "bearer"},
        "header": {"type": "apiKey", "in": "header", "name": "X-API-Key"},
    }
    for path in document["paths"].values():
        for operation in path.values():
            if "401" in operation["responses"]:
                operation["security"] = [{"bearer": []}, {"header": []}]
