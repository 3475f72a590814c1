"""Bounds what one HTTP process holds: bytes of bodies, and images not yet answered."""

from starlette.types import Receive

from fusedet.api.deadline import departure
from fusedet.api.settings import HttpSettings
from fusedet.errors import Refusal

_SPARE_BODY_BYTES = 48_000_000


class Admission:
    def __init__(self, settings: HttpSettings) -> None:
        self.settings = settings
        self.max_images = -(-settings.max_queue // settings.http_processes)
        self.max_bytes = settings.max_body_bytes + _SPARE_BODY_BYTES
        self.images = self.bytes = 0


class Share:
    """One request's part of the limits, held until the block ends."""

    def __init__(self, admission: Admission) -> None:
        self._all, self._images, self._bytes = admission, 0, 0

    def __enter__(self) -> "Share":
        self.add_images(0)  # Refusing before the body is read is cheapest.
        return self

    def __exit__(self, *_: object) -> None:
        self._all.images -= self._images
        self._all.bytes -= self._bytes

    def add_images(self, count: int) -> None:
        """A request is taken whole if there is any room, so that a large one is not starved."""
        if self._all.images >= self._all.max_images:
            raise Refusal("overloaded", "The queue is full (--max-queue). Try again shortly.")
        self._all.images += count
        self._images += count

    async def read_body(self, receive: Receive, declared_size: int) -> bytes:
        """Counts bytes as they come, so that a slow client holds only what it has sent."""
        self._check_size(declared_size)
        chunks, more = [], True
        while more:
            message = await receive()
            if message["type"] != "http.request":
                raise departure()
            chunks.append(chunk := message["body"])
            more = message["more_body"]
            self._bytes += len(chunk)
            self._all.bytes += len(chunk)
            self._check_size(self._bytes)
            if self._all.bytes > self._all.max_bytes:
                raise Refusal(
                    "overloaded", "Too many large uploads are in progress. Try again shortly."
                )
        return b"".join(chunks)

    def _check_size(self, size: int) -> None:
        settings = self._all.settings
        if size > settings.max_body_bytes:
            raise Refusal(
                "body_too_large",
                f"The body is over {settings.max_body_mb:g} MB (--max-body-mb). Send less.",
            )
