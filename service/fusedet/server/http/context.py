"""What every request for a model goes through: its model, its share of the limits, its body."""

import asyncio
import time

from starlette.types import Receive, Scope

from fusedet.server.http.admission import Share
from fusedet.server.http.bodies import Upload, is_raw, parse_body
from fusedet.server.http.deadline import Deadline
from fusedet.server.http.inference import Service
from fusedet.spec.model import Task

_SLOW_UPLOAD = (
    "upload_timeout",
    "The body did not arrive in {} s (--upload-timeout). Send it faster.",
)
_LATE = "deadline_exceeded", "There was no answer in {} s (--request-timeout). Try again."
_MAX_BODY_TO_PARSE_INLINE = 256 << 10


class Reader:
    """Use it inside `with reader.share:`."""

    def __init__(self, service: Service, scope: Scope, receive: Receive, share: Share) -> None:
        self._service, self._state, self._receive, self.share = (
            service,
            scope["state"],
            receive,
            share,
        )
        self.query: bytes = scope["query_string"]
        self.headers: dict[bytes, bytes] = self._state["headers"]

    async def read_body(self) -> bytes:
        start, seconds = time.monotonic(), self._service.settings.upload_timeout
        with Deadline(self._state["connection"], seconds, *_SLOW_UPLOAD):
            declared = int(self.headers.get(b"content-length", 0))
            body = await self.share.read_body(self._receive, declared)
        self._service.metrics.stages["upload"].observe(time.monotonic() - start)
        return body

    async def read_upload(self, part: str = "file") -> Upload:
        body, most = await self.read_body(), self._service.settings.max_images
        arguments = body, self.headers.get(b"content-type", b""), most, part
        if len(body) <= _MAX_BODY_TO_PARSE_INLINE or is_raw(body):
            return parse_body(*arguments)
        return await asyncio.to_thread(parse_body, *arguments)


class Exchange(Reader):
    def __init__(
        self, service: Service, scope: Scope, receive: Receive, name: str | None, task: Task | None
    ) -> None:
        """With no `name`, the model is the first for the task."""
        scope["state"]["model"] = ""  # so that clients' text never becomes a metric's label
        self.model = service.catalog().find(name, task)
        scope["state"]["model"] = self.model.name
        super().__init__(service, scope, receive, Share(service.admission, self.model.share))

    def running(self, images: int) -> Deadline:
        """Takes places in the queue, and limits the time of the block."""
        self.share.add_images(images)
        return Deadline(self._state["connection"], self._service.settings.request_timeout, *_LATE)
