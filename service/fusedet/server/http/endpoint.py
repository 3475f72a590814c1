"""What a protocol gives the server. docs/development.md shows how to add one."""

import json
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

import orjson
from pydantic import BaseModel
from starlette.responses import Response

from fusedet.core.errors import Refusal
from fusedet.server.http.context import RequestContext
from fusedet.server.status_codes import STATUSES

Handler = Callable[[RequestContext], Awaitable[Response]]
_RETRY = {"Retry-After": "1"}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: _RETRY, 503: _RETRY}


class Endpoint(NamedTuple):
    method: Literal["GET", "POST"]
    path: str  # `{name}` stands for one segment, which goes to `path_params`
    handler: Handler
    needs_key_header: bool = True
    operation: "Operation | None" = None  # None keeps it out of the OpenAPI document


@dataclass(frozen=True)
class Operation:
    """What the OpenAPI document says about an endpoint."""

    id: str
    summary: str
    reply: type[BaseModel] | None  # None if it is not JSON, but `media_type`
    errors: Sequence[int] = ()  # statuses
    params: type[BaseModel] | None = None  # With these, a POST's body is an image.
    can_reply_with_image: bool = False
    media_type: str = "text/plain"


class WireProtocol(ABC):
    """A set of endpoints that turn one wire format into calls to the pipeline, and back."""

    error_prefix: ClassVar[str | None] = None  # Errors at or under this path take its form.

    @abstractmethod
    def endpoints(self) -> Iterable[Endpoint]: ...

    @staticmethod
    def error_response(refusal: Refusal) -> Response:
        body = {"error": {"code": refusal.code, "message": str(refusal)}}
        return error_response(body, STATUSES[refusal.code])


class JsonResponse(Response):
    def __init__(self, content: object) -> None:
        """Skips Starlette's general handling of headers, which is slow."""
        self.status_code, self.background, self.body = 200, None, orjson.dumps(content)
        length = b"content-length", b"%d" % len(self.body)
        self.raw_headers = [length, (b"content-type", b"application/json")]


def error_response(body: object, status: int) -> Response:
    # Not orjson, which refuses the lone surrogates that a user's text may have.
    return Response(json.dumps(body), status, _HEADERS.get(status), "application/json")
