"""An HTTP process's view of reloading, which the supervisor does."""

import asyncio
import itertools
from collections.abc import Mapping

from fusedet.core.errors import Refusal
from fusedet.ipc.control import ControlSocket, Message


class Reloads:
    def __init__(self, control: ControlSocket) -> None:
        self._control, self._numbers = control, itertools.count()
        self._waiting: dict[int, asyncio.Future[Message]] = {}
        self.failures: Mapping[str, str] = {}  # why each model's latest files cannot be loaded

    async def change(self, name: str, unload: bool) -> None:
        """Returns once every process has made the change, or raises a Refusal."""
        answer = self._waiting[number := next(self._numbers)] = asyncio.Future()
        self._control.send("reload", number=number, name=name, unload=unload)
        if refusal := (await answer)["refusal"]:
            raise Refusal(*refusal)

    def on_answer(self, message: Message) -> None:
        if not (answer := self._waiting.pop(message["number"])).done():
            answer.set_result(message)
