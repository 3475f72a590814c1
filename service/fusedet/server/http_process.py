"""A process that serves the connections that the supervisor deals to it."""

import asyncio
import gc
import os
import socket
import time
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

import cv2
import uvicorn
import uvloop
from uvicorn.server import ServerState

from fusedet.ipc.arena import Arena
from fusedet.ipc.control import HEARTBEAT_SECONDS, ControlSocket, Message
from fusedet.loader.devices import VisibleGpu
from fusedet.server.http.app import create_app
from fusedet.server.http.connection import Connection, ReadBackoff, close_idle
from fusedet.server.http.inference import Service
from fusedet.server.metrics.metrics import Metrics
from fusedet.server.settings import ServerSettings

_MAX_CONNECTIONS = 4096
# When stopping, a kept-alive client has this long for one more request, whose reply says "close".
_LAST_IDLE_SECONDS = 1.0


def main(
    control: int,
    arena: int,
    table: int,
    slot: int,
    settings: ServerSettings,
    models: list[str],
    gpus: list[VisibleGpu],
) -> None:
    cv2.setNumThreads(0)  # Images are decoded side by side instead.
    metrics = Metrics(table, slot, settings, models, gpus)
    uvloop.run(
        HttpProcess(
            ControlSocket(socket.socket(fileno=control)), Arena(arena), settings, metrics
        ).run()
    )


class HttpProcess:
    def __init__(
        self, control: ControlSocket, arena: Arena, settings: ServerSettings, metrics: Metrics
    ) -> None:
        self._control, self._settings = control, settings
        self._service = Service(settings, control, arena, metrics)
        self._state, self._rests = ServerState(), ReadBackoff()
        self._config = uvicorn.Config(
            create_app(self._service),
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
        )
        self._config.load()
        self._opening: set[asyncio.Task[None]] = set()

    async def run(self) -> None:
        service, connections = self._service, self._state.connections
        asyncio.get_running_loop().add_reader(self._control.socket, self._read_control)
        gc.freeze()
        self._control.send("ready")
        while not service.draining or connections or self._opening:
            self._control.send("alive", until=time.monotonic())
            service.metrics.connections.set(len(connections))
            service.metrics.queue_depth.set(service.admission.images)
            close_idle(
                connections, _LAST_IDLE_SECONDS if service.draining else self._settings.idle_timeout
            )
            await asyncio.sleep(HEARTBEAT_SECONDS)
        os._exit(0)  # without waiting for decoders whose clients have gone

    def _read_control(self) -> None:
        try:
            for message, descriptors in self._control.receive():
                self._handle(message, descriptors)
        except EOFError:
            os._exit(1)

    def _handle(self, message: Message, descriptors: list[int]) -> None:
        service = self._service
        match message["kind"]:
            case "connection" if descriptors:  # They are lost if this process has too many.
                self._open(self._accept(socket.socket(fileno=descriptors[0])))
            case "link":
                self._open(service.dispatcher.connect(descriptors[0]))
            case "state":
                service.whole, service.metrics.restarts = message["whole"], message["restarts"]
            case "lent":
                service.borrower.lent(message["loan"])
            case "suspect":
                service.suspects.add(message["size"], message["sha256"])
            case "drain":
                service.draining = True
                for connection in self._state.connections:
                    assert isinstance(connection, Connection)
                    connection.idle_since = time.monotonic()

    def _open(self, opening: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(opening)
        self._opening.add(task)
        task.add_done_callback(self._opening.discard)

    async def _accept(self, client: socket.socket) -> None:
        if len(self._state.connections) >= _MAX_CONNECTIONS:
            client.close()
            return
        connection = Connection(
            self._settings.max_connection_age,
            self._rests,
            config=self._config,
            server_state=self._state,
        )
        with suppress(OSError):  # The client has already gone.
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await asyncio.get_running_loop().connect_accepted_socket(lambda: connection, client)
