"""Handles each item's detections, in the process that computed them."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Generic, TypeVar

from fusedet.core.errors import Refusal, or_refusal
from fusedet.offline.sources import Item, Source
from fusedet.sdk.base import BaseDetector, Options
from fusedet.sdk.images import Image
from fusedet.tasks.detections import DETECT, Detections
from fusedet.vision.frames import GpuFrame

Finished = TypeVar("Finished")


class ResultHandler(Generic[Finished]):
    """Each worker process gets a copy, so `finish` must keep no state."""

    draws = False  # whether it draws, which takes far longer than detecting on a GPU
    route: str = DETECT  # of the task whose results it takes

    def name_output(self, item: Item) -> Item:
        """Names the item's output. Called in order, in the main process."""
        return item

    def finish(self, item: Item, found: Detections) -> Finished:
        """Turns an item's detections into the value that the main process receives."""
        raise NotImplementedError

    def run(
        self, detector: BaseDetector, items: list[Item], options: Options
    ) -> list[Finished | Refusal]:
        images: list[Image | GpuFrame] = [
            item.source.path if item.pixels is None else item.pixels for item in items
        ]
        outcomes = detector._detect_chunk(images, options, self.route)
        return self.finish_all(detector, list(zip(items, outcomes, strict=True)))

    def finish_all(
        self, detector: BaseDetector, results: Sequence[tuple[Item, Detections | Refusal]]
    ) -> list[Finished | Refusal]:
        return [
            found if isinstance(found, Refusal) else or_refusal(self.finish, item, found)
            for item, found in results
        ]


class KeepDetections(ResultHandler[Detections]):
    def finish(self, item: Item, found: Detections) -> Detections:
        return found


class OutputFormat(ResultHandler[Finished]):
    """An output format of `fusedet detect`. `write` gets the values of `finish`, in order."""

    # Set if the output is a folder, which must then hold no input with one of these suffixes.
    suffixes: tuple[str, ...] = ()
    # The values of `masks` that suit it, the default first. A format with no place for masks still
    # asks for them, since a box whose mask is empty is dropped.
    mask_forms: tuple[str, ...] = ("outline",)

    def __init__(self, names: Sequence[str], output: Path | None) -> None:
        self._names, self._output = names, output

    @classmethod
    def masks_for(cls, given: str | None) -> str:
        """What to ask a segmentation model for, if the user has asked for `given`."""
        return given if given and given in (*cls.mask_forms, "none") else cls.mask_forms[0]

    def expect_track_ids(self) -> None:
        """Called first, if every result will have `track_ids`."""

    def plan(self, sources: list[Source]) -> None:
        """Called with all the inputs before any is read."""

    def resume(self, sources: list[Source]) -> list[Source]:
        """Reads what the output already holds, and returns the sources that are left to do."""
        raise NotImplementedError

    def write(self, results: Iterable[tuple[Item, Finished]]) -> None:
        raise NotImplementedError
