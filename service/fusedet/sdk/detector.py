"""Detects in this process."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

from fusedet.core.errors import ModelError
from fusedet.loader.devices import choose_gpus, usable_cores
from fusedet.loader.options import LoadOptions, load_backend
from fusedet.repository.labels import read_labels
from fusedet.repository.matching import PlanQuery
from fusedet.repository.models import open_model
from fusedet.sdk.base import BaseDetector, Errand, Outcome, Pace
from fusedet.sdk.finding import Finder
from fusedet.sdk.images import Image
from fusedet.sdk.lending import lend_workers
from fusedet.sdk.workers import Workers
from fusedet.spec.model import BackendChoice, DetectorIO, GraphOptions, Precision, Recipe

_Path = str | os.PathLike[str]


class Detector(BaseDetector):
    """Loads `model`, which is an ONNX file, a model folder, "yolo11n" or "detr-resnet-50".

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
        imgsz: int | tuple[int, int] | None = None,
        labels: _Path | Sequence[str] | None = None,
    ) -> None:
        for name, value, kind in (
            ("backend", backend, BackendChoice),
            ("recipe", recipe, Recipe),
            ("precision", precision, Precision),
        ):
            if value not in (*get_args(kind), None):
                raise ValueError(f"{name} is {value!r}. Use {', '.join(get_args(kind))}.")
        size, names = _as_size(imgsz), _as_names(labels)
        opened = open_model(os.fspath(model)).overridden(GraphOptions(), size, names)
        libraries = tuple(map(Path, plugin_libraries))
        options = LoadOptions([opened], PlanQuery(recipe, precision), None, True, libraries, "auto")
        loaded = load_backend(options, on_gpu=bool(choose_gpus(backend)))
        self._info, (self._model,) = loaded.info, loaded.info.models
        if not isinstance(layout := self._model.spec.layout, DetectorIO):
            raise ModelError(
                f"{opened.name} is no detector: it is {layout.why_no_detector}. "
                "`fusedet serve` takes other models too."
            )
        self._workers = Workers(loaded, layout)
        self._finder = Finder(self._info, self._workers.run_batch, usable_cores())

    @property
    def class_names(self) -> tuple[str, ...]:
        return self._model.spec.class_names

    def close(self) -> None:
        """Frees the model, once running batches have ended."""
        if not self._workers.are_inherited:
            self._workers.close()
            self._finder.close()

    def _pace(self) -> Pace:
        """More chunks than workers, so that the next are being read meanwhile."""
        at_once = 2 * self._workers.count or 1
        return Pace(self._model.max_batch, at_once, self._info.backend == "tensorrt")

    def _detect_chunk(self, images: list[Image], options: Mapping[str, Any]) -> list[Outcome]:
        self._workers.require_open()
        return self._finder.detect_chunk(images, options)

    def _errand(self) -> Errand:
        return lend_workers(self._workers, self._info)


def _as_size(imgsz: int | tuple[int, int] | None) -> tuple[int, int] | None:
    if imgsz is None:
        return None
    sides = (imgsz, imgsz) if isinstance(imgsz, int) else tuple(imgsz)
    if len(sides) != 2 or not all(isinstance(side, int) and 0 < side < 10_000 for side in sides):
        raise ValueError(f"imgsz is {imgsz!r}. Give pixels under 10,000, as in 640 or (384, 640).")
    return sides[0], sides[1]


def _as_names(labels: _Path | Sequence[str] | None) -> tuple[str, ...] | None:
    if isinstance(labels, str | os.PathLike):
        return read_labels(Path(labels))
    return None if labels is None else tuple(map(str, labels))
