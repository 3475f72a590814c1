"""The first process. It starts, connects and restarts the others, and hands out connections."""

import logging
import os
import resource
import select
import signal
import socket
import subprocess
import time
from collections import Counter, deque
from contextlib import suppress

from fusedet.core.errors import FusedetError
from fusedet.core.processes import describe_exit
from fusedet.ipc.arena import create_shared_memory
from fusedet.ipc.control import HEARTBEAT_SECONDS, Message
from fusedet.ipc.pixel_budget import PixelBudget
from fusedet.loader.devices import VisibleGpu
from fusedet.loader.options import LoadOptions
from fusedet.scheduler.quarantine import Quarantine
from fusedet.server.metrics.shared import table_bytes
from fusedet.server.settings import ServerSettings
from fusedet.server.supervisor.children import (
    Child,
    FeedingChild,
    HttpChild,
    InferenceChild,
    StreamChild,
)
from fusedet.server.supervisor.listener import accept_waiting, listen, url_of
from fusedet.server.supervisor.pending import PendingConnections
from fusedet.server.supervisor.probes import answer_if_probe
from fusedet.server.supervisor.streams import StreamDirectory
from fusedet.streams.config import StreamConfig

_log = logging.getLogger(__name__)
_MAX_FAILED_STARTS = 3


