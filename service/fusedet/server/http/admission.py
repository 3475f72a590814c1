"""Limits what one HTTP process holds: the bytes of bodies, and images that are not yet answered."""

from collections import defaultdict
from dataclasses import dataclass

from fusedet.core.errors import Refusal
from fusedet.server.settings import ServerSettings

_SPARE_BODY_BYTES = 48_000_000


@dataclass(slots=True)
class Usage:
    images: int = 0
    bytes: int = 0


class Admission:
    """When the limits are reached, a model that holds less than its equal share is still let in."""

    def __init__(self, settings: ServerSettings, permits: set[object]) -> None:
        """`permits` will hold those that have not been released."""
        self.models, self.total, self.permits = 1, Usage(), permits
        self.max_images = -(-settings.max_queue // settings.http_processes)
        self.max_bytes = settings.max_body_bytes + _SPARE_BODY_BYTES
        self.by_model: defaultdict[str, Usage] = defaultdict(Usage)


class Permit:
    """One request's share of the limits, which it holds until `release`."""

    def __init__(self, admission: Admission, model: str) -> None:
        """Refuses at once if the queue is full, since that is cheapest before the body is read."""
        self._admission, self._total = admission, admission.total
        self._model, self._images, self._bytes = admission.by_model[model], 0, 0
        self.add_images(0)
        admission.permits.add(self)

    def release(self) -> None:
        self._admission.permits.discard(self)
        for usage in self._total, self._model:
            usage.images -= self._images
            usage.bytes -= self._bytes

    def add_images(self, count: int) -> None:
        """A request is taken whole if there is any room, so that a large one is not starved."""
        limit = self._admission.max_images
        if self._total.images >= limit and self._model.images * self._admission.models >= limit:
            raise Refusal("overloaded", "The queue is full (--max-queue). Try again shortly.")
        self._images += count
        self._total.images += count
        self._model.images += count

    def add_bytes(self, count: int) -> None:
        self._bytes += count
        self._total.bytes += count
        self._model.bytes += count
        if (
            self._total.bytes > self._admission.max_bytes
            and self._model.bytes * self._admission.models > _SPARE_BODY_BYTES
        ):
            raise Refusal(
                "overloaded", "Too many large uploads are in progress. Try again shortly."
            )
