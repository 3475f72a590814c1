"""Detects in this process."""

import os
import queue
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, get_args

import numpy as np

from fusedet.asking import Asked, choose, class_ids, split_classes
from fusedet.contract import BackendChoice, Layout, Precision, Recipe
from fusedet.errors import FusedetError, ModelError, Refusal
from fusedet.library.detecting import Detecting, Outcome, or_refusal
from fusedet.library.detections import Detections, from_rows
from fusedet.library.images import Image, load_image
from fusedet.repository.matching import Wanted
from fusedet.repository.models import open_model
from fusedet.runtime.backend import Worker
from fusedet.runtime.jobs import pack_parameters
from fusedet.runtime.local import Prepared, pack_pictures, prepare_picture, run_jobs
from fusedet.scheduling.machine import choose_gpus, usable_cores
from fusedet.scheduling.options import BackendOptions, load_backend
from fusedet.vision.decoding import decode_file
from fusedet.vision.geometry import to_picture
from fusedet.vision.jpeg import read_plain_jpeg
from fusedet.vision.results import rounded
from fusedet.vision.tiling import Window, cut_windows, merge_windows

_Path = str | os.PathLike[str]


class _Views(NamedTuple):
    """One picture, as the model is to see it."""

    prepared: list[Prepared]
    windows: list[Window] | None = None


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
        self._idle: queue.LifoQueue[Worker | None] = queue.LifoQueue()
        self._workers = len(loaded.workers)
        for worker in loaded.workers:
            self._idle.put(worker)
        self._decoders = ThreadPoolExecutor(usable_cores(), "decode")
        # One more than the workers, so that the next batch is being read meanwhile.
        self._chunk_size, self._chunks_at_once = self._model.max_batch, self._workers + 1

    @property
    def class_names(self) -> tuple[str, ...]:
        return self._model.description.class_names

    def close(self) -> None:
        """Frees the model, once running batches have ended."""
        workers, self._workers = self._workers, 0
        for _ in range(workers):
            self._idle.get()
        self._idle.put(None)
        self._decoders.shutdown()

    def _detect_chunk(self, images: list[Image], options: Mapping[str, Any]) -> list[Outcome]:
        if not self._workers:
            raise _closed()
        description, given = self._model.description, dict(options)
        if given.get("classes") is not None:
            given["classes"] = split_classes(given["classes"], description)
        asked = choose(Asked, self._defaults, given)
        ids = class_ids(asked, self._model.name, description)
        packed = pack_parameters(asked, ids, self._layout.classes)
        if asked.tile:  # One picture's tiles fill a batch.
            return [self._detect([image], asked, packed, False)[0] for image in images]
        return self._detect(images, asked, packed, True)

    def _detect(
        self, images: Sequence[Image], asked: Asked, packed: bytes, in_hardware: bool
    ) -> list[Outcome]:
        loaded = [or_refusal(load_image, image) for image in images]
        quick = [self._for_hardware(each) if in_hardware else None for each in loaded]
        slow = [each for each, views in zip(loaded, quick, strict=True) if views is None]
        decoded = self._decoders.map(lambda each: or_refusal(self._decode, each, asked.tile), slow)
        pictures = [views or next(decoded) for views in quick]
        prepared = [view for each in pictures if isinstance(each, _Views) for view in each.prepared]
        found, outcomes = iter(self._run(prepared, packed)), list[Outcome]()
        for image, views in zip(loaded, pictures, strict=True):
            if isinstance(views, Refusal):
                outcomes.append(views)
                continue
            parts = [next(found) for _ in views.prepared]
            if parts[0] is None:  # libjpeg takes some files that nvJPEG refuses.
                assert not isinstance(image, Refusal)
                outcomes += self._detect([image], asked, packed, False)
            else:
                outcomes.append(self._detections(views, parts, asked))
        return outcomes

    def _for_hardware(self, image: bytes | np.ndarray | Refusal) -> _Views | None:
        jpeg = read_plain_jpeg(image) if isinstance(image, bytes) else None
        return (
            _Views([prepare_picture(self._layout, jpeg)])
            if jpeg and self._info.takes(jpeg)
            else None
        )

    def _decode(self, image: bytes | np.ndarray | Refusal, tile: bool) -> _Views:
        if isinstance(image, Refusal):
            raise image
        pixels = decode_file(image) if isinstance(image, bytes) else image
        if not tile:
            return _Views([prepare_picture(self._layout, pixels)])
        windows = cut_windows(pixels.shape, self._layout.image_size)
        return _Views([prepare_picture(self._layout, each.of(pixels)) for each in windows], windows)

    def _run(self, prepared: list[Prepared], packed: bytes) -> list[Any]:
        found, size = [], self._model.max_batch
        for first in range(0, len(prepared), size):
            jobs, worker = (
                pack_pictures(self._layout, prepared[first : first + size], packed),
                self._idle.get(),
            )
            try:
                if worker is None:
                    raise _closed()
                found += run_jobs(worker, jobs)
            finally:
                self._idle.put(worker)
        return found

    def _detections(self, views: _Views, parts: list[np.ndarray], asked: Asked) -> Detections:
        placed = [
            to_picture(rows, view.fit) for rows, view in zip(parts, views.prepared, strict=True)
        ]
        rows = rounded(merge_windows(views.windows, placed, asked) if views.windows else placed[0])
        fit, names = views.prepared[0].fit, self.class_names
        return from_rows(
            rows, [names[int(kind)] for kind in rows[:, 5].tolist()], (fit.height, fit.width)
        )


def _closed() -> FusedetError:
    return FusedetError("This Detector is closed. Make another.")
