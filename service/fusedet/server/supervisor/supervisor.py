"""The first process: starts and joins the others, deals out connections, restarts what fails."""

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
from fusedet.ipc.pixel_budget import PixelBank
from fusedet.ipc.quarantine import Quarantine
from fusedet.loader.devices import VisibleGpu
from fusedet.loader.options import LoadOptions
from fusedet.server.metrics.shared import table_bytes
from fusedet.server.settings import ServerSettings
from fusedet.server.supervisor.children import Child, HttpChild, InferenceChild
from fusedet.server.supervisor.listener import accept_waiting, listen, url_of
from fusedet.server.supervisor.pending import PendingConnections
from fusedet.server.supervisor.probes import answer_if_probe

_log = logging.getLogger(__name__)
_MAX_FAILED_STARTS = 3


def serve(settings: ServerSettings, options: LoadOptions, gpus: list[VisibleGpu]) -> None:
    """Returns after SIGTERM or SIGINT, once accepted requests are answered."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    models = [model.name for model in options.models]
    table = create_shared_memory(table_bytes(settings.http_processes, len(models)))
    with listen(settings.host, settings.port) as listener:
        http = [
            HttpChild(slot, settings, table, models, gpus)
            for slot in range(settings.http_processes)
        ]
        inference = [InferenceChild(options, gpu.name) for gpu in gpus] or [
            InferenceChild(options, None)
        ]
        Supervisor(settings, listener, http, inference).run()


class Supervisor:
    def __init__(
        self,
        settings: ServerSettings,
        listener: socket.socket,
        http: list[HttpChild],
        inference: list[InferenceChild],
    ) -> None:
        self._settings, self._listener, self._pending = settings, listener, PendingConnections()
        self._http, self._inference = deque(http), inference
        self._children: list[Child] = [*inference, *http]
        self._bank, self._suspects = PixelBank(settings.max_pixels), Quarantine()
        self._restarts = Counter({"http": 0, "inference": 0})
        self._whole = self._has_been_whole = self._stopping = False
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
        self._deal_connections()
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
        if dealing := not self._stopping and any(
            child.ready and not child.control.unsent for child in self._http
        ):
            poll.register(self._listener, select.POLLIN)
            poll.register(self._pending, select.POLLIN)
        before = time.monotonic()
        for descriptor, _ in poll.poll(HEARTBEAT_SECONDS * 1000):
            if descriptor in running:
                self._attend(running[descriptor])
        if dealing:  # After the children's news, so that no probe is answered on an old state.
            self._deal_connections()
        self._kill_hung(was_paused=time.monotonic() - before > 4 * HEARTBEAT_SECONDS)

    def _deal_connections(self) -> None:
        if not any(child.ready for child in self._http):
            return
        for client in accept_waiting(self._listener):
            self._pending.enter(client)
            self._empty_lobby()
        self._empty_lobby(everyone=self._stopping)

    def _empty_lobby(self, everyone: bool = False) -> None:
        """In turn: left to the kernel, one process gets most of the kept-alive connections."""
        ready = self._whole and not self._stopping
        for client in self._pending.leaving(everyone):
            if ready and answer_if_probe(client, self._settings.access_log):
                continue
            child = min((c for c in self._http if c.ready), key=lambda c: len(c.control.unsent))
            self._http.remove(child)
            self._http.append(child)
            child.control.send("connection", [client.detach()])

    def _attend(self, child: Child) -> None:
        child.control.flush()
        try:
            for message, _ in child.control.receive():
                self._handle(child, message)
        except EOFError:
            self._replace(child)

    def _handle(self, child: Child, message: Message) -> None:
        match message["kind"]:
            case "alive":
                child.healthy_until = message["until"]
            case "ready":
                self._welcome(child, message)
            case "linked" if isinstance(child, HttpChild):
                child.links = message["count"]
                self._publish_state()
            case "failed":
                child.reason = message["reason"]
            case "borrow":
                self._bank.ask(child.control, message["loan"], message["pixels"])
            case "settle":
                self._bank.settle(child.control, message["loan"])
            case "suspect":
                self._suspects.add(message["size"], message["sha256"])
                self._tell_http(**message)

    def _welcome(self, child: Child, message: Message) -> None:
        child.ready, child.failed_starts, child.healthy_until = True, 0, time.monotonic()
        if isinstance(child, InferenceChild):
            self._summary, needed_mb = message["summary"], 1 + (message["picture_bytes"] >> 20)
            if needed_mb > self._settings.shared_memory_mb:
                raise FusedetError(
                    f"One picture needs {needed_mb} MB of shared memory. Raise --shared-memory-mb."
                )
        else:
            for size, sha256 in self._suspects.known:
                child.control.send("suspect", size=size, sha256=sha256)
        for http in self._http:
            for inference in self._inference:
                if child in (http, inference) and http.ready and inference.ready:
                    ends = socket.socketpair()
                    http.control.send("link", [ends[0].detach()])
                    inference.control.send("link", [ends[1].detach(), os.dup(http.arena)])

    def _replace(self, child: Child) -> None:
        with suppress(subprocess.TimeoutExpired):
            child.process.wait(1)  # for its own status
        child.failed_starts += not child.ready
        status = child.stop()
        self._bank.settle(child.control)
        if self._stopping:
            return
        cause = child.reason or f"The {child.role} process {describe_exit(status)}."
        if not self._has_been_whole or child.failed_starts >= _MAX_FAILED_STARTS:
            raise FusedetError(cause)
        _log.error("%s Starting another.", cause)
        self._restarts[child.role] += 1
        self._publish_state()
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
        whole = all(child.ready for child in self._children)
        whole = whole and all(child.links == len(self._inference) for child in self._http)
        self._tell_http("state", whole=whole, restarts=self._restarts)
        if whole and not self._whole and not self._stopping:
            _log.info("Ready on %s: %s", url_of(self._listener), self._summary)
        self._whole, self._has_been_whole = whole, self._has_been_whole or whole

    def _tell_http(self, kind: str, **fields: object) -> None:
        for child in self._http:
            if child.ready:
                child.control.send(kind, (), **fields)
