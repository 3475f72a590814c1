"""An HTTP process, which serves the connections that the supervisor hands to it."""

import asyncio
import gc
import logging
import os
import secrets
import socket
import time
from collections.abc import Coroutine
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import cv2
import uvicorn
import uvloop
from uvicorn.server import ServerState

from fusedet.ipc.arena import Arena
from fusedet.ipc.channel import Channel
from fusedet.ipc.control import HEARTBEAT_SECONDS, ControlSocket, Message, read_large
from fusedet.ipc.pixel_budget import PixelBudgetClient
from fusedet.loader.devices import VisibleGpu
from fusedet.pipeline.generations import Generations
from fusedet.pipeline.pipeline import Pipeline
from fusedet.scheduler.quarantine import fingerprint
from fusedet.server.http.api_keys import ApiKeys
from fusedet.server.http.app import Application
from fusedet.server.http.connection import Connection, ReadBackoff, close_idle
from fusedet.server.http.decoder import BudgetedDecoder
from fusedet.server.http.health import Health
from fusedet.server.http.inference import Inference
from fusedet.server.http.middleware import with_middleware
from fusedet.server.http.reloads import Reloads
from fusedet.server.http.router import Router
from fusedet.server.http.streams import Streams
from fusedet.server.metrics.metrics import Metrics
from fusedet.server.protocols import create_protocols
from fusedet.server.protocols.repository import Repository
from fusedet.server.settings import ServerSettings

if TYPE_CHECKING:
    from fusedet.server.protocols.grpc_service import GrpcService

_log = logging.getLogger(__name__)
_MAX_CONNECTIONS = 4096
# When stopping, a kept-alive client has this long for one more request, whose reply says "close".
_LAST_IDLE_SECONDS = 1.0


def main(
    control: int,
    arena: int,
    table: int,
    slot: int,
    settings: ServerSettings,
    gpus: list[VisibleGpu],
) -> None:
    cv2.setNumThreads(0)  # Several images are decoded at once instead.
    metrics = Metrics(table, slot, settings, gpus)
    supervisor = ControlSocket(socket.socket(fileno=control))

    async def run() -> None:  # gRPC's server must be made within the loop.
        await HttpProcess(supervisor, Arena(arena), slot, settings, metrics).run()

    uvloop.run(run())


class HttpProcess:
    """Puts the parts together, and passes events between them and the supervisor."""

    def __init__(
        self,
        control: ControlSocket,
        arena: Arena,
        slot: int,
        settings: ServerSettings,
        metrics: Metrics,
    ) -> None:
        self._control, self._settings, self._metrics = control, settings, metrics
        self._health, self._budget = Health(), PixelBudgetClient(control)
        decoder = BudgetedDecoder(settings, self._budget)
        self._generations = Generations(
            arena, self, lambda executor: Pipeline(executor, decoder, settings.max_tiles)
        )
        self._inference = inference = Inference(self._generations, decoder, settings, metrics)
        self._keys = ApiKeys([secrets.token_hex()])  # closed until the supervisor sends the keys
        self._reloads, self._status = Reloads(control), dict[str, int]()
        repository = Repository(inference, self._reloads, settings)
        self._streams, self._connections = Streams(control), metrics.connections[slot]
        router = Router(
            create_protocols(
                inference, self._streams, settings, metrics, self._health, self._keys, repository
            )
        )
        self._grpc: GrpcService | None = None
        if settings.grpc_port:
            from fusedet.server.protocols import grpc_service

            parts = inference, repository, settings, metrics, self._health, self._keys
            self._grpc = grpc_service.GrpcService(*parts)
        application = Application(router, settings, metrics, self._health, self._keys)
        self._config = uvicorn.Config(
            with_middleware(application, settings, metrics),
            interface="asgi3",
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
        )
        self._config.load()
        self._state, self._backoff = ServerState(), ReadBackoff()
        self._opening: set[asyncio.Task[None]] = set()

    async def run(self) -> None:
        health, connections = self._health, self._state.connections
        asyncio.get_running_loop().add_reader(self._control.socket, self._read_control)
        gc.freeze()
        self._control.send("ready")
        grpc, quiet_beats = self._grpc, 0
        # With gRPC, one more beat lets the last replies be written.
        while quiet_beats <= bool(grpc):
            self._control.send("alive", until=time.monotonic())
            self._report_channels()
            self._connections.set(len(connections))
            self._metrics.queue_depth.set(self._inference.admission.total.images)
            close_idle(
                connections, _LAST_IDLE_SECONDS if health.draining else self._settings.idle_timeout
            )
            await asyncio.sleep(HEARTBEAT_SECONDS)
            is_busy = connections or self._opening or (grpc and grpc.calls)
            quiet_beats = quiet_beats + 1 if health.draining and not is_busy else 0
        if self._metrics.tracer:
            self._metrics.tracer.flush()
        os._exit(0)  # without waiting for decoders whose clients have gone

    def channel_opened(self, channel: Channel) -> None:
        if (info := channel.handshake.info).generation == self._generations.newest:
            self._metrics.info = info
            self._inference.admission.models = len({each.name for each in info.models})
        self._report_channels()

    def channel_closed(self, channel: Channel, files: list[bytes]) -> None:
        self._report_channels()
        for size, sha256 in set(map(fingerprint, files)):
            _log.warning(
                "An image was in flight when the inference process ended", extra={"sha256": sha256}
            )
            self._control.send("quarantine", size=size, sha256=sha256)

    def batch_ran(self, model: str, size: int) -> None:
        self._metrics.models[model].batch_size.observe(size)

    def _report_channels(self) -> None:
        if (status := self._generations.status()) != self._status:
            self._status, self._health.has_channel = status, bool(status["count"])
            self._control.send("channels", (), **status)
            self._update_grpc()

    def _update_grpc(self) -> None:
        if self._grpc:
            self._grpc.follow_health()

    def _read_control(self) -> None:
        try:
            for message, descriptors in self._control.receive():
                self._handle(message, descriptors)
        except EOFError:
            os._exit(1)

    def _handle(self, message: Message, descriptors: list[int]) -> None:
        match message["kind"]:
            case "connection" if descriptors:  # They are lost if this process has too many.
                self._open(self._accept(socket.socket(fileno=descriptors[0])))
            case "channel":
                self._open(self._generations.connect(descriptors[0], message["generation"]))
            case "served":
                served = read_large(descriptors[0])
                self._keys.replace(served["keys"])
                self._metrics.add_models(served["names"])
                self._metrics.failures = self._reloads.failures = served["failures"]
                reports = {each["name"]: each for each in served["streams"]}
                self._metrics.streams = self._streams.reports = reports
                self._update_grpc()
            case "reloaded":
                self._reloads.on_answer(message)
            case "state":
                self._health.all_processes_up = message["all_up"]
                self._metrics.restarts = message["restarts"]
                self._update_grpc()
            case "stream":
                self._streams.reports[message["report"]["name"]] = message["report"]
            case "granted":
                self._budget.on_granted(message["number"])
            case "quarantine":
                self._generations.quarantine.add(message["size"], message["sha256"])
            case "drain":
                self._health.draining = True
                self._streams.close()
                self._update_grpc()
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
            self._backoff,
            config=self._config,
            server_state=self._state,
        )
        with suppress(OSError):  # The client has already gone.
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await asyncio.get_running_loop().connect_accepted_socket(lambda: connection, client)
