"""An HTTP process's end of its link to one inference process."""

import asyncio
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, cast

from fusedet.core.errors import Refusal
from fusedet.ipc.arena import Arena, Region
from fusedet.ipc.wire import LENGTH, REPLY, Handshake
from fusedet.runtime.backend import UNDECODED
from fusedet.runtime.jobs import pack_cancellation, pack_job
from fusedet.vision.geometry import Placement


class Job(NamedTuple):
    model: int
    fit: Placement
    parts: Sequence[bytes | memoryview]  # together, a JPEG, resized pixels or packed tensors
    jpeg_orientation: int | None
    parameters: bytes
    upload: bytes  # the image, if there is one


class Answer(NamedTuple):
    rows: memoryview | None  # None if the GPU could not decode the JPEG
    batch_seconds: float
    inference_seconds: float


@dataclass(slots=True)
class _Ticket:
    region: Region
    upload: bytes
    answer: asyncio.Future[Answer]


class LinkEvents(Protocol):
    def link_up(self, link: "Channel") -> None: ...
    def link_down(self, link: "Channel", uploads: list[bytes]) -> None: ...
    def batch_ran(self, size: int) -> None: ...


class Channel(asyncio.Protocol):
    """Only its reply or the other process's end frees a region: until then it may be read."""

    greeting: Handshake

    def __init__(self, arena: Arena, events: LinkEvents) -> None:
        self._arena, self._events = arena, events
        self._loop = asyncio.get_running_loop()
        self._last_ticket, self._greeted = 0, False
        self._unread: list[bytes] = []
        self._missing = 0  # bytes of the frame that has begun
        self.tickets: dict[int, _Ticket] = {}

    async def run(self, job: Job, region: Region) -> Answer:
        """Takes over the region, which holds the job's bytes."""
        self._last_ticket = number = (self._last_ticket + 1) & 0xFFFFFFFF
        link, address = self.greeting.link, self.greeting.arena_address + region.offset
        record = pack_job(
            number,
            link,
            address,
            region.size,
            job.model,
            job.fit,
            job.jpeg_orientation,
            job.parameters,
        )
        self.tickets[number] = ticket = _Ticket(region, job.upload, self._loop.create_future())
        self._write(record)
        try:
            return await ticket.answer
        except asyncio.CancelledError:
            if number in self.tickets:
                self._write(pack_cancellation(number, link, len(record)))
            raise

    def _write(self, record: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(record)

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
            if self._greeted:
                self._read_reply(data, start)
            else:
                self.greeting, self._greeted = Handshake.model_validate_json(data[start:end]), True
                self._events.link_up(self)
            at = end
        self._unread = [data[at:]] if at < len(data) else []

    def _read_reply(self, data: bytes, at: int) -> None:
        jobs, row_bytes, batch, is_first, seconds, inference_seconds = REPLY.unpack_from(data, at)
        numbers = struct.unpack_from(f"<{jobs}I{jobs}i", data, at + REPLY.size)
        at += REPLY.size + 8 * jobs
        if is_first:
            self._events.batch_ran(batch)
        for number, count in zip(numbers[:jobs], numbers[jobs:], strict=True):
            ticket = self.tickets.pop(number)
            self._arena.free(ticket.region)
            rows = memoryview(data)[at : (at := at + max(count, 0) * row_bytes)]
            if not ticket.answer.done():
                ticket.answer.set_result(
                    Answer(None if count == UNDECODED else rows, seconds, inference_seconds)
                )

    def connection_lost(self, _error: Exception | None) -> None:
        tickets, self.tickets = list(self.tickets.values()), {}
        if self._greeted:
            self._events.link_down(self, [each.upload for each in tickets if each.upload])
        for ticket in tickets:
            self._arena.free(ticket.region)
            if not ticket.answer.done():
                ticket.answer.set_exception(
                    Refusal(
                        "backend_restarted",
                        "The inference process ended while it held this request. Try again.",
                    )
                )
