"""One process's share of the load: connections that each post an image, wait, and post the next.

It writes prepared bytes to sockets, since an HTTP client library would be slower than the server.
"""

import asyncio
import itertools
import ssl
import time
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import httptools
import uvloop

from fusedet.core.errors import FusedetError

_BUSY = 429, 503
_CONNECT_SECONDS, _LAST_REPLY_SECONDS = 10, 120


@dataclass(frozen=True)
class Endpoint:
    host: str
    port: int
    tls: bool
    head: bytes  # the request line and headers, up to Content-Length


@dataclass
class Tally:
    start: float = 0
    end: float = 0
    latencies: array = field(default_factory=lambda: array("d"))  # of the answered requests
    refused: int = 0  # because the server was busy
    lost: int = 0  # with their connection
    cpu_seconds: float = 0
    rejected: tuple[str, int, bytes] | None = None  # a file, and its reply's status and body


def generate_load(
    endpoint: Endpoint, files: list[str], connections: int, start: float, seconds: float
) -> Tally:
    """`start` is on the monotonic clock, so that several processes begin together."""
    requests = []
    for file in files:
        body = Path(file).read_bytes()
        requests.append(
            (file, b"%sContent-Length: %d\r\n\r\n%s" % (endpoint.head, len(body), body))
        )
    return uvloop.run(_Load(endpoint, itertools.cycle(requests)).run(connections, start, seconds))


class _Load:
    def __init__(self, endpoint: Endpoint, requests: Iterator[tuple[str, bytes]]) -> None:
        self._endpoint, self.requests = endpoint, requests
        self._tls = ssl.create_default_context() if endpoint.tls else None
        self.tally, self.deadline = Tally(), 0.0

    async def run(self, count: int, start: float, seconds: float) -> Tally:
        connections = await asyncio.gather(*(self._connect() for _ in range(count)))
        await asyncio.sleep(start - time.monotonic())
        self.tally.start, cpu_before = time.monotonic(), time.process_time()
        self.deadline = self.tally.end = self.tally.start + seconds
        tasks = [asyncio.ensure_future(self._keep_busy(each)) for each in connections]
        ended, unanswered = await asyncio.wait(tasks, timeout=seconds + _LAST_REPLY_SECONDS)
        await asyncio.gather(*ended)
        self.tally.lost += len(unanswered)
        self.tally.cpu_seconds = time.process_time() - cpu_before
        return self.tally

    async def _keep_busy(self, connection: "_Connection") -> None:
        """The server closes a connection when it is old, or when its process restarts."""
        while True:
            connection.send()
            await connection.closed
            if time.monotonic() >= self.deadline:
                return
            connection = await self._connect()

    async def _connect(self) -> "_Connection":
        host, port, loop = self._endpoint.host, self._endpoint.port, asyncio.get_running_loop()
        opening = loop.create_connection(lambda: _Connection(self), host, port, ssl=self._tls)
        try:
            return (await asyncio.wait_for(opening, _CONNECT_SECONDS))[1]
        except (OSError, asyncio.TimeoutError) as error:
            raise FusedetError(
                f"Cannot connect to {host}:{port} ({str(error) or 'timed out'}). Check that the "
                "server is running, or lower --concurrency."
            ) from error


class _Connection(asyncio.Protocol):
    def __init__(self, load: _Load) -> None:
        self._load, self._parser = load, httptools.HttpResponseParser(self)
        self._file, self._sent, self._body = "", 0.0, b""
        self.closed = asyncio.get_running_loop().create_future()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._transport = transport

    def send(self) -> None:
        if not self._transport.is_closing():
            self._file, request = next(self._load.requests)
            self._sent = time.monotonic()
            self._transport.write(request)

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_body(self, body: bytes) -> None:
        self._body = body

    def on_message_complete(self) -> None:
        now, load, status = time.monotonic(), self._load, self._parser.get_status_code()
        tally = load.tally
        if status == 200:
            tally.latencies.append(now - self._sent)
            tally.end = max(now, tally.end)
        elif status in _BUSY:
            tally.refused += 1
        else:
            tally.rejected, load.deadline = (self._file, status, self._body), now
        self._sent = 0
        if now < load.deadline and self._parser.should_keep_alive():
            self.send()
        else:
            self._transport.close()

    def connection_lost(self, _error: Exception | None) -> None:
        self._load.tally.lost += bool(self._sent)
        if not self.closed.done():
            self.closed.set_result(None)
