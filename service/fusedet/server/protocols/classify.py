"""POST an image, get its likeliest labels."""

from typing import Any

import numpy as np
import orjson
from fastapi import FastAPI, Request, Response
from pydantic import BaseModel, Field

from fusedet.pipeline.inferring import infer_from_image
from fusedet.pipeline.registry import CatalogModel
from fusedet.server.http.context import Exchange
from fusedet.server.http.inference import Service, for_each_image
from fusedet.server.protocols import openapi as schemas
from fusedet.spec.tensor_io import TensorIO


class _Asked(BaseModel):
    top_k: int = Field(default=5, ge=1, le=schemas.MAX_LABELS)


def add_classify_routes(app: FastAPI, service: Service) -> None:
    @app.post(
        "/v1/models/{name}/classify",
        operation_id="classify",
        summary="Classify with a named model",
        response_model=schemas.Classifications,
        responses=schemas.IMAGE_ERRORS,
        openapi_extra=schemas.image_request(schemas.CLASSIFY_PARAMETERS, "name"),
    )
    async def classify(request: Request) -> Response:
        """Takes a raw image, multipart `file` parts, or base64 in JSON."""
        name = request.path_params["name"]
        exchange = Exchange(service, request.scope, request.receive, name, "classify")
        model = exchange.model
        with exchange.share:
            upload = await exchange.read_upload()
            top_k = model.choose(_Asked, exchange.query, upload.fields).top_k

            async def classify_one(image: bytes) -> dict[str, Any]:
                shape, (outputs, speed) = await infer_from_image(service, image, model)
                (scores,) = outputs.values()
                return {"shape": shape, "results": _best(scores[0], model, top_k), "speed": speed}

            with exchange.running(len(upload.images)):
                images = await for_each_image(upload.images, classify_one)
        return Response(orjson.dumps(model.reply(images)), media_type="application/json")


def _best(scores: np.ndarray, model: CatalogModel, count: int) -> list[dict[str, Any]]:
    assert isinstance(model.layout, TensorIO)
    chances, names = scores.astype(np.float64), model.spec.class_names
    if model.layout.gives_logits:
        chances = np.exp(chances - chances.max())
        chances /= chances.sum()
    return [
        {"class": index, "name": names[index], "confidence": round(float(chances[index]), 5)}
        for index in np.argsort(-scores, kind="stable")[:count].tolist()
    ]
