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
from fusedet.core.errors import GpuError, Refusal, quoted
from fusedet.ipc.arena import Arena
from fusedet.ipc.channel import Channel
from fusedet.ipc.control import HEARTBEAT_SECONDS, ControlSocket, Message, read_large
from fusedet.pipeline.generations import Generations
from fusedet.pipeline.pipeline import Pipeline
from fusedet.server.metrics.metrics import Metrics
from fusedet.server.settings import ServerSettings
from fusedet.streams.analysis import Analysis, FramePreparer
from fusedet.streams.config import StreamConfig
from fusedet.streams.stream import Stream

_REPORT_SECONDS = 1


def main(control: int, arena: int, table: int, slot: int, settings: ServerSettings) -> None:
    cv2.setNumThreads(0)  # Several frames are resized at once instead.
    metrics = Metrics(table, slot, settings, [])
    supervisor = ControlSocket(socket.socket(fileno=control))
    uvloop.run(StreamProcess(supervisor, Arena(arena), settings, metrics).run())


class StreamProcess:
    def __init__(
        self, control: ControlSocket, arena: Arena, settings: ServerSettings, metrics: Metrics
    ) -> None:
        self._control, self._metrics = control, metrics
        self._generations = Generations(
            arena, self, lambda executor: Pipeline(executor, FramePreparer(), settings.max_tiles)
        )
        self._streams, self._playing = dict[str, Stream](), dict[str, asyncio.Task[None]]()
        self._tasks, self._status = set[asyncio.Task[None]](), dict[str, int]()
        self._on_gpu = False

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        loop.set_default_executor(ThreadPoolExecutor(usable_cores(), "decode"))
        loop.add_reader(self._control.socket, self._read_control)
        gc.freeze()
        self._control.send("ready")
        self._spawn(self._report_rates())
        while True:
            self._control.send("alive", until=time.monotonic())
            self._report_channels()
            await asyncio.sleep(HEARTBEAT_SECONDS)

    def channel_opened(self, channel: Channel) -> None:
        """The streams start with the first channel, and stay connected when it is replaced."""
        self._on_gpu = channel.handshake.info.takes_frames
        self._start_streams()
        self._report_channels()

    def channel_closed(self, channel: Channel, files: list[bytes]) -> None:
        self._report_channels()

    def batch_ran(self, model: str, size: int) -> None:
        self._metrics.models[model].batch_size.observe(size)

    def _report_channels(self) -> None:
        if (status := self._generations.status()) != self._status:
            self._status = status
            self._control.send("channels", (), **status)

    def _use(self, configs: list[StreamConfig]) -> None:
        """A stream whose table has not changed is left alone."""
        wanted = {each.name: each for each in configs}
        for name, stream in list(self._streams.items()):
            if wanted.get(name) != stream.config:
                self._streams.pop(name).outputs.end()
                if playing := self._playing.pop(name, None):
                    playing.cancel()
        for name in wanted.keys() - self._streams.keys():
            self._streams[name] = Stream(wanted[name], self._report)
        if self._generations.newest:
            self._start_streams()

    def _start_streams(self) -> None:
        for name in self._streams.keys() - self._playing.keys():
            stream = self._streams[name]
            analysis = Analysis(stream.config, self._generations)
            try:
                analysis.use_newest()
                stream.report.model = analysis.model.name
            except Refusal as error:
                self._control.send("invalid", reason=f"Stream {quoted(name)}: {error}")
            self._playing[name] = self._spawn(self._play(stream, analysis))

    async def _play(self, stream: Stream, analysis: Analysis) -> None:
        try:
            await stream.run(analysis, self._on_gpu)
        except GpuError as error:  # A CUDA context does not recover.
            self._control.send("failed", reason=f"A stream process lost its GPU. {error}")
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
        match message["kind"], self._streams.get(message.get("name", "")):
            case "channel", _:
                self._spawn(self._generations.connect(descriptor, message["generation"]))
            case "served", _:
                served = read_large(descriptor)
                self._metrics.add_models(served["names"])
                self._use(list(map(StreamConfig.model_validate, served["streams"])))
            case "listen", Stream() as stream:
                self._spawn(stream.outputs.add_listener(socket.socket(fileno=descriptor)))
            case "snapshot", Stream() as stream:
                end = socket.socket(fileno=descriptor)
                self._spawn(stream.outputs.send_snapshot(end, message["width"]))
            case _:
                os.close(descriptor)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task
