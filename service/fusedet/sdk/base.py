"""What `Detector` and `Client` have in common."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypedDict, TypeVar

import numpy as np

from fusedet.core.errors import Refusal, quoted
from fusedet.sdk.chunks import in_chunks, in_order
from fusedet.sdk.images import IMAGE_FAULTS, Image, own_copy
from fusedet.tasks.detections import Detections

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
    classes: Iterable[int | str] | int | str | None
    agnostic_nms: bool | None
    tile: bool | None


class BaseDetector:
    @property
    def class_names(self) -> tuple[str, ...]:
        raise NotImplementedError

    def detect(self, image: Image, **options: "Unpack[Options]") -> Detections:
        """`image` is a path, a file's bytes, a PIL image or a uint8 RGB array. Thread-safe."""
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
        size, at_once, _ = self._pace()
        options = with_plain_classes(options)  # An iterator of classes can be read only once.
        chunks = in_chunks(map(own_copy, images), size, lambda image: image)
        for outcomes in in_order(lambda chunk: self._detect_chunk(chunk, options), chunks, at_once):
            yield from outcomes

    def _errand(self) -> Errand:
        raise NotImplementedError

    def _pace(self) -> Pace:
        raise NotImplementedError

    def _detect_chunk(self, images: list[Image], options: Mapping[str, Any]) -> list[Outcome]:
        raise NotImplementedError


def with_plain_classes(options: Mapping[str, Any]) -> Mapping[str, Any]:
    """`classes` as a list of Python's own ids and names, whatever held them."""
    if (given := options.get("classes")) is None:
        return options
    given = given.tolist() if hasattr(given, "tolist") else given
    several = isinstance(given, Iterable) and not isinstance(given, str | bytes)
    return {**options, "classes": list(map(_plain_class, given if several else [given]))}


def _plain_class(wanted: Any) -> int | str:
    wanted = wanted.tolist() if hasattr(wanted, "tolist") else wanted
    if isinstance(wanted, str):
        return wanted
    # Not a bool: a mask's True and False would pass for the ids 1 and 0.
    if isinstance(wanted, int | float) and not isinstance(wanted, bool) and wanted % 1 == 0:
        return int(wanted)
    raise Refusal("invalid_parameter", f"classes has {quoted(wanted)}. Give names or ids.")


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
