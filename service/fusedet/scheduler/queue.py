"""The queue in front of a backend's workers, which other processes feed through channels."""

import itertools
import os
import select
import socket
import threading
import time
import weakref
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from fusedet.ipc.wire import CANCELLED, Handshake, frame, frame_reply
from fusedet.runtime.backend import BackendInfo, BatchOutput, Pin
from fusedet.runtime.jobs import job_type
from fusedet.scheduler.pinned import PinnedBuffer


class Peer:
    """The receiving end of a channel. Its arena stays mapped while a batch refers to this."""

    def __init__(self, end: socket.socket, arena: int, pin: Pin | None) -> None:
        self.socket, self.unread = end, b""
        self._sending, self._arena = threading.Lock(), PinnedBuffer(arena, 0, pin)
        self.arena_address: int = self._arena.memory.ctypes.data
        weakref.finalize(self, end.close).atexit = False

    def send(self, data: bytes) -> None:
        with self._sending, suppress(ConnectionError):
            self.socket.sendall(data)


@dataclass(frozen=True)
class Batch:
    jobs: np.ndarray  # ordered by channel
    peers: dict[int, Peer]


class QueueClosed(Exception):
    pass


class JobQueue:
    """Batches with no timer and no thread of its own: a free worker takes whatever is waiting."""

    def __init__(self, info: BackendInfo, pin: Pin | None = None) -> None:
        self._info, self._pin = info, pin
        self._kinds = {kind.id: kind for kind in info.job_kinds.values()}
        self._type = job_type(info.mask_classes)
        self._waiting = np.empty(0, self._type)
        self._peers: dict[int, Peer] = {}  # replaced, never changed, since batches keep it
        self._channels: dict[int, int] = {}  # by descriptor
        self._next_channel = itertools.count()
        self._poll = select.epoll()
        self._changing_peers = threading.Lock()
        self._turns = list(self._kinds)  # the model that has waited longest is first
        self._closed, self._closing = socket.socketpair()
        self._poll.register(self._closed, select.EPOLLIN)

    def attach(self, end: int, arena: int) -> None:
        """Opens a channel. Takes over the descriptors of its socket and its arena."""
        channel, peer = next(self._next_channel), Peer(socket.socket(fileno=end), arena, self._pin)
        os.close(arena)
        with self._changing_peers:
            self._peers, self._channels[end] = self._peers | {channel: peer}, channel
        handshake = Handshake(info=self._info, channel=channel, arena_address=peer.arena_address)
        peer.send(frame(handshake.model_dump_json().encode()))
        self._poll.register(end, select.EPOLLIN)

    def close(self) -> None:
        """Hangs up on every channel. From then on, `take` raises QueueClosed."""
        self._closing.close()
        for peer in self._peers.values():
            with suppress(OSError):
                peer.socket.shutdown(socket.SHUT_RDWR)

    def has_jobs(self) -> bool:
        """Only the worker that may call `take` may call this."""
        self._read(timeout=0)
        return bool(len(self._waiting))

    def take(self, polling: float = 0) -> Batch:
        """Waits for the next batch, spinning for the first `polling` seconds. One thread at a time.

        Models take turns, and each one's oldest jobs go first.
        """
        if len(self._waiting):
            self._read(timeout=0)
        awake_until = time.monotonic() + polling
        while not len(self._waiting):
            self._read(timeout=0 if time.monotonic() < awake_until else None)
        waiting, first = self._waiting, self._kinds[self._info.models[0].id]
        if len(waiting) == 1:
            self._waiting = waiting[:0]
            return Batch(waiting, self._peers)
        if not (first.shares_iou or np.count_nonzero(waiting["model"] != first.id)):
            jobs, self._waiting = waiting[: first.max_batch], waiting[first.max_batch :]
        else:
            chosen = self._choose(waiting)
            jobs, self._waiting = waiting[chosen], waiting[~chosen]
        return Batch(jobs.take(jobs["channel"].argsort(kind="stable")), self._peers)

    def _choose(self, waiting: np.ndarray) -> np.ndarray:
        model_id = next(model_id for model_id in self._turns if model_id in waiting["model"])
        self._turns.remove(model_id)
        self._turns.append(model_id)
        kind, alike = self._kinds[model_id], waiting["model"] == model_id
        if kind.shares_iou:
            alike &= waiting["iou"] == waiting["iou"][alike.argmax()]
        return alike & (alike.cumsum() <= kind.max_batch)

    def _read(self, timeout: float | None) -> None:
        parts, gone = [], []
        for descriptor, _ in self._poll.poll(timeout):
            if descriptor == self._closed.fileno():
                raise QueueClosed
            peer = self._peers[self._channels[descriptor]]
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
        """Drops the jobs that cancellations name. One that is running gets its usual reply."""
        waiting = self._waiting
        keys = waiting["channel"].astype(np.uint64) << np.uint64(32) | waiting["id"]
        is_cancellation = waiting["size"] == 0
        is_named = np.isin(keys, keys[is_cancellation])
        dropped, self._waiting = waiting[is_named & ~is_cancellation], waiting[~is_named]
        for channel in set(dropped["channel"].tolist()):
            job_ids = dropped["id"][dropped["channel"] == channel]
            counts = np.full(len(job_ids), CANCELLED, np.int32)
            self._peers[channel].send(frame_reply(job_ids, BatchOutput(counts, np.empty(0), 0)))

    def _detach(self, descriptor: int) -> None:
        self._poll.unregister(descriptor)
        with self._changing_peers:
            channel = self._channels.pop(descriptor)
            self._peers = {key: peer for key, peer in self._peers.items() if key != channel}
        self._waiting = self._waiting[self._waiting["channel"] != channel]
