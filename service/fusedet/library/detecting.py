"""What `Detector` and `Client` have in common."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypedDict, TypeVar

import numpy as np

from fusedet.errors import Refusal
from fusedet.library.chunks import in_chunks, in_order
from fusedet.library.detections import Detections
from fusedet.library.images import IMAGE_FAULTS, Image

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

Outcome = Detections | Refusal
DetectChunk = Callable[[list[Image], Mapping[str, Any]], list[Outcome]]
_Result = TypeVar("_Result")


class Pace(NamedTuple):
    chunk: int  # images
    at_once: int  # chunks
    on_gpu: bool


class Errand(NamedTuple):
    """How a helper process detects as a `Detecting` does."""

    # Runs there, given a function that calls `answer` here, and then the descriptors.
    set_up: Callable[..., DetectChunk]
    descriptors: Sequence[int] = ()  # which are the helper's from now on
    answer: Callable[[bytes], object] | None = None


class Options(TypedDict, total=False):
    """As in docs/api.md. What is left out, or None, takes the model's default."""

    conf: float | None
    iou: float | None
    max_det: int | None
    classes: Sequence[int | str] | int | str | None
    agnostic_nms: bool | None
    tile: bool | None


class Detecting:
    @property
    def class_names(self) -> tuple[str, ...]:
        raise NotImplementedError

    def detect(self, image: Image, **options: "Unpack[Options]") -> Detections:
        """`image` is a path, a file's bytes, or a uint8 RGB array. Safe from many threads."""
        return raise_if_refused(*self._detect_chunk([image], options))

    def detect_many(
        self, images: Iterable[Image], **options: "Unpack[Options]"
    ) -> Iterator[Detections]:
        """In batches, and in order. It reads ahead, so give live frames to `detect`."""
        if isinstance(images, str | bytes | os.PathLike) or (
            isinstance(images, np.ndarray) and images.ndim < 4
        ):
            raise TypeError("detect_many takes several images. Give one to detect.")
        return map(raise_if_refused, self._outcomes_of(images, options))

    def close(self) -> None:
        raise NotImplementedError

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _outcomes_of(
        self, images: Iterable[Image], options: Mapping[str, Any]
    ) -> Iterator[Outcome]:
        """Arrays are copied, since a camera or decoder may fill the same one again."""
        size, at_once, _ = self._pace()
        own = (image.copy() if isinstance(image, np.ndarray) else image for image in images)
        chunks = in_chunks(own, size, lambda image: image)
        for outcomes in in_order(lambda chunk: self._detect_chunk(chunk, options), chunks, at_once):
            yield from outcomes

    def _errand(self) -> Errand:
        raise NotImplementedError

    def _pace(self) -> Pace:
        raise NotImplementedError

    def _detect_chunk(self, images: list[Image], options: Mapping[str, Any]) -> list[Outcome]:
        raise NotImplementedError


def or_refusal(work: Callable[..., _Result], *arguments: Any) -> _Result | Refusal:
    try:
        return work(*arguments)
    except Refusal as error:
        if error.code not in IMAGE_FAULTS:
            raise
        return error


def raise_if_refused(outcome: Outcome) -> Detections:
    if isinstance(outcome, Refusal):
        raise outcome
    return outcome
