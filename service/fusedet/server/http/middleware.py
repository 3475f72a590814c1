"""What happens around every request: its id, its API key, its errors, its log line."""

import logging
import re
import time

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fusedet.core.errors import Refusal
from fusedet.server.access_log import log_request, new_request_id
from fusedet.server.http.api_keys import unauthorized
from fusedet.server.http.errors import refusal_response
from fusedet.server.http.inference import Service
from fusedet.server.protocols.deepstack import DEEPSTACK_PATH
from fusedet.server.protocols.web_ui import PAGE_FILES

_log = logging.getLogger(__name__)
_OPEN_PATHS = ("/healthz", "/readyz", "/metrics", "/v2/health/live", "/v2/health/ready")
_SAFE_ID = re.compile(rb"[\w.:/+=-]{1,128}")
# Logging these one by one would deepen an overload. The metrics count them.
_UNLOGGED = ("overloaded", "not_ready", "client_gone")


def _needs_no_header(scope: Scope) -> bool:
    """A page has to load before it can ask for a key, and DeepStack's key is in the body."""
    path = scope["path"]
    if scope["method"] == "POST":
        return bool(DEEPSTACK_PATH.fullmatch(path))
    return path in _OPEN_PATHS or path in PAGE_FILES


class Envelope:
    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app, self._service = app, service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        service, state, start = self._service, scope["state"], time.monotonic()
        state["headers"] = headers = dict(scope["headers"])
        request_id = headers.get(b"x-request-id", b"")
        if not (request_id and _SAFE_ID.fullmatch(request_id)):
            request_id = new_request_id()
        status, refusal = 0, None

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                state["connection"].must_rest = status == 429
                message["headers"] = [*message["headers"], (b"x-request-id", request_id)]
                if service.draining or start > state["connection"].expires:
                    message["headers"].append((b"connection", b"close"))
            await send(message)

        try:
            if not (service.keys.admit(headers) or _needs_no_header(scope)):
                raise unauthorized()
            await self._app(scope, receive, send_with_headers)
            refusal = state.get("refusal")  # one that FastAPI has answered
        except Refusal as error:
            # Without its traceback, which would keep the upload alive until a collection.
            refusal = Refusal(error.code, str(error))
            error.__traceback__ = None
        except Exception:
            _log.exception("A request failed", extra={"request_id": request_id.decode()})
            refusal = Refusal(
                "internal_error", "fusedet failed. Its log has the cause, under this X-Request-ID."
            )
        if refusal:
            service.metrics.refusals[refusal.code].add()
            if not status:
                await refusal_response(refusal, scope["path"])(scope, receive, send_with_headers)
        seconds = time.monotonic() - start
        if (model := state.get("model")) is not None:
            service.metrics.requests[model, status].add()
            if not refusal:
                service.metrics.latency[model].observe(seconds)
        if service.settings.access_log or (refusal and refusal.code not in _UNLOGGED):
            log_request(request_id, scope["method"], scope["path"], status, seconds, refusal)
