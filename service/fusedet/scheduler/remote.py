"""Sends an HTTP process's jobs to the least busy inference process."""

import asyncio
import socket
from collections import defaultdict
from collections.abc import Callable

from fusedet.core.errors import Refusal
from fusedet.ipc.arena import Arena, Region
from fusedet.ipc.channel import Answer, Channel, Job
from fusedet.runtime.backend import BackendInfo


class Dispatcher:
    def __init__(
        self,
        arena: Arena,
        on_info: Callable[[BackendInfo], None],
        on_crash: Callable[[list[bytes]], None],
        on_batch: Callable[[int], None],
    ) -> None:
        self.arena = arena
        self._on_info, self._on_crash, self._on_batch = on_info, on_crash, on_batch
        self._links: list[Channel] = []
        self._in_line: defaultdict[int, asyncio.Lock] = defaultdict(asyncio.Lock)

    @property
    def link_count(self) -> int:
        return len(self._links)

    async def connect(self, descriptor: int) -> None:
        end = socket.socket(fileno=descriptor)
        await asyncio.get_running_loop().create_unix_connection(
            lambda: Channel(self.arena, self), sock=end
        )

    def require_link(self) -> None:
        if not self._links:
            raise Refusal(
                "not_ready", "The models are loading. Try again when /readyz answers 200."
            )

    async def run(self, job: Job) -> Answer:
        size = sum(map(len, job.parts))
        if (region := self.arena.allocate_at_once(size)) is None:
            region = await self._wait_for_room(job.model, size)
        if not self._links:
            self.arena.free(region)
            self.require_link()
        at = region.offset
        for part in job.parts:
            self.arena.memory[at : at + len(part)] = part
            at += len(part)
        link = self._links[0] if len(self._links) == 1 else min(self._links, key=_load)
        return await link.run(job, region)

    async def _wait_for_room(self, model: int, size: int) -> Region:
        if size > self.arena.size:
            raise Refusal(
                "body_too_large",
                f"The tensors are over {self.arena.size >> 20} MB (--shared-memory-mb). Send less.",
            )
        async with self._in_line[model]:  # One place for each model, however many of its jobs wait.
            return await self.arena.allocate(size)

    def link_up(self, link: Channel) -> None:
        self._links.append(link)
        self._on_info(link.greeting.info)

    def link_down(self, link: Channel, uploads: list[bytes]) -> None:
        self._links.remove(link)
        self._on_crash(uploads)

    def batch_ran(self, size: int) -> None:
        self._on_batch(size)


def _load(link: Channel) -> int:
    return len(link.tickets)
