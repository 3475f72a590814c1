"""A stream's events and snapshots, which HTTP processes read from sockets."""

import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
import orjson
from PIL import Image

from fusedet.tasks.base import ImageTask
from fusedet.vision.drawing import encode_image
from fusedet.vision.frames import GpuFrame, pixels_of

_MAX_UNSENT_BYTES = 1 << 20
_drawing = ThreadPoolExecutor(1, "snapshot")  # One, so that viewers cannot starve the decoders.


class Shown(NamedTuple):
    """A frame with its result."""

    task: ImageTask[Any]
    image: np.ndarray | GpuFrame
    result: Any

    def jpeg(self, width: int | None) -> bytes:
        task, pixels, result = self.task, pixels_of(self.image), self.result
        image = task.draw(pixels, result) if task.can_draw else Image.fromarray(pixels)
        if width:
            image.thumbnail((min(width, image.width), image.height), Image.Resampling.BOX)
        return encode_image(image, "jpeg")


class Outputs:
    def __init__(self) -> None:
        self._listeners: list[asyncio.Transport] = []
        self._has_ended, self._drawing = False, asyncio.Lock()
        self._latest: Shown | None = None
        self._snapshot: tuple[int | None, asyncio.Future[bytes]] | None = None  # of the latest

    def publish(self, shown: Shown, **fields: object) -> None:
        """Never waits: an HTTP process that does not read misses the event."""
        self._latest, self._snapshot = shown, None
        self._listeners = [each for each in self._listeners if not each.is_closing()]
        if self._listeners:
            event = fields | {
                "shape": shown.result.shape,
                "results": shown.task.to_json(shown.result),
            }
            line = orjson.dumps(event, option=orjson.OPT_APPEND_NEWLINE)
            for listener in self._listeners:
                if listener.get_write_buffer_size() < _MAX_UNSENT_BYTES:
                    listener.write(line)

    def clear(self) -> None:
        """A camera that has gone must not seem to be there."""
        self._latest = self._snapshot = None

    def end(self) -> None:
        self._has_ended = True
        for listener in self._listeners:
            listener.close()

    async def add_listener(self, end: socket.socket) -> None:
        """It gets a line of JSON for each frame."""
        loop = asyncio.get_running_loop()
        transport, _ = await loop.create_unix_connection(asyncio.Protocol, sock=end)
        self._listeners = [each for each in self._listeners if not each.is_closing()]
        self._listeners.append(transport)
        if self._has_ended:
            transport.close()

    async def send_snapshot(self, end: socket.socket, width: int | None) -> None:
        """Sends a JPEG, or nothing if there is no frame, and hangs up."""
        loop = asyncio.get_running_loop()
        transport, _ = await loop.create_unix_connection(asyncio.Protocol, sock=end)
        with closing(transport):
            async with self._drawing:
                if transport.is_closing() or self._latest is None:
                    return
                if self._snapshot is None or self._snapshot[0] != width:
                    self._snapshot = width, loop.run_in_executor(_drawing, self._latest.jpeg, width)
                jpeg = await self._snapshot[1]
            if not transport.is_closing():
                transport.write(jpeg)
