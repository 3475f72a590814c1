"""Divides the streams among processes and GPUs, and keeps each stream's latest report."""

import os
from collections.abc import Sequence
from typing import Any

from fusedet.ipc.control import Message
from fusedet.server.supervisor.children import StreamChild
from fusedet.streams.config import StreamConfig
from fusedet.streams.status import State, StreamReport

_STREAMS_PER_PROCESS = 12


def default_stream_processes(streams: int, gpus: int, cores: int) -> int:
    """The same number for each GPU, and one even for no streams, since a reload may add some."""
    gpus = max(gpus, 1)
    wanted = min(-(-max(streams, 1) // _STREAMS_PER_PROCESS), cores)
    return -(-wanted // gpus) * gpus


class StreamDirectory:
    """The one owner of the set of streams. HTTP processes know a stream only by its reports."""

    def __init__(self, children: Sequence[StreamChild], shard: int) -> None:
        self.children, self._shard = children, shard
        self._homes: dict[str, StreamChild] = {}
        self.reports: dict[str, dict[str, Any]] = {}

    def use(self, streams: Sequence[StreamConfig]) -> None:
        """A stream stays in its process, and a new one goes to the process that has the fewest.

        Another shard's stream is only listed.
        """
        own = {each.name: each for each in streams if each.shard == self._shard}
        unchanged = {
            s.name for child in self.children for s in child.streams if own.get(s.name) == s
        }
        self._homes = {name: home for name, home in self._homes.items() if name in own}
        for child in self.children:
            child.streams = [own[each.name] for each in child.streams if each.name in own]
        for name, stream in own.items():
            if name not in self._homes:
                home = self._homes[name] = min(self.children, key=lambda c: len(c.streams))
                home.streams.append(stream)
        self.reports = {
            each.name: self.reports[each.name]
            if each.name in unchanged
            else _report(each, "waiting" if each.name in own else "elsewhere")
            for each in streams
        }

    def has(self, name: str) -> bool:
        return name in self._homes

    def forward(self, request: Message, descriptors: list[int]) -> None:
        """Passes on an HTTP process's socket, on which it wants events or a snapshot."""
        child = self._homes.get(request["name"])
        if child and child.ready:
            child.control.send(descriptors=descriptors, **request)
        else:
            for descriptor in descriptors:
                os.close(descriptor)

    @staticmethod
    def reports_after_exit(child: StreamChild, cause: str) -> list[dict[str, Any]]:
        return [_report(each, "reconnecting", cause) for each in child.streams]


def _report(stream: StreamConfig, state: State, error: str | None = None) -> dict[str, Any]:
    known = stream.model_dump(include={"name", "model", "track", "shard"})
    return StreamReport(**known, state=state, error=error).model_dump()
