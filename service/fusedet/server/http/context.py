"""One request, as an endpoint sees it."""

import asyncio
import contextlib
import time
from collections.abc import Mapping
from urllib.parse import parse_qsl

from starlette.types import Receive, Scope

from fusedet.core.errors import Refusal
from fusedet.server.access_log import log_request
from fusedet.server.http.admission import Admission, Permit
from fusedet.server.http.bodies import Upload, is_raw, parse_body
from fusedet.server.http.connection import Connection
from fusedet.server.http.deadline import Deadline, client_gone
from fusedet.server.metrics.metrics import Metrics
from fusedet.server.settings import ServerSettings

SLOW_UPLOAD = (
    "upload_timeout",
    "The body did not arrive in {} s (--upload-timeout). Send it faster.",
)
_LATE = "deadline_exceeded", "There was no answer in {} s (--request-timeout). Try again."
# Logging these one by one would deepen an overload. The metrics count them.
_UNLOGGED = ("overloaded", "not_ready", "no_frame", "client_gone")
_NO_DEADLINE = contextlib.nullcontext()
_MAX_BODY_TO_PARSE_INLINE = 256 << 10


class Call:
    """A request over any transport. Call `admit` before reading the body or running anything."""

    query = b""

    def __init__(self, settings: ServerSettings, metrics: Metrics) -> None:
        self._settings, self._metrics, self._permits = settings, metrics, list[Permit]()
        self.model_label: str | None = None  # under which the metrics count it, if they do
        self.source_sha256 = ""  # of the model that it was admitted for

    def admit(self, admission: Admission, model: str) -> None:
        """What the request holds from now on counts against these limits."""
        self._permits.append(Permit(admission, model))

    def release(self) -> None:
        while self._permits:
            self._permits.pop().release()

    def hold(self, size: int) -> None:
        """Counts bytes that were not read as the body against the same limits."""
        self._check_size(size)
        self._permits[-1].add_bytes(size)

    def running(self, images: int) -> contextlib.AbstractContextManager[None]:
        """Takes places in the queue. Use the result in a `with` block, whose time it limits."""
        self._permits[-1].add_images(images)
        return self.deadline()

    def deadline(self) -> contextlib.AbstractContextManager[None]:
        return Deadline(None, self._settings.request_timeout, *_LATE)

    def record(
        self,
        request_id: bytes,
        method: str,
        path: str,
        status: int,
        seconds: float,
        refusal: Refusal | None,
    ) -> None:
        """Puts the finished request in its model's metrics, and in the log."""
        if self.model_label is not None:
            self._metrics.models[self.model_label].count_request(status, seconds)
        if self._settings.access_log or (refusal and refusal.code not in _UNLOGGED):
            log_request(request_id, method, path, status, seconds, refusal)

    def _check_size(self, size: int) -> None:
        if size > self._settings.max_body_bytes:
            limit = self._settings.max_body_mb
            raise Refusal(
                "body_too_large", f"The body is over {limit:g} MB (--max-body-mb). Send less."
            )


class RequestContext(Call):
    def __init__(
        self, scope: Scope, receive: Receive, settings: ServerSettings, metrics: Metrics
    ) -> None:
        super().__init__(settings, metrics)
        self._receive = receive
        self.connection: Connection = scope["state"]["connection"]
        self.method: str = scope["method"]
        self.path: str = scope["path"]
        self.query: bytes = scope["query_string"]
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        self.path_params: Mapping[str, str] = {}

    async def read_body(self) -> bytes:
        """Counts bytes as they come, so that a slow client holds only what it has sent."""
        start, chunks, size, more = time.monotonic(), [], 0, True
        with (
            Deadline(self.connection, self._settings.upload_timeout, *SLOW_UPLOAD)
            if self.connection.is_receiving_body
            else _NO_DEADLINE
        ):
            self._check_size(int(self.headers.get(b"content-length", 0)))
            while more:
                message = await self._receive()
                if message["type"] != "http.request":
                    raise client_gone()
                chunks.append(chunk := message["body"])
                more = message["more_body"]
                self._check_size(size := size + len(chunk))
                self._permits[-1].add_bytes(len(chunk))
        self._metrics.observe_upload(self.model_label or "", time.monotonic() - start)
        return b"".join(chunks)

    async def read_upload(self, part: str = "file") -> Upload:
        """The images and fields in the body. `part` names a form's image parts."""
        body, content_type = await self.read_body(), self.headers.get(b"content-type", b"")
        arguments = body, content_type, self._settings.max_images, part
        if len(body) <= _MAX_BODY_TO_PARSE_INLINE or is_raw(body):
            return parse_body(*arguments)
        return await asyncio.to_thread(parse_body, *arguments)

    def deadline(self) -> Deadline:
        return Deadline(self.connection, self._settings.request_timeout, *_LATE)


def query_fields(query: bytes) -> list[tuple[str, str]]:
    return parse_qsl(query.decode(errors="replace"), keep_blank_values=True)
