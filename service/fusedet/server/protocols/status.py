"""What is served, and how it is doing."""

import asyncio

from fastapi import FastAPI, Response
from fastapi.responses import PlainTextResponse

from fusedet.core.errors import Refusal
from fusedet.server.http.errors import refusal_response
from fusedet.server.http.inference import Service
from fusedet.server.protocols import openapi as schemas


def not_ready(service: Service, path: str = "") -> Response:
    """Returned, not raised: a probe is no refused request."""
    state = "stopping" if service.draining else "starting, or restarting a process"
    return refusal_response(Refusal("not_ready", f"fusedet is {state}."), path)


def add_status_routes(app: FastAPI, service: Service) -> None:
    @app.get("/v1/models", operation_id="list_models", responses=schemas.error_responses(401, 503))
    async def list_models() -> schemas.Models:
        info = service.catalog().info
        entries = [
            schemas.ModelEntry(
                name=model.name,
                task=model.spec.task,
                sourceSha256=model.spec.source_sha256,
                recipe=model.spec.recipe,
                precision=model.precision,
                imageSize=model.spec.layout.image_size,
                maxBatch=model.max_batch,
                classes=model.spec.class_names,
                unusedClasses=model.spec.unused_ids,
                defaults=model.spec.defaults,
                fallbacks=model.fallbacks,
            )
            for model in info.models
        ]
        return schemas.Models(
            models=entries,
            backend=info.backend,
            device=info.device,
            runtimeVersion=info.runtime_version,
            jpegDecoder="nvjpeg" if info.max_jpeg_pixels else "cpu",
        )

    @app.get("/healthz", operation_id="liveness")
    async def liveness() -> schemas.Status:
        """200 from start-up on, even while an engine is being built."""
        return schemas.Status()

    @app.get(
        "/readyz",
        operation_id="readiness",
        response_model=schemas.Status,
        responses=schemas.error_responses(503),
    )
    async def readiness() -> Response | schemas.Status:
        """200 while every process is up and warm, and the service is not stopping."""
        if service.ready:
            return schemas.Status()
        return not_ready(service)

    @app.get("/metrics", operation_id="metrics", response_class=PlainTextResponse)
    async def metrics() -> Response:
        """For Prometheus, summed over all processes."""
        service.metrics.ready = service.ready
        text = await asyncio.to_thread(service.metrics.render)
        return Response(text, media_type="text/plain; version=0.0.4")
