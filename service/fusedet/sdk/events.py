"""Reads a stream's server-sent events, for `Client.events`."""

import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote

import httpx
import orjson

from fusedet.core.errors import FusedetError, quoted
from fusedet.tasks.detections import Detections

if TYPE_CHECKING:
    from fusedet.sdk.client import Client

_MIN_READ_TIMEOUT = 15  # A silent stream still sends a comment every 5 seconds.
_RECONNECT_SECONDS = 0.5


class StreamEvent(NamedTuple):
    """One frame of a stream."""

    frame: int  # Frames that were left out are counted too.
    time: float  # seconds since the stream's first frame
    timestamp: float  # when the frame reached the server, in seconds since 1970
    detections: Detections


def read_events(
    client: "Client", stream: str, to_detections: Callable[[Any, bool], Detections]
) -> Iterator[StreamEvent]:
    for data in _event_data(client, f"/v1/streams/{quote(stream, safe='')}/events"):
        event = orjson.loads(data)
        if not all("box" in each for each in event["results"]):
            raise FusedetError(
                f"The model of {quoted(stream)} gives no boxes. Read its events over HTTP."
            )
        found = to_detections(event, event["tracked"])
        yield StreamEvent(event["frame"], event["time"], event["timestamp"], found)


def _event_data(client: "Client", path: str) -> Iterator[bytes]:
    """After a broken connection, tries to connect again for the client's timeout."""
    timeout = httpx.Timeout(client._timeout, read=max(client._timeout, _MIN_READ_TIMEOUT))
    request = client._http.build_request("GET", path, timeout=timeout)
    start, has_connected = time.monotonic(), False
    for attempt in itertools.count():
        failure: httpx.Response | httpx.HTTPError
        try:
            with closing(failure := client._http.send(request, stream=True)) as reply:
                if reply.status_code == 204:  # The stream is a file that has ended.
                    return
                if reply.headers.get("Content-Type", "").startswith("text/event-stream"):
                    has_connected = True
                    try:
                        yield from _data_lines(reply.iter_bytes())
                    finally:
                        start = time.monotonic()
                    return
                reply.read()
        except httpx.HTTPError as error:
            failure = error
        seconds = client._wait_before_retry(failure, start, attempt)
        is_outage = isinstance(failure, httpx.HTTPError) or failure.is_server_error
        if has_connected and is_outage and time.monotonic() - start < client._timeout:
            seconds = _RECONNECT_SECONDS
        if seconds is None:
            client._content(failure)  # raises, and names the cause
            return
        time.sleep(seconds)


def _data_lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """httpx's own lines would also end at a U+2028 in a class's name."""
    rest = b""
    for chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        yield from (line.removeprefix(b"data:") for line in lines if line.startswith(b"data:"))
