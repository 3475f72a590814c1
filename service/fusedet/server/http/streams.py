"""How endpoints reach the streams, which run in other processes."""

import asyncio
import socket
from collections import deque
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from fusedet.core.errors import Refusal, quoted
from fusedet.ipc.control import HEARTBEAT_SECONDS, ControlSocket

_MAX_LISTENERS, _MAX_SNAPSHOTS = 1024, 64  # at once, in each HTTP process
_MAX_UNSENT_EVENTS, _MAX_EVENT_BYTES = 128, 1 << 28
_END_OF_JPEG = b"\xff\xd9"


class Listener:
    """One client's events. If it is slow, it loses the oldest."""

    def __init__(self) -> None:
        self._unsent: deque[bytes] = deque(maxlen=_MAX_UNSENT_EVENTS)
        self._has_news, self.is_closed = asyncio.Event(), False

    def add(self, event: bytes) -> None:
        self._unsent.append(event)
        self._has_news.set()

    def wake(self) -> None:
        self._has_news.set()

    def close(self) -> None:
        self.is_closed = True
        self.wake()

    async def take(self) -> list[bytes]:
        """Waits for events, `wake` or `close`. Each event is a line of JSON."""
        await self._has_news.wait()
        self._has_news.clear()
        events = list(self._unsent)
        self._unsent.clear()
        return events


class Streams:
    """A stream sends each event to this process once, however many clients listen here."""

    def __init__(self, control: ControlSocket) -> None:
        self._control, self._snapshots, self._is_closed = control, 0, False
        self.reports: dict[str, dict[str, Any]] = {}  # as the supervisor passes them on
        self._relays: dict[str, tuple[asyncio.Task[None], set[Listener]]] = {}

    def require(self, name: str) -> None:
        """Raises a Refusal unless this server runs the stream."""
        if (report := self.reports.get(name)) is None:
            raise Refusal(
                "unknown_stream", f"There is no stream {quoted(name)}. GET /v1/streams lists them."
            )
        if report["state"] == "elsewhere":
            place = f"{quoted(name)} is on shard {report['shard']}"
            raise Refusal("wrong_shard", f"{place}. Ask the server that has that shard.")

    def has_ended(self, name: str) -> bool:
        """Also if a reload has removed it, or moved it to another server."""
        return name not in self.reports or self.reports[name]["state"] in ("ended", "elsewhere")

    def require_room_to_listen(self) -> None:
        if sum(len(listeners) for _, listeners in self._relays.values()) >= _MAX_LISTENERS:
            raise Refusal("overloaded", "Too many clients are listening. Try again later.")

    @contextmanager
    def listen(self, name: str) -> Iterator[Listener]:
        if name not in self._relays:
            listeners: set[Listener] = set()
            self._relays[name] = asyncio.create_task(self._relay(name, listeners)), listeners
        relay, listeners = self._relays[name]
        listeners.add(listener := Listener())
        if self._is_closed or relay.done():
            listener.close()
        try:
            yield listener
        finally:
            listeners.remove(listener)
            if not listeners:
                relay.cancel()
                del self._relays[name]

    async def snapshot(self, name: str, width: int | None) -> bytes:
        if self._snapshots >= _MAX_SNAPSHOTS:
            raise Refusal("overloaded", "Too many snapshots are being drawn. Try again shortly.")
        self._snapshots += 1
        try:
            reader, writer = await self._ask("snapshot", name=name, width=width)
            with closing(writer):
                jpeg = await reader.read()
        finally:
            self._snapshots -= 1
        if not jpeg.endswith(_END_OF_JPEG):
            raise Refusal(
                "no_frame", f"{quoted(name)} has no frame now. GET /v1/streams gives its state."
            )
        return jpeg

    def close(self) -> None:
        """Ends every listener, now and from now on."""
        self._is_closed = True
        for _, listeners in self._relays.values():
            for listener in listeners:
                listener.close()

    async def _relay(self, name: str, listeners: set[Listener]) -> None:
        """Asks again whenever the stream's process hangs up, since it is then being replaced."""
        while not self.has_ended(name):
            with suppress(OSError):
                reader, writer = await self._ask("listen", name=name)
                with closing(writer):
                    while (line := await reader.readline()).endswith(b"\n"):
                        for listener in listeners:
                            listener.add(line)
            await asyncio.sleep(HEARTBEAT_SECONDS)
        for listener in listeners:
            listener.close()

    async def _ask(
        self, kind: str, **fields: object
    ) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """The supervisor hands the other end of the socket to the stream's process."""
        ours, theirs = socket.socketpair()
        self._control.send(kind, [theirs.detach()], **fields)
        return await asyncio.open_unix_connection(sock=ours, limit=_MAX_EVENT_BYTES)
