"""The routes under /v1/streams: each stream's state, its events, and a snapshot."""

import asyncio
import time
from collections.abc import Iterator

from pydantic import BaseModel, Field
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from fusedet.server.http.connection import Connection
from fusedet.server.http.context import RequestContext, query_fields
from fusedet.server.http.endpoint import Endpoint, JsonResponse, Operation, WireProtocol
from fusedet.server.http.streams import Listener, Streams
from fusedet.streams.status import StreamStatus
from fusedet.tasks.params import validate

_KEEP_ALIVE_SECONDS = 5
_COMMENT = b":\n\n"
_EVENTS = "text/event-stream"


class StreamList(BaseModel):
    streams: list[StreamStatus]


class SnapshotParams(BaseModel):
    width: int | None = Field(None, ge=16, le=16384, description="Scale it down to this width.")


class StreamRoutes(WireProtocol):
    def __init__(self, streams: Streams) -> None:
        self._streams = streams

    def endpoints(self) -> Iterator[Endpoint]:
        listing = Operation("list_streams", "List the streams and their states", StreamList, (401,))
        yield Endpoint("GET", "/v1/streams", self._list, operation=listing)
        summary = "A server-sent event with the results of each frame"
        events = Operation("stream_events", summary, None, (401, 404, 429), media_type=_EVENTS)
        yield Endpoint("GET", "/v1/streams/{name}/events", self._events, operation=events)
        snapshot = Operation(
            id="stream_snapshot",
            summary="The latest frame, with its results drawn on it",
            reply=None,
            errors=(400, 401, 404, 429, 503),
            params=SnapshotParams,
            media_type="image/jpeg",
        )
        yield Endpoint("GET", "/v1/streams/{name}/snapshot", self._snapshot, operation=snapshot)

    async def _list(self, _request: RequestContext) -> Response:
        reports = self._streams.reports.values()
        return JsonResponse(StreamList.model_validate({"streams": [*reports]}).model_dump())

    async def _events(self, request: RequestContext) -> Response:
        self._streams.require(name := request.path_params["name"])
        if self._streams.has_ended(name):
            return Response(status_code=204)  # which tells an EventSource not to connect again
        self._streams.require_room_to_listen()
        return _EventStream(self._streams, name, request.connection)

    async def _snapshot(self, request: RequestContext) -> Response:
        self._streams.require(name := request.path_params["name"])
        params = validate(SnapshotParams, {}, dict(query_fields(request.query)))
        with request.deadline():
            jpeg = await self._streams.snapshot(name, params.width)
        return Response(jpeg, 200, {"Cache-Control": "no-store"}, "image/jpeg")


class _EventStream(Response):
    def __init__(self, streams: Streams, name: str, connection: Connection) -> None:
        self._streams, self._name, self._connection = streams, name, connection
        self.status_code = 200
        self.raw_headers = [
            (b"content-type", _EVENTS.encode()),
            (b"cache-control", b"no-store"),
            (b"x-accel-buffering", b"no"),  # for nginx, which would hold the events back
        ]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        connection = self._connection
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        if scope["method"] == "GET" and not connection.transport.is_closing():
            with self._streams.listen(self._name) as listener:
                connection.on_lost = listener.close
                await self._send_events(listener, send)
            connection.on_lost = None
        await send({"type": "http.response.body"})

    async def _send_events(self, listener: Listener, send: Send) -> None:
        """A comment fills each silence, so that neither a proxy nor the client gives up."""
        loop, is_last = asyncio.get_running_loop(), False
        while not is_last:
            timer = loop.call_later(_KEEP_ALIVE_SECONDS, listener.wake)
            events, is_last = await listener.take(), listener.is_closed
            timer.cancel()
            body = b"".join(b"data: %s\n" % line for line in events) or _COMMENT
            await send({"type": "http.response.body", "body": body, "more_body": True})
            # A client that reads nothing is closed after --idle-timeout, counted from here.
            self._connection.idle_since = time.monotonic()
