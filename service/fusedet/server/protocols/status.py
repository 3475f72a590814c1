"""What is served, and how it is doing."""

import asyncio
from collections.abc import Iterator
from typing import Literal

from pydantic import BaseModel, Field
from starlette.responses import Response

from fusedet.server.http.context import RequestContext
from fusedet.server.http.endpoint import Endpoint, JsonResponse, Operation, WireProtocol
from fusedet.server.http.health import Health
from fusedet.server.http.inference import Inference
from fusedet.server.metrics.metrics import Metrics
from fusedet.spec.options import Fallback, JpegDecoderName, Precision, Recipe, TaskName
from fusedet.spec.params import NmsParams


class Parameters(NmsParams):
    """What a request gets for the parameters that it leaves out."""


class ModelEntry(BaseModel):
    name: str
    task: TaskName
    sourceSha256: str
    recipe: Recipe
    precision: Precision
    imageSize: tuple[int, int] | None = Field(description="Height and width; null for tensors.")
    maxBatch: int
    classes: tuple[str, ...]
    unusedClasses: list[int] = Field(description="Ids in `classes` that are gaps, and never found.")
    defaults: Parameters
    fallbacks: list[Fallback] = Field(description="Faster engines that were given up, and why.")


class LoadFailure(BaseModel):
    name: str
    error: str


class Models(BaseModel):
    models: list[ModelEntry]
    defaultModel: str | None = Field(description="The one that answers /v1/detect.")
    failures: list[LoadFailure] = Field(description="Models whose latest files cannot be loaded.")
    backend: Literal["tensorrt", "cpu"]
    device: str
    runtimeVersion: str
    jpegDecoder: JpegDecoderName


class Status(BaseModel):
    status: Literal["ok"] = "ok"


class Monitoring(WireProtocol):
    def __init__(self, inference: Inference, metrics: Metrics, health: Health) -> None:
        self._inference, self._metrics, self._health = inference, metrics, health

    def endpoints(self) -> Iterator[Endpoint]:
        listing = Operation("list_models", "List the served models", Models, (401, 503))
        yield Endpoint("GET", "/v1/models", self._list_models, operation=listing)
        live = Operation("liveness", "200 from start-up on, even during a build", Status)
        ready = Operation("readiness", "200 while every process is up and warm", Status, (503,))
        metrics = Operation("metrics", "Prometheus metrics, summed over all processes", None)
        for path, handler, operation in (
            ("/healthz", self._liveness, live),
            ("/readyz", self._readiness, ready),
            ("/metrics", self._render_metrics, metrics),
        ):
            yield Endpoint("GET", path, handler, needs_key_header=False, operation=operation)

    async def _list_models(self, _request: RequestContext) -> Response:
        info = self._inference.models.info
        entries = [
            ModelEntry(
                name=model.name,
                task=model.key.task,
                sourceSha256=model.spec.source_sha256,
                recipe=model.spec.recipe,
                precision=model.precision,
                imageSize=model.spec.layout.image_size,
                maxBatch=model.max_batch,
                classes=model.spec.class_names,
                unusedClasses=model.spec.unused_ids,
                defaults=Parameters(**model.spec.defaults.model_dump()),
                fallbacks=model.fallbacks,
            )
            for model in info.models
        ]
        listing = Models(
            models=entries,
            defaultModel=info.default_model,
            failures=[LoadFailure(name=k, error=v) for k, v in self._metrics.failures.items()],
            backend=info.backend,
            device=info.device,
            runtimeVersion=info.runtime_version,
            jpegDecoder=info.jpeg_decoder,
        )
        return JsonResponse(listing.model_dump())

    async def _liveness(self, _request: RequestContext) -> Response:
        return JsonResponse(Status().model_dump())

    async def _readiness(self, request: RequestContext) -> Response:
        if self._health.ready:
            return await self._liveness(request)
        return self.error_response(self._health.why_not_ready())

    async def _render_metrics(self, _request: RequestContext) -> Response:
        self._metrics.ready = self._health.ready
        text = await asyncio.to_thread(self._metrics.render)
        return Response(text, media_type="text/plain; version=0.0.4")