def serve(
    settings: ServerSettings,
    options: LoadOptions,
    gpus: list[VisibleGpu],
    streams: list[StreamConfig],
    shard: int,
) -> None:
    """Returns after SIGTERM or SIGINT, once accepted requests are answered."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    models = [model.name for model in options.models]
    table = create_shared_memory(table_bytes(settings.metric_slots, len(models)))
    inference = [InferenceChild(options, gpu.name) for gpu in gpus] or [
        InferenceChild(options, None)
    ]
    http = [
        HttpChild(inference, table, slot, settings, models, gpus)
        for slot in range(settings.http_processes)
    ]
    readers = [
        StreamChild(inference[at % len(inference)], table, len(http) + at, settings, models)
        for at in range(settings.stream_processes)
    ]
    directory = StreamDirectory(readers, shard)
    for stream in streams:
        directory.add(stream)
    with listen(settings.host, settings.port) as listener:
        Supervisor(settings, listener, http, inference, directory).run()


class Supervisor:
    def __init__(
        self,
        settings: ServerSettings,
        listener: socket.socket,
        http: list[HttpChild],
        inference: list[InferenceChild],
        streams: StreamDirectory,
    ) -> None:
        self._settings, self._listener, self._pending = settings, listener, PendingConnections()
        self._http, self._inference = deque(http), inference
        self._streams, self._feeding = streams, [*http, *streams.children]
        self._children: list[Child] = [*inference, *self._feeding]
        self._budget, self._quarantine = PixelBudget(settings.max_pixels), Quarantine()
        self._restarts = Counter({child.role: 0 for child in reversed(self._children)})
        self._all_up = self._has_been_up = self._stopping = False
        self._signals, self._summary = 0, ""

    def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._note_signal)
        _log.info("Starting on %s", url_of(self._listener))
        try:
            for child in self._children:
                child.start()
            while not self._signals:
                self._step()
            self._drain()
        finally:
            for child in self._children:
                if child.running:
                    child.stop()

    def _note_signal(self, *_: object) -> None:
        self._signals += 1

    def _drain(self) -> None:
        _log.info("Stopping: finishing accepted requests. Signal again to stop at once.")
        self._stopping = True
        self._hand_out_connections()
        self._listener.close()
        for child in self._http:
            child.control.send("drain")
        deadline = time.monotonic() + self._settings.upload_timeout + self._settings.request_timeout
        while (
            any(c.running for c in self._http) and self._signals < 2 and time.monotonic() < deadline
        ):
            self._step()

    def _step(self) -> None:
        poll, running = (
            select.poll(),
            {c.control.socket.fileno(): c for c in self._children if c.running},
        )
        for descriptor, child in running.items():
            poll.register(
                descriptor, select.POLLIN | (select.POLLOUT if child.control.unsent else 0)
            )
        if accepting := not self._stopping and any(
            child.ready and not child.control.unsent for child in self._http
        ):
            poll.register(self._listener, select.POLLIN)
            poll.register(self._pending, select.POLLIN)
        before = time.monotonic()
        for descriptor, _ in poll.poll(HEARTBEAT_SECONDS * 1000):
            if descriptor in running:
                self._read_messages(running[descriptor])
        if accepting:  # After the children's messages, so that no probe gets a stale answer.
            self._hand_out_connections()
        self._kill_hung(was_paused=time.monotonic() - before > 4 * HEARTBEAT_SECONDS)

    def _hand_out_connections(self) -> None:
        if not any(child.ready for child in self._http):
            return
        for client in accept_waiting(self._listener):
            self._pending.add(client)
            self._hand_out_pending()
        self._hand_out_pending(everything=self._stopping)

    def _hand_out_pending(self, everything: bool = False) -> None:
        """Round robin: the kernel would give one process most of the kept-alive connections."""
        ready = self._all_up and not self._stopping
        for client in self._pending.take_due(everything):
            if ready and answer_if_probe(client, self._settings.access_log):
                continue
            child = min((c for c in self._http if c.ready), key=lambda c: len(c.control.unsent))
            self._http.remove(child)
            self._http.append(child)
            child.control.send("connection", [client.detach()])

    def _read_messages(self, child: Child) -> None:
        child.control.flush()
        try:
            for message, descriptors in child.control.receive():
                self._handle(child, message, descriptors)
        except EOFError:
            self._replace(child)

    def _handle(self, child: Child, message: Message, descriptors: list[int]) -> None:
        match message["kind"]:
            case "alive":
                child.healthy_until = message["until"]
            case "ready":
                self._on_ready(child, message)
            case "channels" if isinstance(child, FeedingChild):
                child.channels = message["count"]
                self._publish_state()
            case "failed":
                child.reason = message["reason"]
            case "reserve":
                self._budget.reserve(child.control, message["number"], message["pixels"])
            case "release":
                self._budget.release(child.control, message["number"])
            case "quarantine":
                self._quarantine.add(message["size"], message["sha256"])
                self._tell_http(**message)
            case "stream":
                self._publish_stream(message["report"])
            case "listen" | "snapshot":
                self._streams.forward(message, descriptors)

    def _on_ready(self, child: Child, message: Message) -> None:
        child.ready, child.failed_starts, child.healthy_until = True, 0, time.monotonic()
        if isinstance(child, InferenceChild):
            self._summary, needed_mb = message["summary"], 1 + (message["image_bytes"] >> 20)
            if needed_mb > self._settings.shared_memory_mb:
                raise FusedetError(
                    f"One image needs {needed_mb} MB of shared memory. Raise --shared-memory-mb."
                )
        elif isinstance(child, HttpChild):
            for report in self._streams.reports.values():
                child.control.send("stream", report=report)
            for size, sha256 in self._quarantine.fingerprints:
                child.control.send("quarantine", size=size, sha256=sha256)
        for feeder in self._feeding:
            for inference in feeder.feeds:
                if child in (feeder, inference) and feeder.ready and inference.ready:
                    ends = socket.socketpair()
                    feeder.control.send("channel", [ends[0].detach()])
                    inference.control.send("channel", [ends[1].detach(), os.dup(feeder.arena)])

    def _replace(self, child: Child) -> None:
        with suppress(subprocess.TimeoutExpired):
            child.process.wait(1)  # for its own status
        child.failed_starts += not child.ready
        status = child.stop()
        self._budget.release(child.control)
        if self._stopping:
            return
        cause = child.reason or f"The {child.role} process {describe_exit(status)}."
        if not self._has_been_up or child.failed_starts >= _MAX_FAILED_STARTS:
            raise FusedetError(cause)
        _log.error("%s Starting another.", cause)
        self._restarts[child.role] += 1
        self._publish_state()
        if isinstance(child, StreamChild):
            for report in self._streams.reports_after_exit(child, cause):
                self._publish_stream(report)
        child.start()

    def _kill_hung(self, was_paused: bool) -> None:
        now, limit = time.monotonic(), self._settings.hang_timeout
        for child in self._children:
            if was_paused:  # The children may have been paused too.
                child.healthy_until = now
            elif child.ready and now - child.healthy_until > limit:
                child.reason = f"The {child.role} process hung for {limit:g} s (--hang-timeout)."
                child.process.kill()

    def _publish_state(self) -> None:
        # Stream processes count only at start-up, when they check their streams against the models.
        needed = self._http if self._has_been_up else self._feeding
        all_up = all(child.ready for child in self._inference)
        all_up = all_up and all(child.is_connected for child in needed)
        self._tell_http("state", all_up=all_up, restarts=self._restarts)
        if all_up and not self._all_up and not self._stopping:
            _log.info("Ready on %s: %s", url_of(self._listener), self._summary)
        self._all_up, self._has_been_up = all_up, self._has_been_up or all_up

    def _publish_stream(self, report: Message) -> None:
        self._streams.reports[report["name"]] = report
        self._tell_http("stream", report=report)

    def _tell_http(self, kind: str, **fields: object) -> None:
        for child in self._http:
            if child.ready:
                child.control.send(kind, (), **fields)
