"""What becomes of each item's detections, in whichever process found them."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Generic, TypeVar

from fusedet.core.errors import Refusal
from fusedet.offline.sources import Item, Source
from fusedet.sdk.base import DetectChunk, or_refusal
from fusedet.sdk.images import Image
from fusedet.tasks.detections import Detections

Finished = TypeVar("Finished")


class Task(Generic[Finished]):
    """Each helper process gets a copy, so `finish` must keep no state."""

    draws = False  # which takes far longer than detecting on a GPU

    def placed(self, item: Item) -> Item:
        """Names the item's output. Called in order, in the main process."""
        return item

    def finish(self, item: Item, found: Detections) -> Finished:
        raise NotImplementedError

    def run(
        self, detect_chunk: DetectChunk, items: list[Item], options: Mapping[str, Any]
    ) -> list[Finished | Refusal]:
        images: list[Image] = [
            item.source.path if item.pixels is None else item.pixels for item in items
        ]
        return [
            found if isinstance(found, Refusal) else or_refusal(self.finish, item, found)
            for item, found in zip(items, detect_chunk(images, options), strict=True)
        ]


class KeepDetections(Task[Detections]):
    def finish(self, item: Item, found: Detections) -> Detections:
        return found


class Format(Task[Finished]):
    """One of `fusedet detect`'s. `write` gets what `finish` made, in order."""

    suffixes: tuple[str, ...] = ()  # If its output is a folder: no input so named may be in it.

    def __init__(self, names: Sequence[str], output: Path | None) -> None:
        self._names, self._output = names, output

    def plan(self, sources: list[Source]) -> None:
        """Sees all the inputs before any is read."""

    def resume(self, sources: list[Source]) -> list[Source]:
        """Takes up what the output holds, and returns what is left to do."""
        raise NotImplementedError

    def write(self, results: Iterable[tuple[Item, Finished]]) -> None:
        raise NotImplementedError
