"""Detects through a running server."""

import asyncio
import itertools
import os
import random
import re
import secrets
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime, timezone
from email.utils import parsedate_to_datetime
from functools import partial
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import httpx
import numpy as np
import orjson

from fusedet.core.errors import IMAGE_ERROR_CODES, FusedetError, Refusal
from fusedet.sdk.base import BaseDetector, Batching, Options, Outcome, Replica, plain_options
from fusedet.sdk.events import StreamEvent, read_events
from fusedet.sdk.images import Image, load_image
from fusedet.tasks import classification
from fusedet.tasks.classes import as_padded_id, split_thresholds
from fusedet.tasks.classification import CLASSIFY
from fusedet.tasks.detections import DETECT, Detections, from_json

if TYPE_CHECKING:
    from typing_extensions import Self

    from fusedet.tasks.base import Task

_WORTH_SPLITTING = IMAGE_ERROR_CODES | {"too_many_images", "deadline_exceeded", "upload_timeout"}
_MAX_BODY_BYTES = 8 << 20
_READERS: dict[str, Callable[[Any], Any]] = {DETECT: from_json, CLASSIFY: classification.from_json}


class Client(BaseDetector):
    """`model` is a served model's name; without it, the server's first detector.

    When the server is busy or restarting, a call waits as `Retry-After` says and tries again, as
    long as that is within `timeout` seconds of its start.
    """

    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        *,
        model: str | None = None,
        api_key: str | None = None,
        timeout: float = 60,
    ) -> None:
        self._address = url if "://" in url else f"http://{url}"
        self._url = re.sub(r"(?<=://)[^/]*@", "", self._address)  # for messages, with no password
        api_key = api_key and api_key.strip()  # as the server reads its own
        if api_key and not api_key.isprintable():
            raise FusedetError("The API key has a line break or a control character. Give one key.")
        self._model, self._api_key, self._timeout = model, api_key, timeout
        headers = {"Authorization": f"Bearer {api_key}".encode()} if api_key else {}
        self._settings: dict[str, Any] = {
            "base_url": self._address,
            "headers": headers,
            "timeout": timeout,
        }
        try:
            self._connections, self._pid = self._connect(), os.getpid()
        except httpx.InvalidURL as error:
            raise FusedetError(f"{self._url} is not a server's address ({error}).") from error
        self._async_http: tuple[asyncio.AbstractEventLoop, httpx.AsyncClient] | None = None

    @property
    def class_names(self) -> tuple[str, ...]:
        return tuple(self._listed_model()["classes"])

    async def detect_async(self, image: Image, **options: Any) -> Detections:
        """As `detect`, without blocking the event loop."""
        file = await asyncio.to_thread(lambda: _as_file(load_image(image)))
        request = self._request([file], plain_options(options), DETECT)
        loop, start = asyncio.get_running_loop(), time.monotonic()
        # Connections belong to a loop, and a forked process has a new one.
        if not self._async_http or self._async_http[0] is not loop:
            self._async_http = loop, httpx.AsyncClient(**self._settings)
        http = self._async_http[1]
        for attempt in itertools.count():
            try:
                reply: httpx.Response | httpx.HTTPError = await http.send(request)
            except httpx.HTTPError as error:
                reply = error
            if (seconds := self._wait_before_retry(reply, start, attempt)) is None:
                break
            await asyncio.sleep(seconds)
        return from_json(self._content(reply)["images"][0])

    def events(self, stream: str) -> Iterator[StreamEvent]:
        """Yields an event for each new frame of one of the server's streams, until it ends."""
        return read_events(self, stream, from_json)

    def close(self) -> None:
        self._http.close()

    async def __aenter__(self) -> "Self":
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._async_http and self._async_http[0] is asyncio.get_running_loop():
            await self._async_http[1].aclose()
        self.close()

    @property
    def _http(self) -> httpx.Client:
        """A forked process gets its own: on a shared connection it would read others' replies."""
        if self._pid != os.getpid():
            self._connections, self._pid = self._connect(), os.getpid()
        return self._connections

    def _connect(self) -> httpx.Client:
        return httpx.Client(**self._settings)

    def _served(self) -> Any:
        return self._send(self._http.build_request("GET", "/v1/models"))

    def _listed_model(self, routes: Sequence[str] = tuple(_READERS)) -> Any:
        """The chosen model's entry. With none chosen, that of the first on the first `routes`."""
        listed, default = (served := self._served())["models"], served.get("defaultModel")
        listed.sort(key=lambda each: each["name"] != default)
        for route, each in itertools.product(routes, listed):
            task = _tasks().get(each["task"])
            if task and task.route() == route and self._model in (None, each["name"]):
                return each
        names = ", ".join(each["name"] for each in listed)
        noun = _tasks()[routes[0]].noun
        raise Refusal("unknown_model", f"There is no such {noun}. The models are {names}.")

    def _path(self, route: str) -> str:
        """Only detectors have a route that needs no name."""
        if not self._model and route == DETECT:
            return f"/v1/{route}"
        name = self._model or self._listed_model([route])["name"]
        return f"/v1/models/{quote(name, safe='')}/{route}"

    def _task(self) -> type["Task"]:
        return _tasks()[self._listed_model()["task"]]

    def _defaults(self) -> Options:
        return self._listed_model()["defaults"]

    def _batching(self) -> Batching:
        """Stays within the default queue of either backend."""
        on_gpu = self._served()["backend"] == "tensorrt"
        return Batching(48, 12, True) if on_gpu else Batching(4, 4, False)

    @contextmanager
    def _replicas(self, count: int) -> Iterator[list[Replica]]:
        settings: dict[str, Any] = {"api_key": self._api_key, "timeout": self._timeout}
        yield [Replica(partial(Client, self._address, model=self._model, **settings))] * count

    def _detect_loaded(self, images: list[Any], options: Options, route: str) -> list[Outcome]:
        return self._detect_files(list(map(_as_file, images)), options, route)

    def _detect_files(self, files: Sequence[bytes], options: Options, route: str) -> list[Outcome]:
        """One bad image fails its whole request, so a failed request is split in halves."""
        if not files:
            return []
        if len(files) == 1 or (sum(map(len, files)) <= _MAX_BODY_BYTES and not options.get("tile")):
            try:
                reply = self._send(self._request(files, options, route))
                return list(map(_READERS[route], reply["images"]))
            except Refusal as error:
                if len(files) == 1 and error.code in IMAGE_ERROR_CODES:
                    return [error]
                if len(files) == 1 or error.code not in _WORTH_SPLITTING:
                    raise
        halves = files[: len(files) // 2], files[len(files) // 2 :]
        return [each for half in halves for each in self._detect_files(half, options, route)]

    def _request(self, files: Sequence[bytes], options: Options, route: str) -> httpx.Request:
        path, query = self._path(route), dict(options)
        if (classes := query.get("classes")) is not None:
            query["classes"] = [c if isinstance(c, str) else as_padded_id(c) for c in classes] or ""
        if isinstance(thresholds := query.get("class_conf"), Mapping):
            pairs = split_thresholds(thresholds, ()).items()
            query["class_conf"] = [f"{name}:{threshold}" for name, threshold in pairs] or ""
        if len(files) == 1 and files[0].startswith(b"\xff\xd8"):
            return self._http.build_request("POST", path, params=query, content=files[0])
        # In one piece: httpx would write each part of its own multipart body separately.
        boundary = secrets.token_hex(16).encode()
        head = b'--%s\r\nContent-Disposition: form-data; name="file"\r\n\r\n' % boundary
        parts = [part for file in files for part in (head, file, b"\r\n")]
        body = b"".join([*parts, b"--%s--\r\n" % boundary])
        headers = {b"Content-Type": b"multipart/form-data; boundary=" + boundary}
        return self._http.build_request("POST", path, params=query, content=body, headers=headers)

    def _send(self, request: httpx.Request) -> Any:
        start = time.monotonic()
        for attempt in itertools.count():
            try:
                reply: httpx.Response | httpx.HTTPError = self._http.send(request)
            except httpx.HTTPError as error:
                reply = error
            if (seconds := self._wait_before_retry(reply, start, attempt)) is None:
                break
            time.sleep(seconds)
        return self._content(reply)

    def _wait_before_retry(
        self, reply: httpx.Response | httpx.HTTPError, start: float, attempt: int
    ) -> float | None:
        """None if the reply is final."""
        if isinstance(reply, httpx.HTTPError):
            # A kept-alive connection may have been closed, and detecting twice does no harm.
            is_dropped = isinstance(
                reply, httpx.RemoteProtocolError | httpx.ReadError | httpx.WriteError
            )
            return 0.1 if is_dropped and attempt < 2 else None
        if reply.status_code not in (429, 503) or "Retry-After" not in reply.headers:
            return None
        # Spread, so that clients that were refused together do not return together.
        seconds = _seconds_in(reply.headers["Retry-After"]) + random.uniform(0, 0.2)
        return seconds if time.monotonic() + seconds - start < self._timeout else None

    def _content(self, reply: httpx.Response | httpx.HTTPError) -> Any:
        if isinstance(reply, httpx.HTTPError):
            raise FusedetError(
                f"There is no answer from {self._url} ({reply or type(reply).__name__}). "
                "Check the address, and that `fusedet serve` is running."
            ) from reply
        try:
            content = orjson.loads(reply.content)
            if reply.is_success and content.keys() & {"images", "models"}:
                return content
            refusal = Refusal(content["error"]["code"], content["error"]["message"])
        except (ValueError, KeyError, TypeError, AttributeError):
            raise FusedetError(
                f"{self._url} answered {reply.status_code}, but not as fusedet does. "
                "Check the address."
            ) from None
        raise refusal


def _seconds_in(retry_after: str) -> float:
    """It is a number of seconds, or a date."""
    if retry_after.strip().isdecimal():
        return float(retry_after)
    try:
        return max(
            (parsedate_to_datetime(retry_after) - datetime.now(timezone.utc)).total_seconds(), 0
        )
    except (TypeError, ValueError):
        return 1


def _as_file(image: bytes | np.ndarray) -> bytes:
    """Pixels are sent as PNG, which is lossless, so that they give what `Detector` gives."""
    if isinstance(image, bytes):
        return image
    import cv2

    return cv2.imencode(".png", cv2.cvtColor(image, cv2.COLOR_RGB2BGR))[1].tobytes()


def _tasks() -> Mapping[Any, type["Task"]]:
    """Imported late, since it is slow and most calls do without it."""
    from fusedet.tasks.registry import TASKS

    return TASKS
