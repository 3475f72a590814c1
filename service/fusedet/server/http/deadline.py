"""Stops a request's work when its time is up or its client has gone."""

import asyncio
from types import TracebackType

from fusedet.core.errors import Refusal
from fusedet.server.http.connection import Connection


class Deadline:
    def __init__(
        self, connection: Connection | None, seconds: float, code: str, message: str
    ) -> None:
        """When time is up, the block raises a Refusal. `{}` in its `message` is the seconds."""
        self._connection, self._late = connection, (seconds, code, message)
        self._refusal: Refusal | None = None

    def __enter__(self) -> None:
        if connection := self._connection:
            if connection.transport.is_closing():
                raise client_gone()
            connection.on_lost = self._depart
        loop = connection.loop if connection else asyncio.get_running_loop()
        self._task, self._timer = (
            asyncio.current_task(),
            loop.call_later(self._late[0], self._expire),
        )

    def __exit__(
        self, kind: type[BaseException] | None, _: BaseException | None, __: TracebackType | None
    ) -> None:
        self._timer.cancel()
        if self._connection:
            self._connection.on_lost = None
        if self._refusal and kind is asyncio.CancelledError:
            raise self._refusal from None

    def _expire(self) -> None:
        seconds, code, message = self._late
        self._stop(Refusal(code, message.format(f"{seconds:g}")))

    def _depart(self) -> None:
        self._stop(client_gone())

    def _stop(self, refusal: Refusal) -> None:
        if self._task and not self._refusal:
            self._refusal = refusal
            self._task.cancel()


def client_gone() -> Refusal:
    return Refusal("client_gone", "The client closed its connection.")
