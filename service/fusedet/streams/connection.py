"""One connection to a camera, or one pass through a file. It demuxes, and does not decode."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from typing import NamedTuple

import av
from av.container import InputContainer
from av.video.stream import VideoStream

from fusedet.core.errors import BadVideo
from fusedet.offline.video_reader import first_video_track, frame_rate, open_media
from fusedet.streams.addresses import PROTOCOLS, scheme_of
from fusedet.streams.backlog import Backlog
from fusedet.streams.timeline import Timeline

_log = logging.getLogger(__name__)
MAX_PIXELS = 8192 * 4352  # the most that H.264 and HEVC allow
_OPTIONS = {
    "rtsp_transport": "tcp",  # UDP loses packets under load, and is stopped by most firewalls.
    "allowed_media_types": "video",
    "fpsprobesize": "0",  # Whatever FFmpeg reads to learn about the stream is late.
    "max_pixels": str(MAX_PIXELS),
}
_WITHOUT_TIMESTAMPS = ("mpjpeg", "mjpeg", "jpeg_pipe")  # FFmpeg makes them up, at 25 a second.
_FIXES = (
    ((av.HTTPUnauthorizedError, av.HTTPForbiddenError), "Check the user name and the password."),
    (av.HTTPNotFoundError, "Check the path in its address."),
    (av.InvalidDataError, "Check that it is a video, and not a web page."),
)


class VideoFormat(NamedTuple):
    track: VideoStream
    tick: float  # the unit of timestamps, in seconds
    period: float  # the usual time between frames
    has_timestamps: bool


class Connection:
    """Reads on a thread of its own as fast as packets come, so that none waits in the network."""

    format: VideoFormat  # set before the first packet

    def __init__(self, source: str, timeout: float, on_news: Callable[[], object]) -> None:
        """That thread calls `on_news` after each packet, and at the end."""
        self._source, self.timeout, self._on_news = source, timeout, on_news
        self._closed = threading.Event()
        self.backlog, self.has_ended = Backlog(), False
        self.error: str | None = None  # None if a recording came to its end
        threading.Thread(target=self._run, name="demux", daemon=True).start()

    def close(self) -> None:
        """Call it once the decoder is no longer in use."""
        self._closed.set()

    def _run(self) -> None:
        with ExitStack() as stack:
            try:
                self._read(stack.enter_context(self._open()))
            except BadVideo as error:
                self.error = str(error)
            except av.ExitError:
                self.error = self._stalled()
            except (av.FFmpegError, OSError) as error:  # Its whole text has the address.
                fix = next((text for kind, text in _FIXES if isinstance(error, kind)), "")
                self.error = f"The source cannot be read: {error.strerror}. {fix}".strip()
            except Exception as error:
                _log.debug("Reading a stream raised %s", type(error).__name__)
                self.error = "The source sent something that cannot be read."
            self.has_ended = True
            self._on_news()
            self._closed.wait()

    def _open(self) -> AbstractContextManager[InputContainer]:
        if (scheme := scheme_of(self._source)) is None:
            return open_media(self._source)
        options = _OPTIONS | {"protocol_whitelist": PROTOCOLS[scheme]}
        return av.open(
            self._source, "r", options=options, timeout=self.timeout, metadata_errors="replace"
        )

    def _read(self, container: InputContainer) -> None:
        track, kind = first_video_track(container), container.format.name
        is_recording = scheme_of(self._source) is None or (container.duration or 0) > 0
        # These come faster than they play: HLS gives several seconds at once.
        is_paced = is_recording or kind == "hls"
        self.format = _format_of(track, is_paced or kind not in _WITHOUT_TIMESTAMPS)
        timeline, start = Timeline(self.format.period), time.monotonic()
        last, due = start, 0.0
        for packet in container.demux():
            if packet.size and packet.stream_index == track.index:
                if is_paced:
                    stamp = None if packet.dts is None else packet.dts * self.format.tick
                    due = start + timeline.advance(stamp)
                    self._closed.wait(due - time.monotonic())
                self.backlog.add(packet, last := time.monotonic())
                self._on_news()
            elif time.monotonic() - last > self.timeout:  # Only the sound goes on.
                raise BadVideo(self._stalled())
            if self._closed.is_set():
                return
        if not is_recording:
            is_silent = time.monotonic() - last >= self.timeout
            raise BadVideo(self._stalled() if is_silent else "The source ended the stream.")
        self._closed.wait(due + self.format.period - time.monotonic())  # so a loop keeps its pace

    def _stalled(self) -> str:
        return f"The source sent no video for {self.timeout:g} s (timeout)."


def _format_of(track: VideoStream, has_timestamps: bool) -> VideoFormat:
    tick, period = float(track.time_base or 0), float(1 / frame_rate(track))
    return VideoFormat(track, tick, period, has_timestamps)
