"""Generates load from one process. Each connection posts an image, waits, and posts the next.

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
class Address:
    host: str
    port: int
    tls: bool
    head: bytes  # the request line and headers, up to Content-Length


@dataclass
class LoadTotals:
    start: float = 0
    end: float = 0
    latencies: array = field(default_factory=lambda: array("d"))  # of the answered requests
    refused: int = 0  # because the server was busy
    lost: int = 0  # because their connection closed, or no reply came
    cpu_seconds: float = 0
    rejected: tuple[str, int, bytes] | None = None  # a file, and its reply's status and body


def generate_load(
    endpoint: Address, files: list[str], connections: int, start: float, seconds: float
) -> LoadTotals:
    """Posts the files for `seconds`. `start` is a monotonic time, shared by all processes."""
    requests = []
    for file in files:
        body = Path(file).read_bytes()
        requests.append(
            (file, b"%sContent-Length: %d\r\n\r\n%s" % (endpoint.head, len(body), body))
        )
    return uvloop.run(_Load(endpoint, itertools.cycle(requests)).run(connections, start, seconds))


class _Load:
    def __init__(self, endpoint: Address, requests: Iterator[tuple[str, bytes]]) -> None:
        self._endpoint, self.requests = endpoint, requests
        self._tls = ssl.create_default_context() if endpoint.tls else None
        self.totals, self.deadline = LoadTotals(), 0.0

    async def run(self, count: int, start: float, seconds: float) -> LoadTotals:
        connections = await asyncio.gather(*(self._connect() for _ in range(count)))
        await asyncio.sleep(start - time.monotonic())
        self.totals.start, cpu_before = time.monotonic(), time.process_time()
        self.deadline = self.totals.end = self.totals.start + seconds
        tasks = [asyncio.ensure_future(self._keep_busy(each)) for each in connections]
        ended, unanswered = await asyncio.wait(tasks, timeout=seconds + _LAST_REPLY_SECONDS)
        await asyncio.gather(*ended)
        self.totals.lost += len(unanswered)
        self.totals.cpu_seconds = time.process_time() - cpu_before
        return self.totals

    async def _keep_busy(self, connection: "_Connection") -> None:
        """Reconnects whenever the server closes the connection, for its age or on a restart."""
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
        totals = load.totals
        if status == 200:
            totals.latencies.append(now - self._sent)
            totals.end = max(now, totals.end)
        elif status in _BUSY:
            totals.refused += 1
        else:
            totals.rejected, load.deadline = (self._file, status, self._body), now
        self._sent = 0
        if now < load.deadline and self._parser.should_keep_alive():
            self.send()
        else:
            self._transport.close()

    def connection_lost(self, _error: Exception | None) -> None:
        self._load.totals.lost += bool(self._sent)
        if not self.closed.done():
            self.closed.set_result(None)
