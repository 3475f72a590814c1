"""OpenTelemetry tracing. It is imported only with --trace-endpoint."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from opentelemetry import propagate, trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fusedet.core.version import __version__

_PATH = "/v1/traces"
_FLUSH_MILLISECONDS = 3000


class Tracer:
    def __init__(self, endpoint: str) -> None:
        own = Resource.create({"service.name": "fusedet", "service.version": __version__})
        self._provider = TracerProvider(resource=own.merge(OTELResourceDetector().detect()))
        address = endpoint.rstrip("/").removesuffix(_PATH) + _PATH
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(address)))
        self._tracer = self._provider.get_tracer("fusedet")

    @contextmanager
    def request(self, name: str, headers: Mapping[bytes, bytes]) -> Iterator[trace.Span]:
        """Continues the trace that the headers name."""
        carrier = {key.decode("latin-1"): value.decode("latin-1") for key, value in headers.items()}
        parent, kind = propagate.extract(carrier), trace.SpanKind.SERVER
        with self._tracer.start_as_current_span(name, parent, kind, record_exception=False) as span:
            yield span

    def add_stages(self, seconds: Mapping[str, float]) -> None:
        """Workers report only durations, so the stages are laid end to end, up to now."""
        if not trace.get_current_span().is_recording():
            return
        end = time.time_ns() - round(sum(seconds.values()) * 1e9)
        for name, duration in seconds.items():
            start, end = end, end + round(duration * 1e9)
            self._tracer.start_span(name, start_time=start).end(end)

    def around(self, application: ASGIApp) -> ASGIApp:
        """Traces each POST, and so no probe or scrape."""

        async def traced(scope: Scope, receive: Receive, send: Send) -> None:
            if scope["method"] != "POST":
                return await application(scope, receive, send)

            async def noting_status(message: Message) -> None:
                if status := message.get("status"):
                    span.set_attribute("http.response.status_code", status)
                    span.set_status(
                        trace.StatusCode.ERROR if status >= 500 else trace.StatusCode.UNSET
                    )
                await send(message)

            with self.request("POST", dict(scope["headers"])) as span:
                span.set_attributes(
                    {"http.request.method": "POST", "url.path": scope["path"][:256]}
                )
                await application(scope, receive, noting_status)

        return traced

    def flush(self) -> None:
        self._provider.force_flush(_FLUSH_MILLISECONDS)
