"""The ASGI application: what happens around every request, whichever endpoint answers it."""

import logging
import re
import time

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from fusedet.core.errors import Refusal, quoted
from fusedet.server.access_log import new_request_id
from fusedet.server.http.api_keys import ApiKeys, unauthorized
from fusedet.server.http.context import RequestContext
from fusedet.server.http.endpoint import Endpoint
from fusedet.server.http.health import Health
from fusedet.server.http.router import Router, WrongMethod
from fusedet.server.metrics.metrics import Metrics
from fusedet.server.settings import ServerSettings

_log = logging.getLogger(__name__)
_SAFE_ID = re.compile(rb"[\w.:/+=-]{1,128}")


class Application:
    def __init__(
        self,
        router: Router,
        settings: ServerSettings,
        metrics: Metrics,
        health: Health,
        keys: ApiKeys,
    ) -> None:
        self._router, self._settings, self._metrics = router, settings, metrics
        self._health, self._keys = health, keys

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start, metrics = time.monotonic(), self._metrics
        request = RequestContext(scope, receive, self._settings, metrics)
        request_id = request.headers.get(b"x-request-id", b"")
        if not (request_id and _SAFE_ID.fullmatch(request_id)):
            request_id = new_request_id()
        response, refusal = await self._answer(request, request_id)
        if refusal:
            metrics.refusals[refusal.code].add()
        status, connection = response.status_code, request.connection
        connection.must_back_off = status == 429
        response.raw_headers.append((b"x-request-id", request_id))
        if request.source_sha256 and not refusal:
            response.raw_headers.append((b"x-source-sha256", request.source_sha256.encode()))
        if self._health.draining or start > connection.expires:
            response.raw_headers.append((b"connection", b"close"))
        await response(scope, receive, send)
        seconds = time.monotonic() - start
        request.record(request_id, request.method, request.path, status, seconds, refusal)

    async def _answer(
        self, request: RequestContext, request_id: bytes
    ) -> tuple[Response, Refusal | None]:
        """Every error becomes a response here."""
        try:
            return await self._route(request).handler(request), None
        except Refusal as error:
            refusal = error
        except Exception:
            _log.exception("A request failed", extra={"request_id": request_id.decode()})
            refusal = Refusal(
                "internal_error", "fusedet failed. Its log has the cause, under this X-Request-ID."
            )
        finally:
            request.release()
        # These would keep the upload in memory until a garbage collection.
        refusal.__traceback__ = refusal.__context__ = refusal.__cause__ = None
        return self._router.error_response(refusal, request.path), refusal

    def _route(self, request: RequestContext) -> Endpoint:
        endpoint = self._router.find(request)
        # uvicorn leaves out the body of a reply to HEAD.
        method = "GET" if request.method == "HEAD" else request.method
        is_open = endpoint and endpoint.method == method and not endpoint.needs_key_header
        if not (is_open or self._keys.admit(request.headers)):
            raise unauthorized()
        if endpoint is None:
            raise Refusal(
                "unknown_route",
                f"There is no route {quoted(request.path)}. See /docs, or POST to /v1/detect.",
            )
        if endpoint.method != method:
            raise WrongMethod(request.path, endpoint.method)
        return endpoint
