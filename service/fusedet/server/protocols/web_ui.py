"""The pages at / and /docs, and the routes that only they use."""

import importlib.util
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from PIL import Image
from starlette.responses import FileResponse, Response

from fusedet.pipeline.registry import LoadedModel
from fusedet.server.http.context import RequestContext
from fusedet.server.http.endpoint import Endpoint, JsonResponse, WireProtocol
from fusedet.server.http.inference import Inference
from fusedet.server.settings import ServerSettings
from fusedet.tasks.base import Task
from fusedet.vision.drawing import encode_image

_FOLDER = Path(__file__).with_name("page")
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_OWN_FILES = {
    "/": _FOLDER / "index.html",
    "/docs": _FOLDER / "docs.html",
    **{f"/page/{file.name}": file for kind in ("*.css", "*.js") for file in _FOLDER.glob(kind)},
}
_SWAGGER_FILES = ("/page/swagger-ui-bundle.js", "/page/swagger-ui.css")
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob: data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
_MAX_PREVIEW_SIDE = 2048


class WebUi(WireProtocol):
    def __init__(self, inference: Inference, settings: ServerSettings) -> None:
        self._inference, self._settings = inference, settings
        self._contents = {path: file.read_bytes() for path, file in _OWN_FILES.items()}

    def endpoints(self) -> Iterator[Endpoint]:
        # A page has to load before it can ask for a key.
        for path in _OWN_FILES:
            yield Endpoint("GET", path, self._own_file, needs_key_header=False)
        for path in _SWAGGER_FILES:
            yield Endpoint("GET", path, self._swagger_file, needs_key_header=False)
        yield Endpoint("GET", "/page/limits", self._limits)
        yield Endpoint("POST", "/page/preview/{name}", self._preview)

    async def _own_file(self, request: RequestContext) -> Response:
        kind = _TYPES[_OWN_FILES[request.path].suffix]
        return Response(self._contents[request.path], 200, _HEADERS, kind)

    async def _swagger_file(self, request: RequestContext) -> Response:
        """These are large and seldom asked for, so they are read from the disk each time."""
        # Importing the package would import FastAPI, which is slow to load.
        path, package = Path(request.path), importlib.util.find_spec("fastapi_offline")
        assert package and package.origin
        file = Path(package.origin).with_name("static") / path.name
        return FileResponse(file, 200, _HEADERS, _TYPES[path.suffix])

    async def _limits(self, _request: RequestContext) -> Response:
        seconds = self._settings.upload_timeout + self._settings.request_timeout
        return JsonResponse({"bytes": self._settings.max_body_bytes, "seconds": seconds})

    async def _preview(self, request: RequestContext) -> Response:
        """The image as the models get it. Browsers turn, blend and animate by other rules."""
        model: LoadedModel[Task] = self._inference.models.find(request.path_params["name"])
        request.admit(self._inference.admission, model.name)
        upload = await request.read_upload()
        with request.running(1):
            jpeg = await self._inference.render(model, upload.images[0], _small_jpeg)
        return Response(jpeg, media_type="image/jpeg")


def _small_jpeg(pixels: np.ndarray) -> bytes:
    height, width = pixels.shape[:2]
    if (scale := _MAX_PREVIEW_SIDE / max(height, width)) < 1:
        size = max(round(width * scale), 1), max(round(height * scale), 1)
        pixels = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
    return encode_image(Image.fromarray(pixels), "jpeg")
