"""Stops a request's work when its time is up or its client has gone."""

import asyncio
from types import TracebackType

from fusedet.core.errors import Refusal
from fusedet.server.http.connection import Connection


class Deadline:
    def __init__(self, connection: Connection, seconds: float, code: str, message: str) -> None:
        """`message` has a place for the seconds."""
        self._connection, self._late = connection, (seconds, code, message)
        self._refusal: Refusal | None = None

    def __enter__(self) -> None:
        if self._connection.transport.is_closing():
            raise departure()
        self._task = asyncio.current_task()
        self._timer = self._connection.loop.call_later(self._late[0], self._expire)
        self._connection.on_lost = self._depart

    def __exit__(
        self, kind: type[BaseException] | None, _: BaseException | None, __: TracebackType | None
    ) -> None:
        self._timer.cancel()
        self._connection.on_lost = None
        if self._refusal and kind is asyncio.CancelledError:
            raise self._refusal from None

    def _expire(self) -> None:
        seconds, code, message = self._late
        self._stop(Refusal(code, message.format(f"{seconds:g}")))

    def _depart(self) -> None:
        self._stop(departure())

    def _stop(self, refusal: Refusal) -> None:
        if self._task and not self._refusal:
            self._refusal = refusal
            self._task.cancel()


def departure() -> Refusal:
    return Refusal("client_gone", "The client closed its connection.")
