"""Bounds what one HTTP process holds: bytes of bodies, and images not yet answered."""

from starlette.types import Receive

from fusedet.core.errors import Refusal
from fusedet.server.http.deadline import departure
from fusedet.server.settings import ServerSettings

_SPARE_BODY_BYTES = 48_000_000


class Admission:
    """When the limits are reached, a model that holds less than its equal part is still let in."""

    def __init__(self, settings: ServerSettings, models: int) -> None:
        self.settings, self.models = settings, models
        self.max_images = -(-settings.max_queue // settings.http_processes)
        self.max_bytes = settings.max_body_bytes + _SPARE_BODY_BYTES
        self.images = self.bytes = 0
        self.images_of, self.bytes_of = [0] * models, [0] * models


class Share:
    """One request's part of the limits, held until the block ends."""

    def __init__(self, admission: Admission, model: int) -> None:
        self._all, self._model, self._images, self._bytes = admission, model, 0, 0

    def __enter__(self) -> None:
        self.add_images(0)  # Refusing before the body is read is cheapest.

    def __exit__(self, *_: object) -> None:
        everyone = self._all
        everyone.images -= self._images
        everyone.images_of[self._model] -= self._images
        everyone.bytes -= self._bytes
        everyone.bytes_of[self._model] -= self._bytes

    def add_images(self, count: int) -> None:
        """A request is taken whole if there is any room, so that a large one is not starved."""
        everyone, most = self._all, self._all.max_images
        if everyone.images >= most and everyone.images_of[self._model] * everyone.models >= most:
            raise Refusal("overloaded", "The queue is full (--max-queue). Try again shortly.")
        everyone.images += count
        everyone.images_of[self._model] += count
        self._images += count

    def add_bytes(self, count: int) -> None:
        everyone = self._all
        self._bytes += count
        everyone.bytes += count
        everyone.bytes_of[self._model] += count
        if (
            everyone.bytes > everyone.max_bytes
            and everyone.bytes_of[self._model] * everyone.models > _SPARE_BODY_BYTES
        ):
            raise Refusal(
                "overloaded", "Too many large uploads are in progress. Try again shortly."
            )

    async def read_body(self, receive: Receive, declared_size: int) -> bytes:
        """Counts bytes as they come, so that a slow client holds only what it has sent."""
        self.check_size(declared_size)
        chunks, more = [], True
        while more:
            message = await receive()
            if message["type"] != "http.request":
                raise departure()
            chunks.append(chunk := message["body"])
            more = message["more_body"]
            self.check_size(self._bytes + len(chunk))
            self.add_bytes(len(chunk))
        return b"".join(chunks)

    def check_size(self, size: int) -> None:
        settings = self._all.settings
        if size > settings.max_body_bytes:
            raise Refusal(
                "body_too_large",
                f"The body is over {settings.max_body_mb:g} MB (--max-body-mb). Send less.",
            )
