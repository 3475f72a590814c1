"""Chooses which of a connection's frames are detected: those that `fps` wants, unless stale."""

import math
import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fusedet.core.errors import BadVideo
from fusedet.streams.backlog import Arrival
from fusedet.streams.connection import Connection
from fusedet.streams.decoding import Picture, StreamDecoder
from fusedet.streams.timeline import Timeline
from fusedet.vision.frames import GpuFrame

MAX_WAIT_SECONDS = 0.25  # After this, a frame gives way to a newer one.
_STAMP_ERROR = 0.002  # Timestamps are often rounded to milliseconds.


class Frame(NamedTuple):
    image: np.ndarray | GpuFrame
    number: int  # among all of the connection's frames
    time: float  # in seconds, from its first frame
    arrived: float  # by time.monotonic, of the last packet that it needed
    dropped: int  # the wanted frames that were left out just before it


class _Decoded(NamedTuple):
    picture: Picture
    number: int
    time: float
    arrived: float
    slot: int  # `fps` wants the first frame in each


class FrameReader:
    def __init__(self, connection: Connection, fps: float | None, name: str, on_gpu: bool) -> None:
        self._connection, self._fps, self._name, self._on_gpu = connection, fps, name, on_gpu
        self._decoder: StreamDecoder | None = None
        self._next_packet, self._last_number, self._last_slot = 0, -1, -1
        self._undecoded_since: float | None = None
        self.count, self.time, self.is_finished = 0, 0.0, False

    def has_work(self) -> bool:
        return bool(self._connection.backlog) or self._connection.has_ended

    def read(self, limit: int) -> list[Frame]:
        """Decodes what is waiting, until it has `limit` frames. Raises BadVideo for garbage."""
        stale_before = time.monotonic() - MAX_WAIT_SECONDS
        self._connection.backlog.skip_to(stale_before)
        chosen: list[_Decoded] = []
        for group in self._decode_waiting():
            for each in group:
                if chosen and chosen[-1].arrived < stale_before:
                    chosen.pop()
                if each.slot > (chosen[-1].slot if chosen else self._last_slot):
                    chosen.append(each)
            if len(chosen) >= limit and chosen[-1].arrived >= stale_before:
                break
        return list(map(self._finish, chosen))

    def _decode_waiting(self) -> Iterator[list[_Decoded]]:
        connection = self._connection
        has_ended = connection.has_ended  # Read first, or the last packets could be missed.
        while arrival := connection.backlog.take():
            yield self._decode(arrival)
        self.is_finished = has_ended
        if has_ended and self._decoder:
            yield [self._place(each, time.monotonic()) for each in self._decoder.decode(None)]

    def _decode(self, arrival: Arrival) -> list[_Decoded]:
        packet, number, arrived = arrival
        if self._decoder is None:
            self._decoder = StreamDecoder(self._connection.format.track, self._name, self._on_gpu)
            self._timeline = Timeline(self._connection.format.period, missed=number)
        elif number > self._next_packet:
            self.count += len(self._decoder.decode(None))
        self.count, self._next_packet = self.count + number - self._next_packet, number + 1
        pictures = self._decoder.decode(packet)
        self._undecoded_since = None if pictures else self._undecoded_since or arrived
        if arrived - (self._undecoded_since or arrived) > (timeout := self._connection.timeout):
            raise BadVideo(
                f"The source sent nothing that can be decoded for {timeout:g} s (timeout)."
            )
        return [self._place(each, arrived) for each in pictures]

    def _place(self, picture: Picture, arrived: float) -> _Decoded:
        video = self._connection.format
        stamp = None if picture.pts is None else picture.pts * video.tick
        self.time = self._timeline.advance(stamp if video.has_timestamps else arrived)
        number, self.count = self.count, self.count + 1
        slot = math.floor((self.time + _STAMP_ERROR) * self._fps) if self._fps else number
        return _Decoded(picture, number, self.time, arrived, slot)

    def _finish(self, decoded: _Decoded) -> Frame:
        picture, number, seconds, arrived, slot = decoded
        # The source may be slower than `fps`, and then some slots have no frame.
        dropped = min(number - self._last_number, slot - self._last_slot) - 1
        self._last_number, self._last_slot = number, slot
        return Frame(picture.model_input(), number, seconds, arrived, dropped)
