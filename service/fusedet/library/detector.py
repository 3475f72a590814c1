"""Detects in this process."""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, get_args

import numpy as np

from fusedet.asking import Asked, choose, class_ids, split_classes
from fusedet.contract import BackendChoice, Layout, Precision, Recipe
from fusedet.errors import ModelError, Refusal
from fusedet.library.detecting import Detecting, Outcome, or_refusal
from fusedet.library.detections import Detections
from fusedet.library.images import Image, load_image
from fusedet.library.workers import Workers
from fusedet.repository.matching import Wanted
from fusedet.repository.models import open_model
from fusedet.runtime.jobs import pack_parameters
from fusedet.runtime.local import Prepared, prepare_picture
from fusedet.scheduling.machine import choose_gpus, usable_cores
from fusedet.scheduling.options import BackendOptions, load_backend
from fusedet.vision.decoding import decode_file
from fusedet.vision.geometry import to_pictures
from fusedet.vision.jpeg import read_plain_jpeg
from fusedet.vision.results import rounded
from fusedet.vision.tiling import cut_windows, merge_windows

_Path = str | os.PathLike[str]
_Loaded = bytes | np.ndarray


class Detector(Detecting):
    """Loads `model`, which is an ONNX file, a model folder or "yolo11n".

    It uses the first visible GPU, and builds an engine if none is stored.
    """

    def __init__(
        self,
        model: _Path = "yolo11n",
        *,
        backend: BackendChoice = "auto",
        recipe: Recipe | None = None,
        precision: Precision | None = None,
        plugin_libraries: Sequence[_Path] = (),
    ) -> None:
        for name, value, kind in (
            ("backend", backend, BackendChoice),
            ("recipe", recipe, Recipe),
            ("precision", precision, Precision),
        ):
            if value not in (*get_args(kind), None):
                raise ValueError(f"{name} is {value!r}. Use {', '.join(get_args(kind))}.")
        opened, libraries = open_model(os.fspath(model)), tuple(map(Path, plugin_libraries))
        options = BackendOptions([opened], Wanted(recipe, precision), None, True, libraries, "auto")
        loaded = load_backend(options, on_gpu=bool(choose_gpus(backend)))
        self._info, (self._model,) = loaded.info, loaded.info.models
        if not isinstance(layout := self._model.description.layout, Layout):
            raise ModelError(
                f"{opened.name} is no detector: it is {layout.why_no_detector}. "
                "`fusedet serve` takes other models too."
            )
        self._layout, self._defaults = layout, self._model.description.defaults.model_dump()
        self._workers = Workers(loaded, layout)
        self._decoders = ThreadPoolExecutor(usable_cores(), "decode")

    @property
    def class_names(self) -> tuple[str, ...]:
        return self._model.description.class_names

    def close(self) -> None:
        """Frees the model, once running batches have ended."""
        self._workers.close()
        self._decoders.shutdown()

    def _pace(self) -> tuple[int, int]:
        """More chunks than workers, so that the next are being read meanwhile."""
        return self._model.max_batch, 2 * self._workers.count or 1

    def _detect_chunk(self, images: list[Image], options: Mapping[str, Any]) -> list[Outcome]:
        self._workers.require_open()
        description, given = self._model.description, dict(options)
        if given.get("classes") is not None:
            given["classes"] = split_classes(given["classes"], description)
        asked = choose(Asked, self._defaults, given)
        ids = class_ids(asked, self._model.name, description)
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
            [prepare_picture(self._layout, each.of(pixels)) for each in windows], packed
        )
        rows = merge_windows(windows, [each for each in found if each is not None], asked)
        return self._detections(rounded(rows), (windows[0].bottom, windows[0].right))

    def _for_hardware(self, image: _Loaded | Refusal) -> Prepared | None:
        jpeg = read_plain_jpeg(image) if isinstance(image, bytes) else None
        return prepare_picture(self._layout, jpeg) if jpeg and self._info.takes(jpeg) else None

    def _for_pixels(self, image: _Loaded | Refusal) -> Prepared:
        if isinstance(image, Refusal):
            raise image
        return prepare_picture(self._layout, _pixels_of(image))

    def _find(self, prepared: list[Prepared], packed: bytes) -> list[np.ndarray | None]:
        """Each picture's rows in its own pixels, or None if it was not decoded."""
        found = self._workers.run(prepared, packed)
        decoded = [
            (rows, each.fit) for rows, each in zip(found, prepared, strict=True) if rows is not None
        ]
        table, at = (
            rounded(to_pictures([rows for rows, _ in decoded], [fit for _, fit in decoded])),
            0,
        )
        return [None if rows is None else table[at : (at := at + len(rows))] for rows in found]

    def _detections(self, rows: np.ndarray, shape: tuple[int, int]) -> Detections:
        names = self._model.description.class_names
        ids = rows[:, 5].astype(np.int64)
        return Detections(
            rows[:, :4], rows[:, 4], ids, [names[each] for each in ids.tolist()], shape
        )


def _pixels_of(image: _Loaded) -> np.ndarray:
    return decode_file(image) if isinstance(image, bytes) else image
