"""The first process. It starts, connects and restarts the others, and hands out connections."""

import logging
import os
import select
import signal
import socket
import subprocess
import time
from collections import Counter, deque
from collections.abc import Mapping
from contextlib import suppress
from functools import partial

from fusedet.core.errors import FusedetError, Refusal
from fusedet.core.processes import describe_exit
from fusedet.ipc.control import HEARTBEAT_SECONDS, ControlSocket, Message
from fusedet.ipc.pixel_budget import PixelBudget
from fusedet.repository.models import Model
from fusedet.scheduler.quarantine import Quarantine
from fusedet.server.settings import ServerSettings
from fusedet.server.supervisor.children import (
    Child,
    FeedingChild,
    HttpChild,
    InferenceChild,
    KeptFile,
    StreamChild,
)
from fusedet.server.supervisor.listener import accept_waiting, url_of
from fusedet.server.supervisor.pending import PendingConnections
from fusedet.server.supervisor.probes import answer_if_probe
from fusedet.server.supervisor.reloading import Reloader, Request
from fusedet.server.supervisor.rollout import Rollout
from fusedet.server.supervisor.streams import StreamDirectory

_log = logging.getLogger(__name__)
_MAX_FAILED_STARTS = 3


class Supervisor:
    def __init__(
        self,
        settings: ServerSettings,
        listener: socket.socket,
        http: list[HttpChild],
        streams: StreamDirectory,
        rollout: Rollout,
        reloader: Reloader,
    ) -> None:
        self._settings, self._listener, self._pending = settings, listener, PendingConnections()
        self._http, self._rollout, self._reloader = deque(http), rollout, reloader
        self._streams, self._feeding = streams, [*http, *streams.children]
        self._budget, self._quarantine = PixelBudget(settings.max_pixels), Quarantine()
        self._restarts = Counter({"inference": 0} | {child.role: 0 for child in self._feeding})
        self._all_up = self._has_been_up = self._stopping = False
        self._signals, self._summary = 0, ""

    @property
    def _children(self) -> list[Child]:
        return [*self._rollout.children, *self._feeding]

    def run(self, models: Mapping[str, Model]) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._note_signal)
        signal.signal(signal.SIGHUP, lambda *_: self._reloader.request())
        _log.info("Starting on %s", url_of(self._listener))
        try:
            self._rollout.begin(models)
            for feeder in self._feeding:
                feeder.start()
            while not self._signals:
                self._step()
                self._follow_reloads()
            self._drain()
        finally:
            for child in self._children:
                if child.running:
                    child.stop()

    def _follow_reloads(self) -> None:
        feeders, number = [c for c in self._feeding if c.ready], self._rollout.current.number
        has_switched = all(child.generation == number for child in feeders)
        self._rollout.retire(has_switched and not any(child.earlier_work for child in feeders))
        if self._has_been_up:
            self._reloader.step(has_switched, self._publish_served)

    def _note_signal(self, *_: object) -> None:
        self._signals += 1

    def _drain(self) -> None:
        _log.info("Stopping: finishing accepted requests. Signal again to stop at once.")
        self._stopping = True
        self._reloader.cancel()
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
            if descriptor in running and running[descriptor].running:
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
                child.channels, child.generation = message["count"], message["generation"]
                child.earlier_work = message["earlier"]
                self._publish_state()
            case "loading" if isinstance(child, InferenceChild):
                child.loading = message["name"]
            case "kept" if isinstance(child, InferenceChild) and descriptors:
                child.kept[message["name"]] = KeptFile(descriptors[0])
            case "reload":
                answer = partial(self._answer_reload, child.control, message["number"])
                if self._stopping:
                    return answer(Refusal("not_ready", "fusedet is stopping."))
                self._reloader.request(Request(message["name"], message["unload"], answer))
            case "invalid" if not (self._has_been_up or self._settings.keep_going):
                raise FusedetError(message["reason"])
            case "failed":
                child.reason = message["reason"]
            case "reserve":
                self._budget.reserve(child.control, message["number"], message["pixels"])
            case "release":
                self._budget.release(child.control, message["number"])
            case "quarantine":
                self._quarantine.add(message["size"], message["sha256"])
                self._tell_http(**message)
            case "stream" if self._streams.has(message["report"]["name"]):
                self._publish_stream(message["report"])
            case "listen" | "snapshot":
                self._streams.forward(message, descriptors)

    @staticmethod
    def _answer_reload(control: ControlSocket, number: int, refusal: Refusal | None) -> None:
        control.send("reloaded", number=number, refusal=refusal and (refusal.code, str(refusal)))

    def _on_ready(self, child: Child, message: Message) -> None:
        child.ready, child.failed_starts, child.healthy_until = True, 0, time.monotonic()
        rollout, newcomers = self._rollout, [child]
        if isinstance(child, FeedingChild):
            self._send_served(child)
        if isinstance(child, HttpChild):
            for size, sha256 in self._quarantine.fingerprints:
                child.control.send("quarantine", size=size, sha256=sha256)
        if rollout.candidate and child in (candidates := rollout.candidate.children):
            if not all(each.ready for each in candidates):
                return
            rollout.promote(message["default"])
            self._summary, newcomers = message["summary"], [*candidates]
            self._publish_served()
        for feeder in self._feeding if rollout.current.number else ():
            for inference in map(rollout.current.children.__getitem__, feeder.gpus):
                if {feeder, inference} & {*newcomers} and feeder.ready and inference.ready:
                    ends, number = socket.socketpair(), rollout.current.number
                    feeder.control.send("channel", [ends[0].detach()], generation=number)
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
        if isinstance(child, InferenceChild) and child not in self._rollout.current.children:
            if self._rollout.candidate and child in self._rollout.candidate.children:
                self._rollout.reject(child, cause)
                self._publish_served()
            return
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
        all_up = all(child.ready for child in self._rollout.current.children)
        all_up = all_up and all(child.is_connected for child in needed)
        self._tell_http("state", all_up=all_up, restarts=self._restarts)
        if all_up and not self._all_up and not self._stopping:
            _log.info("Ready on %s: %s", url_of(self._listener), self._summary)
        self._all_up, self._has_been_up = all_up, self._has_been_up or all_up

    def _publish_served(self) -> None:
        for child in self._feeding:
            if child.ready:
                self._send_served(child)

    def _send_served(self, child: FeedingChild) -> None:
        served: dict[str, object] = {"names": self._rollout.names}
        if isinstance(child, StreamChild):
            served["streams"] = [each.model_dump() for each in child.streams]
        else:
            served |= {"keys": self._reloader.keys, "failures": self._rollout.failures}
            served["streams"] = list(self._streams.reports.values())
        child.control.send_large("served", served)

    def _publish_stream(self, report: Message) -> None:
        self._streams.reports[report["name"]] = report
        self._tell_http("stream", report=report)

    def _tell_http(self, kind: str, **fields: object) -> None:
        for child in self._http:
            if child.ready:
                child.control.send(kind, (), **fields)
