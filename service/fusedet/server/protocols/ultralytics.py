"""POST /predict, as clients of Ultralytics' hosted API call it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import Field
from starlette.responses import Response

from fusedet.server.http.context import RequestContext, query_fields
from fusedet.server.http.endpoint import Endpoint, WireProtocol
from fusedet.server.http.inference import Inference
from fusedet.server.protocols.native import results_response
from fusedet.tasks.detect import DetectParams, DetectTask
from fusedet.tasks.detections import Detections


class _PredictParams(DetectParams):
    normalize: bool = False
    decimals: int = Field(default=5, ge=0, le=10)
    # Clients send these, but the served model settles both.
    imgsz: Any = None
    model: Any = None


class Ultralytics(WireProtocol):
    def __init__(self, inference: Inference) -> None:
        self._inference = inference

    def endpoints(self) -> Iterator[Endpoint]:
        yield Endpoint("POST", "/predict", self._predict)

    async def _predict(self, request: RequestContext) -> Response:
        model = self._inference.admit(request, None, DetectTask)
        upload = await request.read_upload()
        params = model.resolve(query_fields(request.query), upload.fields, kind=_PredictParams)
        with request.running(len(upload.images)):
            exact = params._replace(rounded=False)
            predictions = await self._inference.predict(model, upload.images, exact)
        for each in predictions:
            each.result = _scaled_and_rounded(each.result, params.values)
        return results_response(model, predictions)


def _scaled_and_rounded(found: Detections, params: _PredictParams) -> Detections:
    height, width = found.shape if params.normalize else (1, 1)
    boxes = (found.boxes / (width, height, width, height)).round(params.decimals)

    def scaled(points: np.ndarray) -> np.ndarray:
        return (points / (width, height, 1)[: points.shape[-1]]).round(params.decimals)

    return replace(
        found,
        boxes=boxes,
        confidences=found.confidences.round(params.decimals),
        segments=found.segments and list(map(scaled, found.segments)),
        keypoints=None if found.keypoints is None else scaled(found.keypoints),
        corners=None if found.corners is None else scaled(found.corners),
    )
