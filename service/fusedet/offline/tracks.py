"""`fusedet detect --track`, and MOTChallenge's text format."""

import os
import re
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from typing import Any

import numpy as np

from fusedet.core.cores import usable_cores
from fusedet.core.errors import FusedetError, Refusal
from fusedet.offline.handlers import Finished, KeepDetections, OutputFormat, ResultHandler
from fusedet.offline.listing_output import Framing, write_listing
from fusedet.offline.runner import Runner
from fusedet.offline.sources import Item, Source
from fusedet.sdk.base import BaseDetector, Options, plain_options
from fusedet.sdk.chunks import in_order, read_ahead
from fusedet.spec.params import NmsParams
from fusedet.tasks.classes import split_thresholds
from fusedet.tasks.detections import Detections
from fusedet.tasks.params import validate
from fusedet.tasks.thresholds import thresholds_by_id
from fusedet.tasks.tracking import Tracking

_CHUNKS_AHEAD = 3  # so that the decoder does not wait for the tracker
_Chunk = list[tuple[Item, Any]]  # each item with its result, or its Refusal


def sequences_of(sources: Iterable[Source]) -> list[list[Source]]:
    """Each video alone, and each folder's images together, with 2.jpg before 10.jpg."""
    groups: dict[object, list[Source]] = {}
    for position, source in enumerate(sources):
        groups.setdefault(position if source.is_video else _folder(source), []).append(source)
    return [sorted(group, key=_natural_order) for group in groups.values()]


def _folder(source: Source) -> str:
    return os.path.dirname(os.path.abspath(source.path))


def _natural_order(source: Source) -> list[str | int]:
    parts = re.split("([0-9]+)", os.path.basename(source.path))
    return [int(part) if at % 2 else part for at, part in enumerate(parts)]


class TrackingRunner(Runner[Finished]):
    """Detects and finishes many chunks at once. Between those steps, it tracks them in order."""

    def __init__(
        self, handler: ResultHandler[Finished], detector: BaseDetector, options: Options
    ) -> None:
        options = plain_options(options)
        self._conf, self._finisher = _thresholds(detector, options), handler
        keeper: ResultHandler[Any] = KeepDetections()
        super().__init__(keeper, detector, {**options, **Tracking(self._conf).model_options}, [])

    def run(self, items: Iterable[Item]) -> Generator[_Chunk, None, None]:
        threads = min(usable_cores(), self._at_once) if self._finisher.draws else 1
        with (
            closing(super().run(map(self._finisher.name_output, items))) as detected,
            closing(read_ahead(detected, _CHUNKS_AHEAD)) as chunks,
        ):
            yield from in_order(self._finish, self._track(chunks), threads)

    def _track(self, chunks: Iterable[_Chunk]) -> Iterator[_Chunk]:
        sequence, tracking = None, Tracking(self._conf)
        for chunk in chunks:
            for at, (item, found) in enumerate(chunk):
                own = item.source.path if item.source.is_video else _folder(item.source)
                if own != sequence or item.frame == 0:
                    sequence, tracking = own, Tracking(self._conf)
                if not isinstance(found, Refusal):
                    chunk[at] = item, tracking.update(found)
            yield chunk

    def _finish(self, chunk: _Chunk) -> _Chunk:
        finished = self._finisher.finish_all(self._detector, chunk)
        return [(item, each) for (item, _), each in zip(chunk, finished, strict=True)]


def _thresholds(detector: BaseDetector, options: Options) -> float | np.ndarray:
    """The confidence that a box needs to be shown: one for all classes, or one for each."""
    in_force = {**detector._defaults(), **options}
    if (by_class := in_force.get("class_conf")) is None:
        return in_force["conf"]
    names = detector.class_names
    given = {"conf": in_force["conf"], "class_conf": split_thresholds(by_class, names)}
    return thresholds_by_id(validate(NmsParams, {}, given), names, "The model")


class MotText(OutputFormat[bytes]):
    """Rows of frame, id, left, top, width, height, confidence and three unused columns."""

    def plan(self, sources: list[Source]) -> None:
        if (count := len(sequences_of(sources))) > 1:
            raise FusedetError(
                f"--format mot holds one video, or one folder of frames, but there are {count:,}. "
                "Run the command once for each, or choose --format jsonl."
            )
        self._positions = {source.path: at for at, source in enumerate(sources)}

    def finish(self, item: Item, found: Detections) -> bytes:
        assert found.track_ids is not None
        frame = 1 + (self._positions[item.source.path] if item.frame is None else item.frame)
        rows = found.track_ids.tolist(), found.boxes.tolist(), found.confidences.tolist()
        return "".join(
            f"{frame},{track},{x1:.2f},{y1:.2f},{x2 - x1:.2f},{y2 - y1:.2f},{score:.4f},-1,-1,-1\n"
            for track, (x1, y1, x2, y2), score in zip(*rows, strict=True)
        ).encode()

    def write(self, results: Iterable[tuple[Item, bytes]]) -> None:
        write_listing((piece for _, piece in results), Framing(), self._output)
