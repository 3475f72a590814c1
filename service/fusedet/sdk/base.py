"""What `Detector` and `Client` have in common."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fusedet.core.errors import Refusal, or_refusal, quoted, raise_if_refused
from fusedet.sdk.chunks import in_chunks, in_order
from fusedet.sdk.images import Image, load_image, own_copy
from fusedet.tasks.classification import CLASSIFY, Classification
from fusedet.tasks.detections import DETECT, Detections
from fusedet.vision.frames import GpuFrame

if TYPE_CHECKING:
    from typing_extensions import Self

    from fusedet.pipeline.decoder import Loaded  # which is slow to load
    from fusedet.tasks.base import Task

Outcome = Any  # an image's result, or its Refusal
Options = Mapping[str, Any]  # the fields of DetectParams that a caller has set


class Batching(NamedTuple):
    """How a long stream of images is best given to a detector."""

    chunk_size: int
    concurrent_chunks: int
    on_gpu: bool


class Replica(NamedTuple):
    """How another process makes a detector that gives the same results as this one."""

    make: Callable[..., "BaseDetector"]  # is pickled, and called there with the descriptors
    descriptors: Sequence[int] = ()


class BaseDetector:
    @property
    def class_names(self) -> tuple[str, ...]:
        raise NotImplementedError

    def detect(self, image: Image, **options: Any) -> Detections:
        """`image` is a path, a file's bytes, a PIL image or a uint8 RGB array. Thread-safe.

        The options are the parameters of POST /v1/detect, such as `conf` and `classes`. One that
        is left out, or None, takes the model's default.
        """
        return raise_if_refused(*self._detect_chunk([image], plain_options(options)))

    def detect_many(self, images: Iterable[Image], **options: Any) -> Iterator[Detections]:
        """Like `detect`, in batches and in order. It reads ahead, so it is not for live frames."""
        if isinstance(images, str | bytes | os.PathLike) or (
            isinstance(images, np.ndarray) and images.ndim < 4
        ):
            raise TypeError("detect_many takes several images. Give one to detect.")
        return map(raise_if_refused, self._detect_stream(images, options))

    def classify(self, image: Image, top_k: int | None = None) -> Classification:
        """A classifier's `top_k` likeliest classes for the image, 5 by default. Thread-safe."""
        options = plain_options({"top_k": top_k})
        return raise_if_refused(*self._detect_chunk([image], options, CLASSIFY))

    def close(self) -> None:
        raise NotImplementedError

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _detect_stream(self, images: Iterable[Image], options: Options) -> Iterator[Outcome]:
        size, at_once, _ = self._batching()
        options = plain_options(options)
        chunks = in_chunks(map(own_copy, images), size, lambda image: image)
        for outcomes in in_order(lambda chunk: self._detect_chunk(chunk, options), chunks, at_once):
            yield from outcomes

    def _detect_chunk(
        self, images: Sequence[Image | GpuFrame], options: Options, route: str = DETECT
    ) -> list[Outcome]:
        """`options` come from `plain_options`. A bad image gives a Refusal, and the rest go on."""
        loaded = [
            each if isinstance(each, GpuFrame) else or_refusal(load_image, each) for each in images
        ]
        readable = [each for each in loaded if not isinstance(each, Refusal)]
        found = iter(self._detect_loaded(readable, options, route))
        return [each if isinstance(each, Refusal) else next(found) for each in loaded]

    def _detect_loaded(self, images: list["Loaded"], options: Options, route: str) -> list[Outcome]:
        raise NotImplementedError

    def _draws(self) -> bool:
        """Whether it has `_draw_jpegs`."""
        return False

    def _draw_jpegs(self, drawings: Sequence[tuple[bytes, Detections]]) -> list[bytes | None]:
        """As `Pipeline.draw_jpegs`."""
        raise NotImplementedError

    def _task(self) -> type["Task"]:
        raise NotImplementedError

    def _defaults(self) -> Options:
        """The model's own values of the options."""
        raise NotImplementedError

    def _batching(self) -> Batching:
        raise NotImplementedError

    def _takes_frames(self) -> bool:
        """Whether `_detect_chunk` may be given a `GpuFrame`."""
        return False

    def _replicas(self, count: int) -> AbstractContextManager[list[Replica]]:
        """Replicas for other processes, which work until the block ends."""
        raise NotImplementedError


def plain_options(options: Options) -> Options:
    """Drops the options that are None, and turns classes into Python's ids and names."""
    plain = {name: value for name, value in options.items() if value is not None}
    if (given := plain.get("classes")) is not None:
        given = given.tolist() if hasattr(given, "tolist") else given
        several = isinstance(given, Iterable) and not isinstance(given, str | bytes)
        plain["classes"] = list(map(_plain_class, given if several else [given]))
    if isinstance(given := plain.get("class_conf"), Mapping):
        plain["class_conf"] = {_plain_class(key, "class_conf"): v for key, v in given.items()}
    return plain


def _plain_class(wanted: Any, option: str = "classes") -> int | str:
    wanted = wanted.tolist() if hasattr(wanted, "tolist") else wanted
    if isinstance(wanted, str):
        return wanted
    # Not a bool: a mask's True and False would pass for the ids 1 and 0.
    if isinstance(wanted, int | float) and not isinstance(wanted, bool) and wanted % 1 == 0:
        return int(wanted)
    raise Refusal("invalid_parameter", f"{option} has {quoted(wanted)}. Give names or ids.")
