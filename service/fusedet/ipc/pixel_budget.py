"""Limits the pixels that all HTTP processes together hold while they decode large images."""

import asyncio
import itertools
from collections.abc import Callable

from fusedet.ipc.control import ControlSocket


class PixelBudget:
    """The supervisor's side. It grants reservations in order, while they fit the limit."""

    def __init__(self, max_pixels: int) -> None:
        self._max_pixels = max_pixels
        self._waiting: dict[tuple[ControlSocket, int], int] = {}  # oldest first
        self._granted: dict[tuple[ControlSocket, int], int] = {}

    def reserve(self, process: ControlSocket, number: int, pixels: int) -> None:
        self._waiting[process, number] = pixels
        self._grant()

    def release(self, process: ControlSocket, number: int | None = None) -> None:
        """Drops a reservation, granted or not. With no number, drops all of the process's."""
        for table in (self._waiting, self._granted):
            for key in [key for key in table if key[0] is process and number in (None, key[1])]:
                del table[key]
        self._grant()

    def _grant(self) -> None:
        for (process, number), pixels in list(self._waiting.items()):
            if self._granted and sum(self._granted.values()) + pixels > self._max_pixels:
                return
            self._granted[process, number] = self._waiting.pop((process, number))
            process.send("granted", number=number)


class PixelBudgetClient:
    """An HTTP process's side."""

    def __init__(self, control: ControlSocket) -> None:
        self._control, self._numbers = control, itertools.count()
        self._waiting: dict[int, asyncio.Future[None]] = {}

    async def reserve(self, pixels: int) -> Callable[[], None]:
        """Waits until the supervisor grants the pixels. Returns the function that releases them."""
        number = next(self._numbers)
        self._waiting[number] = asyncio.get_running_loop().create_future()
        self._control.send("reserve", number=number, pixels=pixels)

        def release() -> None:
            self._control.send("release", number=number)

        try:
            await self._waiting[number]
        except asyncio.CancelledError:
            release()
            raise
        finally:
            del self._waiting[number]
        return release

    def on_granted(self, number: int) -> None:
        if (waiting := self._waiting.get(number)) and not waiting.done():
            waiting.set_result(None)
