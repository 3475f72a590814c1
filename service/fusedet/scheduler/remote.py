"""Runs jobs in other processes, through shared memory."""

import asyncio
import socket
from collections import defaultdict
from collections.abc import Sequence

from fusedet.core.errors import Refusal
from fusedet.ipc.arena import Arena, Region
from fusedet.ipc.channel import Channel, ChannelListener
from fusedet.runtime.backend import MAX_JPEG_BYTES, BackendInfo
from fusedet.runtime.jobs import Job, JobOutput, copy_input
from fusedet.scheduler.quarantine import Quarantine
from fusedet.spec.model import ModelKey
from fusedet.vision.jpeg import PlainJpeg


class RemoteExecutor:
    """An `Executor` that gives each job to the least busy of its channels."""

    def __init__(self, arena: Arena, listener: ChannelListener | None = None) -> None:
        self._arena, self._listener = arena, listener
        self._max_jpeg_bytes = min(arena.size // 2, MAX_JPEG_BYTES)
        self._turns: defaultdict[ModelKey, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._opened = asyncio.Event()
        self.channels: list[Channel] = []
        self.quarantine = Quarantine()

    async def connect(self, descriptor: int) -> None:
        """Takes over a socket whose other end is attached to a `JobQueue`."""
        await asyncio.get_running_loop().create_unix_connection(
            lambda: Channel(self._arena, self), sock=socket.socket(fileno=descriptor)
        )

    async def wait_for_info(self) -> BackendInfo:
        """What the first channel's handshake says."""
        await self._opened.wait()
        return self._info

    def require_channel(self) -> None:
        if not self.channels:
            raise Refusal(
                "not_ready", "The models are loading. Try again when /readyz answers 200."
            )

    def takes_jpeg(self, jpeg: PlainJpeg, file: bytes) -> bool:
        return self._info.takes(jpeg, self._max_jpeg_bytes) and file not in self.quarantine

    async def submit(self, jobs: Sequence[Job]) -> list[JobOutput]:
        sent, outputs = [], []
        try:
            for job in jobs:
                if (region := self._arena.allocate_at_once(job.input.size)) is None:
                    region = await self._wait_for_room(job)
                channel = self._least_busy(region)
                copy_input(job.input, self._arena.memory, region.offset)
                sent.append((channel, *channel.add(job, region)))
            self._flush()
            for _, _, future in sent:
                if (output := await future) is None:
                    raise Refusal(
                        "backend_restarted",
                        "The inference process ended while it held this request. Try again.",
                    )
                outputs.append(output)
        except BaseException:
            for channel, job_id, _ in sent:
                channel.cancel(job_id)
            self._flush()
            raise
        return outputs

    def channel_opened(self, channel: Channel) -> None:
        self.channels.append(channel)
        self._info = channel.handshake.info
        self._opened.set()
        if self._listener:
            self._listener.channel_opened(channel)

    def channel_closed(self, channel: Channel, files: list[bytes]) -> None:
        self.channels.remove(channel)
        if self._listener:
            self._listener.channel_closed(channel, files)

    def batch_ran(self, model: str, size: int) -> None:
        if self._listener:
            self._listener.batch_ran(model, size)

    async def _wait_for_room(self, job: Job) -> Region:
        if job.input.size > self._arena.size:
            megabytes = self._arena.size >> 20
            raise Refusal(
                "body_too_large",
                f"The tensors are over {megabytes} MB (--shared-memory-mb). Send less.",
            )
        self._flush()  # Only the replies to earlier jobs can make room.
        # Each model has one place in the line, so that a busy one cannot starve the others.
        async with self._turns[job.model]:
            return await self._arena.allocate(job.input.size)

    def _least_busy(self, region: Region) -> Channel:
        """Frees the region and raises if there is no channel."""
        if len(self.channels) == 1:
            return self.channels[0]
        if not self.channels:
            self._arena.free(region)
            self.require_channel()
        return min(self.channels, key=lambda channel: len(channel.pending))

    def _flush(self) -> None:
        for channel in self.channels:
            channel.flush()
