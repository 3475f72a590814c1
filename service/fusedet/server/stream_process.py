"""A stream process, which reads, decodes and tracks some of the streams, for one GPU.

It sends their frames as jobs, like an HTTP process, so none of this work needs the inference
process's GIL, and a crash in FFmpeg fails no request.
"""

import asyncio
import gc
import os
import socket
import time
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cv2
import uvloop

from fusedet.core.cores import usable_cores
from fusedet.core.errors import FusedetError, quoted
from fusedet.ipc.arena import Arena
from fusedet.ipc.channel import Channel
from fusedet.ipc.control import HEARTBEAT_SECONDS, ControlSocket, Message
from fusedet.pipeline.pipeline import Pipeline
from fusedet.pipeline.registry import ModelRegistry
from fusedet.scheduler.remote import RemoteExecutor
from fusedet.server.metrics.metrics import Metrics
from fusedet.server.settings import ServerSettings
from fusedet.streams.analysis import Analysis, FramePreparer
from fusedet.streams.config import StreamConfig
from fusedet.streams.stream import Stream

_REPORT_SECONDS = 1


def main(
    control: int,
    arena: int,
    table: int,
    slot: int,
    settings: ServerSettings,
    models: list[str],
    streams: list[StreamConfig],
) -> None:
    cv2.setNumThreads(0)  # Several frames are resized at once instead.
    metrics = Metrics(table, slot, settings, models, [])
    supervisor = ControlSocket(socket.socket(fileno=control))
    uvloop.run(StreamProcess(supervisor, Arena(arena), settings, metrics, streams).run())


class StreamProcess:
    def __init__(
        self,
        control: ControlSocket,
        arena: Arena,
        settings: ServerSettings,
        metrics: Metrics,
        streams: list[StreamConfig],
    ) -> None:
        self._control, self._metrics = control, metrics
        self._executor = RemoteExecutor(arena, self)
        self._pipeline = Pipeline(self._executor, FramePreparer(), settings.max_tiles)
        self._streams = {each.name: Stream(each, self._report) for each in streams}
        self._has_started = False
        self._tasks: set[asyncio.Task[None]] = set()

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        loop.set_default_executor(ThreadPoolExecutor(usable_cores(), "decode"))
        loop.add_reader(self._control.socket, self._read_control)
        gc.freeze()
        self._control.send("ready")
        self._spawn(self._report_rates())
        while True:
            self._control.send("alive", until=time.monotonic())
            await asyncio.sleep(HEARTBEAT_SECONDS)

    def channel_opened(self, channel: Channel) -> None:
        """The streams start with the first channel, and stay connected when it is replaced."""
        if not self._has_started:
            self._has_started, models = True, ModelRegistry(channel.handshake.info)
            for stream in self._streams.values():
                self._start(stream, models)
        self._control.send("channels", count=1)

    def channel_closed(self, channel: Channel, files: list[bytes]) -> None:
        self._control.send("channels", count=0)

    def batch_ran(self, size: int) -> None:
        self._metrics.batch_size.observe(size)

    def _start(self, stream: Stream, models: ModelRegistry) -> None:
        try:
            self._spawn(stream.run(Analysis(stream.config, models, self._pipeline)))
        except FusedetError as error:
            self._control.send("failed", reason=f"Stream {quoted(stream.config.name)}: {error}")
            os._exit(1)

    def _report(self, stream: Stream) -> None:
        self._control.send("stream", report=stream.report.model_dump())

    async def _report_rates(self) -> None:
        while True:
            await asyncio.sleep(_REPORT_SECONDS)
            for stream in self._streams.values():
                stream.measure_rate()
                self._report(stream)

    def _read_control(self) -> None:
        try:
            for message, descriptors in self._control.receive():
                if descriptors:  # They are lost if this process has too many.
                    self._handle(message, descriptors[0])
        except EOFError:
            os._exit(1)

    def _handle(self, message: Message, descriptor: int) -> None:
        if message["kind"] == "channel":
            self._spawn(self._executor.connect(descriptor))
            return
        outputs, end = self._streams[message["name"]].outputs, socket.socket(fileno=descriptor)
        if message["kind"] == "listen":
            self._spawn(outputs.add_listener(end))
        else:
            self._spawn(outputs.send_snapshot(end, message["width"]))

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
