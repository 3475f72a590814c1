"""Bounds the pixels that all HTTP processes together hold while decoding large images."""

import asyncio
import itertools
from collections.abc import Callable

from fusedet.ipc.control import ControlSocket


class PixelBank:
    """In the supervisor, which takes back the loans of a process that dies."""

    def __init__(self, pixels: int) -> None:
        self._pixels = pixels
        self._asked: dict[tuple[ControlSocket, int], int] = {}  # oldest first
        self._lent: dict[tuple[ControlSocket, int], int] = {}

    def ask(self, borrower: ControlSocket, loan: int, pixels: int) -> None:
        self._asked[borrower, loan] = pixels
        self._lend()

    def settle(self, borrower: ControlSocket, loan: int | None = None) -> None:
        """One loan or wish, or all of them."""
        for book in (self._asked, self._lent):
            for key in [key for key in book if key[0] is borrower and loan in (None, key[1])]:
                del book[key]
        self._lend()

    def _lend(self) -> None:
        for (borrower, loan), pixels in list(self._asked.items()):
            if self._lent and sum(self._lent.values()) + pixels > self._pixels:
                return
            self._lent[borrower, loan] = self._asked.pop((borrower, loan))
            borrower.send("lent", loan=loan)


class PixelBorrower:
    """In an HTTP process."""

    def __init__(self, control: ControlSocket) -> None:
        self._control, self._numbers = control, itertools.count()
        self._waiting: dict[int, asyncio.Future[None]] = {}

    async def borrow(self, pixels: int) -> Callable[[], None]:
        """Returns the means to give them back."""
        loan = next(self._numbers)
        self._waiting[loan] = asyncio.get_running_loop().create_future()
        self._control.send("borrow", loan=loan, pixels=pixels)

        def give_back() -> None:
            self._control.send("settle", loan=loan)

        try:
            await self._waiting[loan]
        except asyncio.CancelledError:
            give_back()
            raise
        finally:
            del self._waiting[loan]
        return give_back

    def lent(self, loan: int) -> None:
        if (waiting := self._waiting.get(loan)) and not waiting.done():
            waiting.set_result(None)
