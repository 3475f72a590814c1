"""POST /predict, as clients of Ultralytics' hosted API call it."""

from typing import Any

import numpy as np
import orjson
from fastapi import FastAPI, Request, Response
from pydantic import Field

from fusedet.pipeline.pipeline import Found, detect_all
from fusedet.pipeline.registry import DetectOptions
from fusedet.server.http.context import Exchange
from fusedet.server.http.inference import Service
from fusedet.tasks.params import Asked
from fusedet.vision.results import rounded


class _Predict(Asked):
    normalize: bool = False
    decimals: int = Field(default=5, ge=0, le=10)
    # Clients send these, but the served model settles both.
    imgsz: Any = None
    model: Any = None


def add_ultralytics_routes(app: FastAPI, service: Service) -> None:
    @app.post("/predict", include_in_schema=False)
    async def predict(request: Request) -> Response:
        exchange = Exchange(service, request.scope, request.receive, None, "detect")
        model = exchange.model
        with exchange.share:
            upload = await exchange.read_upload()
            asked = model.choose(_Predict, exchange.query, upload.fields)
            wish = model.pack(DetectOptions(**asked.model_dump(include=set(Asked.model_fields))))
            with exchange.running(len(upload.images)):
                found = await detect_all(service, upload.images, model, wish)
        reply = model.reply([each.as_entry(model, _rows(each, asked)) for each in found])
        return Response(orjson.dumps(reply), media_type="application/json")


def _rows(found: Found, asked: _Predict) -> np.ndarray:
    height, width = found.shape if asked.normalize else (1, 1)
    return rounded(
        found.rows / (width, height, width, height, 1, 1), np.full(6, 10.0**asked.decimals)
    )
