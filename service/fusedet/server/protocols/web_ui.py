"""The pages at / and /docs, and the routes that only they use."""

from importlib import resources
from pathlib import Path

import cv2
import numpy as np
from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.responses import FileResponse
from PIL import Image

from fusedet.server.http.context import Exchange
from fusedet.server.http.inference import Service
from fusedet.vision.drawing import encode_image

_FOLDER = Path(__file__).with_name("page")
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_OWN_FILES = {
    "/": _FOLDER / "index.html",
    "/docs": _FOLDER / "docs.html",
    **{f"/page/{file.name}": file for kind in ("*.css", "*.js") for file in _FOLDER.glob(kind)},
}
_SWAGGER_FILES = ("/page/swagger-ui-bundle.js", "/page/swagger-ui.css")
PAGE_FILES = frozenset((*_OWN_FILES, *_SWAGGER_FILES))
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob: data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
_MAX_PREVIEW_SIDE = 2048


def add_page_routes(app: FastAPI, service: Service) -> None:
    router, settings = APIRouter(include_in_schema=False), service.settings
    files = {path: (file.read_bytes(), _TYPES[file.suffix]) for path, file in _OWN_FILES.items()}

    async def own_file(request: Request) -> Response:
        content, kind = files[request.scope["path"]]
        return Response(content, 200, _HEADERS, kind)

    async def swagger_file(request: Request) -> Response:
        """From the disk: they are large, and seldom asked for."""
        path = Path(request.scope["path"])
        file = resources.files("fastapi_offline") / "static" / path.name
        return FileResponse(str(file), 200, _HEADERS, _TYPES[path.suffix])

    for path in PAGE_FILES:
        router.add_api_route(path, own_file if path in files else swagger_file)

    @router.get("/page/limits")
    async def limits() -> dict[str, float]:
        seconds = settings.upload_timeout + settings.request_timeout
        return {"bytes": settings.max_body_bytes, "seconds": seconds}

    @router.post("/page/preview/{name}")
    async def preview(request: Request) -> Response:
        """The image as the models get it. Browsers turn, blend and animate by other rules."""
        name = request.path_params["name"]
        try:
            exchange = Exchange(service, request.scope, request.receive, name, None)
        finally:
            del request.scope["state"]["model"]  # No model runs, so none's metrics count it.
        with exchange.share:
            upload = await exchange.read_upload()
            with exchange.running(1):
                jpeg = await service.pictures.decode(upload.images[0], exchange.model, _preview)
        return Response(jpeg, media_type="image/jpeg")

    app.include_router(router)


def _preview(pixels: np.ndarray) -> bytes:
    height, width = pixels.shape[:2]
    if (scale := _MAX_PREVIEW_SIDE / max(height, width)) < 1:
        size = max(round(width * scale), 1), max(round(height * scale), 1)
        pixels = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
    return encode_image(Image.fromarray(pixels), "jpeg")
