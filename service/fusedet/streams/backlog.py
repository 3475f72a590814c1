"""The packets that wait between a source's thread and its decoder."""

import threading
from collections import deque
from typing import NamedTuple

import av

_MAX_BYTES = 32 << 20


class Arrival(NamedTuple):
    packet: av.Packet
    number: int  # A gap shows that packets were dropped.
    arrived: float  # by time.monotonic


class Backlog:
    """Decoding can resume only at a key frame, so packets are always dropped up to one."""

    def __init__(self) -> None:
        self._lock, self._waiting = threading.Lock(), deque[Arrival]()
        self._count = self._bytes = 0
        self._needs_key_frame = False

    def __len__(self) -> int:
        return len(self._waiting)

    def add(self, packet: av.Packet, arrived: float) -> None:
        with self._lock:
            if self._bytes > _MAX_BYTES:
                self._waiting.clear()
                self._bytes, self._needs_key_frame = 0, True
            if packet.is_keyframe or not self._needs_key_frame:
                self._waiting.append(Arrival(packet, self._count, arrived))
                self._bytes, self._needs_key_frame = self._bytes + packet.size, False
            self._count += 1

    def take(self) -> Arrival | None:
        with self._lock:
            return self._take() if self._waiting else None

    def skip_to(self, moment: float) -> None:
        """Drops what is not needed to decode the packets from `moment` on, or the last one."""
        with self._lock:
            unneeded = 0
            for position, (packet, _, arrived) in enumerate(self._waiting):
                if packet.is_keyframe:
                    unneeded = position
                if arrived >= moment:
                    break
            for _ in range(unneeded):
                self._take()

    def _take(self) -> Arrival:
        oldest = self._waiting.popleft()
        self._bytes -= oldest.packet.size
        return oldest
