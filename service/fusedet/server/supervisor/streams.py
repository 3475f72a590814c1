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
    """The same number for each GPU, so that all get the same share."""
    gpus = max(gpus, 1)
    wanted = min(-(-streams // _STREAMS_PER_PROCESS), cores)
    return -(-wanted // gpus) * gpus


class StreamDirectory:
    """The one owner of the set of streams. HTTP processes know a stream only by its reports."""

    def __init__(self, children: Sequence[StreamChild], shard: int) -> None:
        self.children, self._shard = children, shard
        self._homes: dict[str, StreamChild] = {}
        self.reports: dict[str, dict[str, Any]] = {}

    def add(self, stream: StreamConfig) -> None:
        """Gives it to the process that has the fewest. Another shard's stream is only listed."""
        if is_own := stream.shard == self._shard:
            home = self._homes[stream.name] = min(self.children, key=lambda c: len(c.streams))
            home.streams.append(stream)
        self.reports[stream.name] = _report(stream, "waiting" if is_own else "elsewhere")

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
