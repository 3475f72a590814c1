"""The Open Inference Protocol over gRPC. It is imported only with --grpc-port."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from typing import Any

import grpc
from google.protobuf.json_format import ParseDict
from google.protobuf.message import DecodeError
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_health.v1.health import aio as aio_health
from tritonclient.grpc import service_pb2 as messages

from fusedet.core.errors import Refusal
from fusedet.server.access_log import new_request_id
from fusedet.server.http.api_keys import ApiKeys, unauthorized
from fusedet.server.http.context import SLOW_UPLOAD, Call
from fusedet.server.http.deadline import Deadline
from fusedet.server.http.health import Health
from fusedet.server.http.inference import Inference
from fusedet.server.metrics.metrics import Metrics
from fusedet.server.protocols import grpc_wire
from fusedet.server.protocols.oip_descriptions import Descriptions
from fusedet.server.protocols.oip_inference import OipInference
from fusedet.server.protocols.oip_wire import InferRequest
from fusedet.server.protocols.repository import Repository
from fusedet.server.settings import ServerSettings
from fusedet.server.status_codes import STATUSES

_log = logging.getLogger(__name__)
_SERVICE = "inference.GRPCInferenceService"
_OPEN, _FOR_ADMINS = ("ServerLive", "ServerReady"), ("RepositoryModelLoad", "RepositoryModelUnload")
_MAX_BYTES_TO_CONVERT_INLINE = 256 << 10
_Code = grpc.StatusCode
_CODES = {
    401: _Code.UNAUTHENTICATED,
    403: _Code.PERMISSION_DENIED,
    404: _Code.NOT_FOUND,
    408: _Code.DEADLINE_EXCEEDED,
    413: _Code.RESOURCE_EXHAUSTED,
    429: _Code.RESOURCE_EXHAUSTED,
    500: _Code.INTERNAL,
    503: _Code.UNAVAILABLE,
}


class _Call(Call):
    message: Any
    size: int
    upload_seconds: float


_Handler = Callable[[_Call], Awaitable[Any]]


class GrpcService:
    """Every HTTP process listens on the port, and the kernel spreads connections among them."""

    def __init__(
        self,
        inference: Inference,
        repository: Repository,
        settings: ServerSettings,
        metrics: Metrics,
        health: Health,
        keys: ApiKeys,
    ) -> None:
        self._settings, self._metrics, self._health, self._keys = settings, metrics, health, keys
        self._inference, self._repository = OipInference(inference, settings), repository
        self._about = Descriptions(inference, settings, metrics)
        self.calls, self._changed = 0, asyncio.Event()
        self._was_ready: bool | None = None
        self._running: asyncio.Task[None] | None = None
        options = {
            "grpc.max_receive_message_length": min(settings.max_body_bytes, 2**31 - 1),
            "grpc.max_connection_idle_ms": _milliseconds(settings.idle_timeout),
            "grpc.max_connection_age_ms": _milliseconds(
                settings.max_connection_age or float("inf")
            ),
        }
        self._server = grpc.aio.server(options=list(options.items()))
        handlers = {name: self._method(name, each) for name, each in self._handlers().items()}
        self._server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(_SERVICE, handlers)]
        )
        self._checks = aio_health.HealthServicer()
        health_pb2_grpc.add_HealthServicer_to_server(self._checks, self._server)
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        self._server.add_insecure_port(f"{host}:{settings.grpc_port}")

    def follow_health(self) -> None:
        """Call it once the keys are known, and then whenever the health may have changed."""
        self._changed.set()
        self._running = self._running or asyncio.create_task(self._run())

    async def _run(self) -> None:
        await self._report_health()
        await self._server.start()
        while not self._health.draining:
            await self._changed.wait()
            await self._report_health()
        # The process does not wait for this, since a client that watches the health would hold it.
        await self._server.stop(self._settings.upload_timeout + self._settings.request_timeout)

    async def _report_health(self) -> None:
        self._changed.clear()
        states = health_pb2.HealthCheckResponse
        if (is_ready := self._health.ready) != self._was_ready:
            self._was_ready = is_ready
            for service in ("", _SERVICE):
                await self._checks.set(service, states.SERVING if is_ready else states.NOT_SERVING)

    def _handlers(self) -> dict[str, _Handler]:
        about = self._about

        def answering(make: Callable[[Any], object]) -> _Handler:
            async def handler(call: _Call) -> object:
                return make(call.message)

            return handler

        return {
            "ServerLive": answering(lambda _: {"live": True}),
            "ServerReady": answering(lambda _: {"ready": self._health.ready}),
            "ServerMetadata": answering(lambda _: about.server()),
            "ModelReady": answering(lambda m: {"ready": self._is_ready(m.name, m.version)}),
            "ModelMetadata": answering(lambda m: about.metadata(m.name, m.version)),
            "ModelConfig": answering(lambda m: {"config": about.config(m.name, m.version)}),
            "ModelStatistics": answering(lambda m: about.statistics(m.name, m.version)),
            "ModelInfer": self._infer,
            "RepositoryIndex": self._index,
            "RepositoryModelLoad": lambda call: self._change(call.message, unload=False),
            "RepositoryModelUnload": lambda call: self._change(call.message, unload=True),
        }

    def _method(self, name: str, handler: _Handler) -> Any:
        request_type, reply_type = (
            getattr(messages, name + end) for end in ("Request", "Response")
        )

        async def answer(call: _Call, headers: dict[bytes, bytes], context: Any) -> Any:
            self._check_access(name, headers)
            await self._read(call, request_type, context)
            reply = await handler(call)
            return ParseDict(reply, reply_type()) if isinstance(reply, dict) else reply

        async def method(_messages: object, context: Any) -> Any:
            pairs = context.invocation_metadata() or ()
            headers = {k.encode(): v.encode() for k, v in pairs if isinstance(v, str)}
            tracer = self._metrics.tracer if name == "ModelInfer" else None
            with tracer.request(f"{_SERVICE}/{name}", headers) if tracer else nullcontext():
                reply = await self._observed(name, lambda call: answer(call, headers, context))
                if isinstance(reply, Refusal):
                    code = _CODES.get(STATUSES[reply.code], _Code.INVALID_ARGUMENT)
                    await context.abort(code, str(reply), (("fusedet-error-code", reply.code),))
            return reply

        # On the wire this is the same as a unary call, but its key is checked before it is read.
        return grpc.stream_unary_rpc_method_handler(method, None, reply_type.SerializeToString)

    async def _observed(self, name: str, handler: _Handler) -> Any:
        """Returns the reply or a Refusal, with the same metrics and logs as for HTTP."""
        start, call, request_id = (
            time.monotonic(),
            _Call(self._settings, self._metrics),
            new_request_id(),
        )
        self.calls += 1
        try:
            reply = await handler(call)
        except Refusal as error:
            reply = Refusal(error.code, str(error))  # whose traceback does not hold the upload
        except Exception:
            _log.exception("A request failed", extra={"request_id": request_id.decode()})
            reply = Refusal("internal_error", "fusedet failed. Its log has the cause.")
        finally:
            self.calls -= 1
            call.release()
        refusal = reply if isinstance(reply, Refusal) else None
        status, seconds = STATUSES[refusal.code] if refusal else 200, time.monotonic() - start
        if refusal:
            self._metrics.refusals[refusal.code].add()
        call.record(request_id, "gRPC", name, status, seconds, refusal)
        return reply

    def _check_access(self, name: str, headers: dict[bytes, bytes]) -> None:
        if name in _FOR_ADMINS:
            self._repository.require_admin(headers)
        elif name not in _OPEN and not self._keys.admit(headers):
            raise unauthorized()

    async def _read(self, call: _Call, request_type: Any, context: Any) -> None:
        start = time.monotonic()
        with Deadline(None, self._settings.upload_timeout, *SLOW_UPLOAD):
            data = await context.read()
        try:
            call.message, call.size = request_type.FromString(data), len(data)
        except (DecodeError, TypeError):
            raise Refusal("malformed_body", f"Send one {request_type.__name__}.") from None
        call.upload_seconds = time.monotonic() - start

    def _is_ready(self, name: str, version: str) -> bool:
        try:
            return self._health.ready and bool(self._about.find(name, version))
        except Refusal:
            return False

    async def _infer(self, call: _Call) -> Any:
        message, name = call.message, call.message.model_name

        async def read() -> InferRequest:
            call.hold(call.size)
            self._metrics.observe_upload(name, call.upload_seconds)
            if call.size <= _MAX_BYTES_TO_CONVERT_INLINE:
                return grpc_wire.parse_request(message)
            return await asyncio.to_thread(grpc_wire.parse_request, message)

        request, outputs = await self._inference.infer(call, name, message.model_version, read)
        return grpc_wire.format_reply(name, call.source_sha256, request, outputs)

    async def _index(self, call: _Call) -> object:
        return {"models": await self._repository.index(call.message.ready)}

    async def _change(self, message: Any, unload: bool) -> object:
        await self._repository.change(message.model_name, unload, set(message.parameters))
        return {}


def _milliseconds(seconds: float) -> int:
    """gRPC takes its largest value to mean no limit."""
    return max(int(min(seconds * 1000, 2**31 - 1)), 1)
