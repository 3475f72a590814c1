"""The sending end of a connection to a process that has workers."""

import asyncio
import struct
from typing import NamedTuple, Protocol, cast

from fusedet.ipc.arena import Arena, Region
from fusedet.ipc.wire import LENGTH, REPLY, Handshake
from fusedet.runtime.backend import UNDECODED
from fusedet.runtime.drawing_jobs import DRAWING
from fusedet.runtime.jobs import Job, JobOutput, job_type, pack_cancellation, pack_job


class _Pending(NamedTuple):
    region: Region
    file: bytes
    model: str
    output: asyncio.Future[JobOutput | None]


class ChannelListener(Protocol):
    def channel_opened(self, channel: "Channel") -> None: ...

    def channel_closed(self, channel: "Channel", files: list[bytes]) -> None:
        """`files` are the images whose jobs were not answered."""

    def batch_ran(self, model: str, size: int) -> None: ...


class Channel(asyncio.Protocol):
    """Sends job records and reads replies. The jobs' bytes lie in the arena.

    A worker may still be reading a cancelled job, so only a reply or the other process's end
    frees a job's region.
    """

    handshake: Handshake

    def __init__(self, arena: Arena, listener: ChannelListener) -> None:
        self._arena, self._listener = arena, listener
        self._loop = asyncio.get_running_loop()
        self._last_id, self._is_open = 0, False
        self._unsent: list[bytes] = []
        self._unread: list[bytes] = []
        self._missing = 0  # bytes of the frame that has begun
        self.pending: dict[int, _Pending] = {}

    def add(self, job: Job, region: Region) -> tuple[int, asyncio.Future[JobOutput | None]]:
        """Queues a job for `flush`, and takes over the region that holds its bytes.

        Returns the job's id and its future output, which is None if the other process ends.
        """
        self._last_id = job_id = (self._last_id + 1) & 0xFFFFFFFF
        channel, address = self.handshake.channel, self.handshake.arena_address + region.offset
        model_id = self._model_ids[job.model]
        self._unsent.append(pack_job(job_id, channel, address, model_id, job.input, job.params))
        self.pending[job_id] = _Pending(
            region, job.file, job.model.name, output := self._loop.create_future()
        )
        return job_id, output

    def cancel(self, job_id: int) -> None:
        """Queues a cancellation for `flush`, unless the job has been answered."""
        if job_id in self.pending:
            self._unsent.append(
                pack_cancellation(job_id, self.handshake.channel, self._record_size)
            )

    def flush(self) -> None:
        if self._unsent and not self._transport.is_closing():
            self._transport.write(b"".join(self._unsent))
        self._unsent.clear()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if self._unread:
            self._unread.append(data)
            self._missing -= len(data)
            if self._missing > 0:
                return
            data = b"".join(self._unread)
        at = self._missing = 0
        while at + LENGTH.size <= len(data):
            start = at + LENGTH.size
            end = start + LENGTH.unpack_from(data, at)[0]
            if end > len(data):
                self._missing = end - len(data)
                break
            if self._is_open:
                self._read_reply(data, start)
            else:
                self._open(Handshake.model_validate_json(data[start:end]))
            at = end
        self._unread = [data[at:]] if at < len(data) else []

    def connection_lost(self, _error: Exception | None) -> None:
        lost, self.pending = list(self.pending.values()), {}
        if self._is_open:
            self._listener.channel_closed(self, [each.file for each in lost if each.file])
        for each in lost:
            self._settle(each, None)

    def _open(self, handshake: Handshake) -> None:
        self.handshake, self._is_open = handshake, True
        self._model_ids = {key: kind.id for key, kind in handshake.info.job_kinds.items()}
        self._record_size = job_type(handshake.info.mask_classes).itemsize
        self._listener.channel_opened(self)

    def _read_reply(self, data: bytes, at: int) -> None:
        jobs, row_bytes, batch, is_first, seconds, inference_seconds = REPLY.unpack_from(data, at)
        numbers = struct.unpack_from(f"<{jobs}I{jobs}i", data, at + REPLY.size)
        at += REPLY.size + 8 * jobs
        if is_first and (model := self.pending[numbers[0]].model) != DRAWING.name:
            self._listener.batch_ran(model, batch)
        for job_id, count in zip(numbers[:jobs], numbers[jobs:], strict=True):
            rows = memoryview(data)[at : (at := at + max(count, 0) * row_bytes)]
            output = JobOutput(None if count == UNDECODED else rows, seconds, inference_seconds)
            self._settle(self.pending.pop(job_id), output)

    def _settle(self, pending: _Pending, output: JobOutput | None) -> None:
        self._arena.free(pending.region)
        if not pending.output.done():
            pending.output.set_result(output)
