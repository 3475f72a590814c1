"""The one queue of an inference process, which all HTTP processes feed."""

import itertools
import mmap
import os
import select
import socket
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from fusedet.ipc.wire import CANCELLED, Handshake, frame, frame_reply
from fusedet.runtime.backend import Backend
from fusedet.runtime.jobs import job_type


class Peer:
    """One HTTP process. Its images stay mapped while a batch or the queue refers to this."""

    def __init__(self, end: socket.socket, arena: int, backend: Backend) -> None:
        self.socket, self.unread = end, b""
        self._sending = threading.Lock()
        memory = np.frombuffer(mmap.mmap(arena, 0), np.uint8)
        self.arena_address: int = memory.ctypes.data
        unpin = backend.pin(self.arena_address, memory.size) if backend.pin else None
        weakref.finalize(self, _release, end, unpin, memory).atexit = False

    def send(self, data: bytes) -> None:
        with self._sending, suppress(ConnectionError):
            self.socket.sendall(data)


def _release(end: socket.socket, unpin: Callable[[], object] | None, _memory: np.ndarray) -> None:
    end.close()
    if unpin:
        unpin()


@dataclass(frozen=True)
class Batch:
    jobs: np.ndarray  # ordered by link
    peers: dict[int, Peer]


class JobQueue:
    """There is no timer and no dispatching thread: free workers take turns to read what waits."""

    def __init__(self, backend: Backend) -> None:
        self._backend, self._models = backend, backend.info.models
        self._type = job_type(backend.info.max_classes)
        self._waiting = np.empty(0, self._type)
        self._peers: dict[int, Peer] = {}  # replaced, never changed, since batches keep it
        self._links: dict[int, int] = {}  # by descriptor
        self._next_link = itertools.count()
        self._poll = select.epoll()
        self._changing_peers = threading.Lock()
        self._turns = list(range(len(self._models)))  # the model that has waited longest is first

    def attach(self, end: int, arena: int) -> None:
        """Takes over both descriptors."""
        link, peer = next(self._next_link), Peer(socket.socket(fileno=end), arena, self._backend)
        os.close(arena)
        with self._changing_peers:
            self._peers, self._links[end] = self._peers | {link: peer}, link
        greeting = Handshake(info=self._backend.info, link=link, arena_address=peer.arena_address)
        peer.send(frame(greeting.model_dump_json().encode()))
        self._poll.register(end, select.EPOLLIN)

    def has_jobs(self) -> bool:
        """Like `take`, for the worker whose turn it is."""
        self._read(timeout=0)
        return bool(len(self._waiting))

    def take(self, polling: float = 0) -> Batch:
        """Waits for a job, at first without sleeping. Models take turns; oldest jobs go first."""
        if len(self._waiting):
            self._read(timeout=0)
        awake_until = time.monotonic() + polling
        while not len(self._waiting):
            self._read(timeout=0 if time.monotonic() < awake_until else None)
        waiting, first = self._waiting, self._models[0]
        if len(waiting) == 1:
            self._waiting = waiting[:0]
            return Batch(waiting, self._peers)
        if len(self._models) == 1 and not first.spec.layout.shares_iou:
            jobs, self._waiting = waiting[: first.max_batch], waiting[first.max_batch :]
        else:
            chosen = self._choose(waiting)
            jobs, self._waiting = waiting[chosen], waiting[~chosen]
        return Batch(jobs.take(jobs["link"].argsort(kind="stable")), self._peers)

    def _choose(self, waiting: np.ndarray) -> np.ndarray:
        index = next(index for index in self._turns if index in waiting["model"])
        self._turns.remove(index)
        self._turns.append(index)
        model, alike = self._models[index], waiting["model"] == index
        if model.spec.layout.shares_iou:
            alike &= waiting["iou"] == waiting["iou"][alike.argmax()]
        return alike & (alike.cumsum() <= model.max_batch)

    def _read(self, timeout: float | None) -> None:
        parts, gone = [], []
        for descriptor, _ in self._poll.poll(timeout):
            peer = self._peers[self._links[descriptor]]
            try:
                data = peer.socket.recv(1 << 16)
            except ConnectionError:
                data = b""
            if not data:
                gone.append(descriptor)
                continue
            data = peer.unread + data
            whole = len(data) - len(data) % self._type.itemsize
            parts.append(data[:whole])
            peer.unread = data[whole:]
        if parts:
            self._waiting = np.frombuffer(b"".join([self._waiting.tobytes(), *parts]), self._type)
            if not self._waiting["size"].all():
                self._cancel()
        for descriptor in gone:
            self._detach(descriptor)

    def _cancel(self) -> None:
        """A job that has left the queue gets its usual reply instead."""
        waiting = self._waiting
        keys = waiting["link"].astype(np.uint64) << np.uint64(32) | waiting["ticket"]
        is_order = waiting["size"] == 0
        is_named = np.isin(keys, keys[is_order])
        dropped, self._waiting = waiting[is_named & ~is_order], waiting[~is_named]
        for link in set(dropped["link"].tolist()):
            tickets = dropped["ticket"][dropped["link"] == link]
            counts = np.full(len(tickets), CANCELLED, np.int32)
            self._peers[link].send(frame_reply(tickets, counts, np.empty(0)))

    def _detach(self, descriptor: int) -> None:
        self._poll.unregister(descriptor)
        with self._changing_peers:
            link = self._links.pop(descriptor)
            self._peers = {key: peer for key, peer in self._peers.items() if key != link}
        self._waiting = self._waiting[self._waiting["link"] != link]
