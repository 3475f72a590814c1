"""The optional layers around the application. One that is off costs nothing."""

from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

from fusedet.server.metrics.metrics import Metrics
from fusedet.server.settings import ServerSettings

_EXPOSED = "Inference-Header-Content-Length", "Retry-After", "X-Request-ID", "X-Source-Sha256"


def with_middleware(application: ASGIApp, settings: ServerSettings, metrics: Metrics) -> ASGIApp:
    if settings.trace_endpoint:
        from fusedet.server.metrics.tracing import Tracer

        metrics.tracer = Tracer(settings.trace_endpoint)
        application = metrics.tracer.around(application)
    if origins := settings.cors_origins:
        methods = "GET", "POST"
        application = CORSMiddleware(application, origins, methods, ["*"], expose_headers=_EXPOSED)
    return application
