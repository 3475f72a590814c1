"""Keeps one stream going: connects, turns frames into events, and reconnects with back-off."""

import asyncio
import logging
import random
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import closing

from fusedet.core.errors import BadVideo, GpuError, Refusal
from fusedet.streams.analysis import Analysis, NoModel
from fusedet.streams.config import StreamConfig
from fusedet.streams.connection import Connection
from fusedet.streams.frames import Frame, FrameReader
from fusedet.streams.outputs import Outputs, Shown
from fusedet.streams.status import State, StreamReport
from fusedet.vision.frames import GpuFrame

_log = logging.getLogger(__name__)
_MIN_BACKOFF, _MAX_BACKOFF = 0.5, 10
_SOUND_SECONDS = 1  # of video, after which a connection's failure starts the back-off afresh
_RATE_SAMPLES = 5


class Stream:
    def __init__(self, config: StreamConfig, on_change: Callable[["Stream"], None]) -> None:
        self.config, self._on_change, self.outputs = config, on_change, Outputs()
        self.report = StreamReport(name=config.name, track=config.track, shard=config.shard)
        # A connection's frames and times go on from those of the connections before it.
        self._first_frame, self._first_time = 0, 0.0
        self._began: float | None = None  # when the stream's first frame arrived
        self._counts = deque([(time.monotonic(), 0)], _RATE_SAMPLES)  # of frames, and when

    def measure_rate(self) -> None:
        """Sets the report's `fps`, over the time of the last few calls."""
        now, (then, frames) = time.monotonic(), self._counts[0]
        self.report.fps = round((self.report.frames - frames) / (now - then), 1)
        self._counts.append((now, self.report.frames))

    async def run(self, analysis: Analysis, on_gpu: bool) -> None:
        """Returns only at the end of a recording that does not loop.

        With `on_gpu` it decodes there, and raises GpuError if the GPU is lost to this process.
        """
        backoff = _MIN_BACKOFF
        self._set_state("connecting")
        while True:
            error, seconds = await self._play(analysis, on_gpu)
            if error is None and not self.config.loop:
                self._set_state("ended")
                self.outputs.end()
                return
            if error is None or seconds >= _SOUND_SECONDS:
                backoff = _MIN_BACKOFF
            if error is not None:
                self.outputs.clear()
                self._set_state("reconnecting", error)
                # Spread, since cameras behind one switch all leave together.
                await asyncio.sleep(backoff * random.uniform(0.75, 1))
                self.report.reconnections += 1
                backoff = min(2 * backoff, _MAX_BACKOFF)

    async def _play(self, analysis: Analysis, on_gpu: bool) -> tuple[str | None, float]:
        """Plays one connection to its end. Returns any error, and the seconds that it played."""
        loop, news, config = asyncio.get_running_loop(), asyncio.Event(), self.config
        connection = Connection(
            config.source, config.timeout, lambda: loop.call_soon_threadsafe(news.set)
        )
        reader, is_first = FrameReader(connection, config.fps, config.name, on_gpu), True
        analysis.cut()
        try:
            with closing(connection):
                while not reader.is_finished:
                    while not reader.has_work():
                        await news.wait()
                        news.clear()
                    limit = analysis.frames_at_once
                    if frames := await _to_its_end(loop.run_in_executor(None, reader.read, limit)):
                        if is_first:
                            self._count_time_away(frames[0])
                        is_first = False
                        await self._publish(analysis, frames)
            error = connection.error or (None if reader.count else "The source has no frames.")
        except (BadVideo, Refusal) as problem:
            error = str(problem)
        except GpuError:
            raise
        except Exception:
            _log.exception("A stream failed", extra={"stream": config.name})
            error = "fusedet failed. Its log has the cause."
        self._first_frame += reader.count
        self._first_time += reader.time
        return error, reader.time

    def _count_time_away(self, first: Frame) -> None:
        start = first.arrived - first.time
        self._began = self._began or start
        self._first_time = max(self._first_time, start - self._began)

    async def _publish(self, analysis: Analysis, frames: Sequence[Frame]) -> None:
        report = self.report
        report.dropped += sum(frame.dropped for frame in frames)
        try:
            results = await analysis.results(frames)
        except NoModel as missing:
            report.dropped += len(frames)
            self.outputs.clear()
            self._set_state("waiting", missing.cause)
            return
        for frame, result in zip(frames, results, strict=True):
            delay = time.monotonic() - frame.arrived
            self.outputs.publish(
                Shown(analysis.model.task, frame.image, result),
                stream=report.name,
                sourceSha256=analysis.model.spec.source_sha256,
                tracked=self.config.track,
                frame=self._first_frame + frame.number,
                time=round(self._first_time + frame.time, 6),
                timestamp=round(time.time() - delay, 4),
            )
            report.count_frame(time.monotonic() - frame.arrived)
        report.model, report.shape = analysis.model.name, results[-1].shape
        report.decoder = "nvdec" if isinstance(frames[-1].image, GpuFrame) else "cpu"
        self._set_state("live")

    def _set_state(self, state: State, error: str | None = None) -> None:
        """Logs only changes, so a camera that stays away does not fill the log."""
        report = self.report
        if (state, error) == (report.state, report.error):
            return
        report.state, report.error = state, error
        if error:
            _log.warning("%s The stream is %s.", error, state, extra={"stream": report.name})
        else:
            _log.info("A stream's state is now %s", state, extra={"stream": report.name})
        self._on_change(self)


async def _to_its_end(reading: asyncio.Future[list[Frame]]) -> list[Frame]:
    """Even if the stream is cancelled, since its connection must outlive the decoder's use."""
    try:
        return await asyncio.shield(reading)
    except asyncio.CancelledError:
        await asyncio.wait([reading])
        raise
