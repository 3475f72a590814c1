"""What the routes of one HTTP process share, and the way to run a job."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from fusedet.core.errors import Refusal
from fusedet.ipc.arena import Arena
from fusedet.ipc.channel import Answer
from fusedet.ipc.control import ControlSocket
from fusedet.ipc.pixel_budget import PixelBorrower
from fusedet.ipc.quarantine import Quarantine, fingerprint
from fusedet.pipeline.registry import Catalog
from fusedet.runtime.backend import BackendInfo
from fusedet.scheduler.remote import Dispatcher
from fusedet.server.http.admission import Admission
from fusedet.server.http.api_keys import ApiKeys
from fusedet.server.http.decoder import Pictures
from fusedet.server.metrics.metrics import Metrics
from fusedet.server.settings import ServerSettings

_log = logging.getLogger(__name__)
_MAX_IMAGES_IN_TILES = 2  # at once, since one holds up to 80 MB of tiles
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class Service:
    def __init__(
        self, settings: ServerSettings, control: ControlSocket, arena: Arena, metrics: Metrics
    ) -> None:
        self.settings, self.metrics, self._control = settings, metrics, control
        self.admission, self.borrower, self.suspects = (
            Admission(settings, len(metrics.models)),
            PixelBorrower(control),
            Quarantine(),
        )
        self.dispatcher = Dispatcher(
            arena, self._on_link, self._on_crash, metrics.batch_size.observe
        )
        self.pictures = Pictures(settings, self.borrower, self.suspects, arena.size)
        # A body that may hold its API key is read within limits of its own.
        self.strangers, self.keys = Admission(settings, 1), ApiKeys(settings.api_keys)
        self.tiling = asyncio.Semaphore(_MAX_IMAGES_IN_TILES)
        self.whole = self.draining = False

    @property
    def ready(self) -> bool:
        return self.whole and self.dispatcher.link_count > 0 and not self.draining

    def catalog(self) -> Catalog:
        self.dispatcher.require_link()
        return self._catalog

    def note_times(
        self, start: float, prepared: float, answered: float, answer: Answer
    ) -> dict[str, float]:
        """Counts an image's stages, up to now. Returns its `speed`."""
        _, batch_seconds, inference = answer
        decode, preprocess = prepared - start, max(batch_seconds - inference, 0)
        postprocess, stages = time.monotonic() - answered, self.metrics.stages
        stages["decode"].observe(decode)
        stages["queue"].observe(max(answered - prepared - batch_seconds, 0))
        stages["preprocess"].observe(preprocess)
        stages["inference"].observe(inference)
        stages["postprocess"].observe(postprocess)
        return {
            "preprocess": round((decode + preprocess) * 1000, 3),
            "inference": round(inference * 1000, 3),
            "postprocess": round(postprocess * 1000, 3),
        }

    def _on_link(self, info: BackendInfo) -> None:
        self._catalog, self.metrics.info = Catalog(info), info
        self._control.send("linked", count=self.dispatcher.link_count)

    def _on_crash(self, uploads: list[bytes]) -> None:
        self._control.send("linked", count=self.dispatcher.link_count)
        for size, sha256 in set(map(fingerprint, uploads)):
            _log.warning(
                "An image was in flight when the inference process ended", extra={"sha256": sha256}
            )
            self._control.send("suspect", size=size, sha256=sha256)


async def for_each_image(
    images: Sequence[_Item], work: Callable[[_Item], Awaitable[_Result]]
) -> list[_Result]:
    """All at once. One bad image fails them all."""
    if len(images) == 1:
        return [await work(images[0])]

    async def numbered(number: int, image: _Item) -> _Result:
        try:
            return await work(image)
        except Refusal as error:
            raise Refusal(error.code, f"Image {number}: {error}") from None

    return await all_or_none([numbered(*each) for each in enumerate(images, 1)])


async def all_or_none(steps: Sequence[Awaitable[_Result]]) -> list[_Result]:
    tasks = [asyncio.ensure_future(step) for step in steps]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
