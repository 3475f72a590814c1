"""The Open Inference Protocol (KServe v2) over REST. It has its own OpenAPI document."""

import asyncio
from collections.abc import Callable, Iterator
from functools import partial

from starlette.responses import Response

from fusedet.core.errors import Refusal
from fusedet.server.http.context import RequestContext
from fusedet.server.http.endpoint import Endpoint, JsonResponse, WireProtocol, error_response
from fusedet.server.http.health import Health
from fusedet.server.protocols import oip_wire
from fusedet.server.protocols.oip_descriptions import Descriptions
from fusedet.server.protocols.oip_inference import OipInference
from fusedet.server.protocols.oip_wire import HEADER_LENGTH, InferRequest
from fusedet.server.settings import ServerSettings
from fusedet.server.status_codes import STATUSES


class OpenInference(WireProtocol):
    error_prefix = "/v2"

    def __init__(
        self,
        inference: OipInference,
        descriptions: Descriptions,
        settings: ServerSettings,
        health: Health,
    ) -> None:
        self._inference, self._descriptions = inference, descriptions
        self._settings, self._health = settings, health

    def endpoints(self) -> Iterator[Endpoint]:
        about = self._descriptions
        yield Endpoint("GET", "/v2", partial(_describe, lambda *_: about.server()))
        yield Endpoint("GET", "/v2/health/live", self._live, needs_key_header=False)
        yield Endpoint("GET", "/v2/health/ready", self._ready, needs_key_header=False)
        yield Endpoint("GET", "/v2/models/stats", self._all_statistics)
        for model in "/v2/models/{name}", "/v2/models/{name}/versions/{version}":
            yield Endpoint("GET", model, partial(_describe, about.metadata))
            yield Endpoint("GET", f"{model}/config", partial(_describe, about.config))
            yield Endpoint("GET", f"{model}/stats", partial(_describe, about.statistics))
            yield Endpoint("GET", f"{model}/ready", self._ready)
            yield Endpoint("POST", f"{model}/infer", self._infer)

    @staticmethod
    def error_response(refusal: Refusal) -> Response:
        return error_response({"error": str(refusal)}, STATUSES[refusal.code])

    async def _live(self, _request: RequestContext) -> Response:
        return JsonResponse({"live": True})

    async def _ready(self, request: RequestContext) -> Response:
        if not self._health.ready:
            return self.error_response(self._health.why_not_ready())
        named = (
            {"name": self._descriptions.find(*_named(request)).name} if request.path_params else {}
        )
        return JsonResponse({**named, "ready": True})

    async def _all_statistics(self, _request: RequestContext) -> Response:
        try:  # A model that is named "stats" keeps its route.
            return JsonResponse(self._descriptions.metadata("stats", ""))
        except Refusal:
            return JsonResponse(self._descriptions.statistics("", ""))

    async def _infer(self, request: RequestContext) -> Response:
        name, version = _named(request)
        parsed, outputs = await self._inference.infer(
            request, name, version, partial(self._read, request)
        )
        body, length = await asyncio.to_thread(oip_wire.format_reply, name, parsed, outputs)
        if length is None:
            return Response(body, media_type="application/json")
        return Response(body, 200, {HEADER_LENGTH: str(length)}, "application/octet-stream")

    async def _read(self, request: RequestContext) -> InferRequest:
        body = await request.read_body()
        if (encoding := request.headers.get(b"content-encoding", b"identity")) != b"identity":
            limit = self._settings.max_body_bytes
            request.hold(
                len(body := await asyncio.to_thread(oip_wire.inflate, body, encoding, limit))
            )
        length = request.headers.get(HEADER_LENGTH.lower().encode())
        return await asyncio.to_thread(oip_wire.parse_request, body, length)


def _named(request: RequestContext) -> tuple[str, str]:
    return request.path_params.get("name", ""), request.path_params.get("version", "")


async def _describe(describe: Callable[[str, str], object], request: RequestContext) -> Response:
    return JsonResponse(describe(*_named(request)))
