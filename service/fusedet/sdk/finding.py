"""From callers' images to detections: everything around the network's run."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from fusedet.core.errors import Refusal
from fusedet.runtime.backend import BackendInfo
from fusedet.runtime.jobs import pack_parameters
from fusedet.runtime.local import Prepared, prepare_image
from fusedet.sdk.base import Outcome, or_refusal, with_plain_classes
from fusedet.sdk.images import Image, load_image
from fusedet.spec.model import DetectorIO
from fusedet.tasks.detections import Detections
from fusedet.tasks.params import Asked, choose, class_ids, split_classes
from fusedet.vision.decoding import decode_file
from fusedet.vision.geometry import to_images
from fusedet.vision.jpeg import read_plain_jpeg
from fusedet.vision.results import rounded
from fusedet.vision.tiling import cut_windows, merge_windows

_Loaded = bytes | np.ndarray
# Each image's rows in the network's pixels, or None if it was not decoded.
Found = list[np.ndarray | None]
RunBatch = Callable[[Sequence[Prepared], bytes], Found]  # images, and packed parameters
_STAGING_BYTES = 40 << 20  # 32 images of 640 pixels, or more than the largest JPEG


def staging_bytes(layout: DetectorIO) -> int:
    return max(_STAGING_BYTES, layout.height * layout.width * 3)


class Finder:
    """For the one model of `info`, which is a detector."""

    def __init__(self, info: BackendInfo, run_batch: RunBatch, threads: int) -> None:
        self._info, (self._model,), self._run_batch = info, info.models, run_batch
        spec = self._model.spec
        assert isinstance(spec.layout, DetectorIO)
        self._layout, self._defaults = spec.layout, spec.defaults.model_dump()
        self._decoders = ThreadPoolExecutor(threads, "decode")

    def close(self) -> None:
        self._decoders.shutdown()

    def detect_chunk(self, images: list[Image], options: Mapping[str, Any]) -> list[Outcome]:
        spec, given = self._model.spec, dict(with_plain_classes(options))
        if given.get("classes") is not None:
            given["classes"] = split_classes(given["classes"], spec)
        asked = choose(Asked, self._defaults, given)
        ids = class_ids(asked, self._model.name, spec)
        packed = pack_parameters(asked, ids, self._layout.classes)
        if asked.tile:
            return [or_refusal(self._detect_in_tiles, image, asked, packed) for image in images]
        return self._detect([or_refusal(load_image, image) for image in images], packed, True)

    def _detect(
        self, images: Sequence[_Loaded | Refusal], packed: bytes, in_hardware: bool
    ) -> list[Outcome]:
        pictures = [self._for_hardware(each) if in_hardware else None for each in images]
        slow = [image for image, quick in zip(images, pictures, strict=True) if quick is None]
        decoded = self._decoders.map(lambda image: or_refusal(self._for_pixels, image), slow)
        prepared = [quick or next(decoded) for quick in pictures]
        found = iter(
            self._find([each for each in prepared if not isinstance(each, Refusal)], packed)
        )
        outcomes: list[Outcome] = []
        for image, each in zip(images, prepared, strict=True):
            if isinstance(each, Refusal):
                outcomes.append(each)
            elif (rows := next(found)) is None:  # libjpeg takes some files that nvJPEG refuses.
                outcomes += self._detect([image], packed, False)
            else:
                outcomes.append(self._detections(rows, (each.fit.height, each.fit.width)))
        return outcomes

    def _detect_in_tiles(self, image: Image, asked: Asked, packed: bytes) -> Detections:
        pixels = _pixels_of(load_image(image))
        windows = cut_windows(pixels.shape, self._layout.image_size)
        found = self._find(
            [prepare_image(self._layout, each.of(pixels)) for each in windows], packed
        )
        rows = merge_windows(windows, [each for each in found if each is not None], asked)
        return self._detections(rounded(rows), (windows[0].bottom, windows[0].right))

    def _for_hardware(self, image: _Loaded | Refusal) -> Prepared | None:
        jpeg = read_plain_jpeg(image) if isinstance(image, bytes) else None
        return prepare_image(self._layout, jpeg) if jpeg and self._info.takes(jpeg) else None

    def _for_pixels(self, image: _Loaded | Refusal) -> Prepared:
        if isinstance(image, Refusal):
            raise image
        return prepare_image(self._layout, _pixels_of(image))

    def _find(self, prepared: list[Prepared], packed: bytes) -> Found:
        """Each image's rows in its own pixels, or None if it was not decoded."""
        found = self._run(prepared, packed)
        decoded = [
            (rows, each.fit) for rows, each in zip(found, prepared, strict=True) if rows is not None
        ]
        table, at = (
            rounded(to_images([rows for rows, _ in decoded], [fit for _, fit in decoded])),
            0,
        )
        return [None if rows is None else table[at : (at := at + len(rows))] for rows in found]

    def _run(self, pictures: Sequence[Prepared], packed: bytes) -> Found:
        return [rows for each in self._batches(pictures) for rows in self._run_batch(each, packed)]

    def _batches(self, pictures: Sequence[Prepared]) -> Iterator[Sequence[Prepared]]:
        first = size = 0
        max_bytes = staging_bytes(self._layout)
        for at, picture in enumerate(pictures):
            if at - first == self._model.max_batch or size + picture.size > max_bytes:
                yield pictures[first:at]
                first, size = at, 0
            size += picture.size
        if pictures:
            yield pictures[first:]

    def _detections(self, rows: np.ndarray, shape: tuple[int, int]) -> Detections:
        names = self._model.spec.class_names
        ids = rows[:, 5].astype(np.int64)
        return Detections(
            rows[:, :4], rows[:, 4], ids, [names[each] for each in ids.tolist()], shape
        )


def _pixels_of(image: _Loaded) -> np.ndarray:
    return decode_file(image) if isinstance(image, bytes) else image
