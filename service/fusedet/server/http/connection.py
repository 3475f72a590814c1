"""uvicorn's HTTP/1.1 connection, with added limits and a callback for a client that leaves."""

import random
import time
from collections.abc import Callable
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_MAX_HEAD_BYTES = 64 << 10
_H2C_OFFER = b"\r\nUpgrade: h2c\r\n"
_MIN_PAUSE, _MAX_PAUSE = 0.25, 1.0  # The longest is what Retry-After asks for.
_BETWEEN_WAKINGS = 0.002


class ReadBackoff:
    """How long a connection is not read after a 429.

    Clients that ignore Retry-After would otherwise fill the event loop, and accepted work would
    wait behind them. They wake one by one, so the more there are, the longer each waits.
    """

    def __init__(self) -> None:
        self._last_waking = 0.0

    def begin(self, now: float) -> float:
        in_turn = self._last_waking + _BETWEEN_WAKINGS - now
        seconds = min(max(in_turn, _MIN_PAUSE), _MAX_PAUSE)
        self._last_waking = now + seconds
        return seconds


class Connection(HttpToolsProtocol):
    def __init__(self, max_age: float, backoff: ReadBackoff, **arguments: Any) -> None:
        super().__init__(app_state={"connection": self}, **arguments)
        self.idle_since = time.monotonic()
        # Spread, so that clients that came together do not reconnect together.
        self.expires = (
            self.idle_since + max_age * random.uniform(0.9, 1) if max_age else float("inf")
        )
        self.on_lost: Callable[[], None] | None = None
        self._backoff, self.must_back_off = backoff, False
        self._head_bytes: int | None = 0  # None while a body is read

    @property
    def is_idle(self) -> bool:
        """Also while a head trickles in, or the body of a request that is already refused."""
        return self.cycle is None or self.cycle.response_complete or self.flow.write_paused

    @property
    def is_receiving_body(self) -> bool:
        return self.cycle is None or self.cycle.more_body

    def data_received(self, data: bytes) -> None:
        # Java's client offers HTTP/2 like this, and the parser would then skip the body.
        if self._head_bytes == 0 and 0 < data.find(_H2C_OFFER, 0, 1024) < data.find(b"\r\n\r\n"):
            data = data.replace(_H2C_OFFER, b"\r\n", 1)
        self._ended_message = False
        super().data_received(data)
        if self._head_bytes is not None and not self._ended_message:
            self._head_bytes += len(data)
            if self._head_bytes > _MAX_HEAD_BYTES and not self.transport.is_closing():
                self.send_400_response("The request's headers are longer than 64 KB.")

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        super().on_message_complete()
        self._head_bytes, self._ended_message = 0, True
        if not self.pipeline:
            self._resume_reading()  # or a client that leaves would go unnoticed

    def on_response_complete(self) -> None:
        self.idle_since = time.monotonic()
        if self.pipeline:
            super().on_response_complete()
        else:  # One sweep replaces uvicorn's timer for each reply.
            self._resume_reading()

    def _resume_reading(self) -> None:
        if self.transport.is_closing():
            return
        if self.must_back_off and self._head_bytes == 0:
            self.must_back_off = False
            self.flow.pause_reading()
            self.loop.call_later(self._backoff.begin(time.monotonic()), self._resume_reading)
        else:
            self.flow.resume_reading()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self.app_state = {}
        if self.on_lost:
            self.on_lost()


def close_idle(connections: set[Any], seconds: float) -> None:
    now = time.monotonic()
    for connection in list(connections):
        if connection.is_idle and now - connection.idle_since > seconds:
            connection.transport.abort()
