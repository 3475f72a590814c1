"""Detects in this process."""

import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, get_args

from fusedet.core.cores import usable_cores
from fusedet.core.errors import ModelError, Refusal
from fusedet.loader.devices import choose_gpus
from fusedet.loader.options import LoadOptions, load_backend
from fusedet.pipeline.decoder import BlockingDecoder, Loaded
from fusedet.pipeline.pipeline import Pipeline, results_of, run_blocking
from fusedet.pipeline.registry import LoadedModel, ModelRegistry
from fusedet.repository.labels import read_labels
from fusedet.repository.matching import PlanQuery
from fusedet.repository.models import open_model
from fusedet.scheduler.local import LocalExecutor
from fusedet.sdk.base import BaseDetector, Batching, Options, Outcome, Replica
from fusedet.sdk.replica import serving_replicas
from fusedet.spec.image_size import ImageSize, Rect, parse_rect
from fusedet.spec.options import (
    MAX_BATCH,
    Architecture,
    BackendChoice,
    DecoderChoice,
    GraphOptions,
    Precision,
    Recipe,
    TaskName,
)
from fusedet.tasks.base import Task
from fusedet.tasks.detect import DetectTask
from fusedet.tasks.detections import Detections

_Path = str | os.PathLike[str]


class Detector(BaseDetector):
    """Loads `model`, which is an ONNX file, a model folder, "yolo11n" or "detr-resnet-50".

    It uses the first visible GPU, and builds an engine if none is stored. The keyword arguments
    mean what the options of `fusedet serve` with the same names do.
    """

    def __init__(
        self,
        model: _Path = "yolo11n",
        *,
        backend: BackendChoice = "auto",
        recipe: Recipe | None = None,
        precision: Precision | None = None,
        plugin_libraries: Sequence[_Path] = (),
        imgsz: int | tuple[int, int] | str | None = None,
        labels: _Path | Sequence[str] | None = None,
        arch: Architecture | None = None,
        task: TaskName | None = None,
        shapes: Mapping[str, str] | None = None,
        use_plugins: Sequence[str] = (),
        max_batch: int | None = None,
        workers: int | None = None,
        decoder: DecoderChoice = "auto",
    ) -> None:
        for name, value, kind in (
            ("backend", backend, BackendChoice),
            ("recipe", recipe, Recipe),
            ("precision", precision, Precision),
            ("decoder", decoder, DecoderChoice),
        ):
            if value not in (*get_args(kind), None):
                raise ValueError(f"{name} is {value!r}. Use {', '.join(get_args(kind))}.")
        for name, count in (("max_batch", max_batch), ("workers", workers)):
            if count is not None and not (isinstance(count, int) and 0 < count <= MAX_BATCH):
                raise ValueError(f"{name} is {count!r}. Give a number from 1 to {MAX_BATCH}.")
        reading = GraphOptions.model_validate(
            {"arch": arch, "task": task, "shapes": shapes or {}, "use_plugins": use_plugins}
        )
        size, names = _as_size(imgsz), _as_names(labels)
        opened = open_model(os.fspath(model)).overridden(reading, size, names)
        options = LoadOptions(
            [opened],
            PlanQuery(recipe, precision, max_batch),
            workers,
            plugin_libraries=tuple(map(Path, plugin_libraries)),
            decoder=decoder,
        )
        loaded = load_backend(options, on_gpu=bool(choose_gpus(backend)))
        self._model: LoadedModel[Any] = ModelRegistry(loaded.info).find(opened.name)
        if not self._model.task.takes_images:
            problem = self._model.task.mismatch(DetectTask)
            raise ModelError(f"{opened.name} is {problem}. `fusedet serve` takes other models too.")
        self._executor, self._decoder = LocalExecutor(loaded), BlockingDecoder(usable_cores())
        self._pipeline = Pipeline(self._executor, self._decoder)

    @property
    def class_names(self) -> tuple[str, ...]:
        return self._model.spec.class_names

    def close(self) -> None:
        """Frees the model, once running batches have ended."""
        if not self._executor.is_inherited:
            self._executor.close()
            self._decoder.close()

    def _detect_loaded(self, images: list[Loaded], options: Options, route: str) -> list[Outcome]:
        self._executor.require_open()
        if route != (task := self._model.task).route():
            problem = f"{self._model.name} is a {task.noun}, so it cannot {route}"
            raise Refusal("wrong_task", f"{problem}. Use {task.route()}, or another model.")
        params = self._model.resolve(options.items())
        return results_of(run_blocking(self._pipeline.predict(self._model, images, params)))

    def _draws(self) -> bool:
        return self._model.info.draws

    def _draw_jpegs(self, drawings: Sequence[tuple[bytes, Detections]]) -> list[bytes | None]:
        return run_blocking(self._pipeline.draw_jpegs(self._model, drawings))

    def _task(self) -> type[Task]:
        return type(self._model.task)

    def _defaults(self) -> Options:
        return self._model.spec.defaults.model_dump()

    def _batching(self) -> Batching:
        """More chunks than workers, so that the next ones are being read meanwhile."""
        info, at_once = self._executor.info, 2 * self._executor.worker_count or 1
        return Batching(info.models[0].max_batch, at_once, info.backend == "tensorrt")

    def _takes_frames(self) -> bool:
        return self._executor.info.takes_frames

    def _replicas(self, count: int) -> AbstractContextManager[list[Replica]]:
        return serving_replicas(self._executor, count)


def _as_size(imgsz: int | str | ImageSize | None) -> ImageSize | None:
    if imgsz is None or isinstance(imgsz, Rect):  # as the commands give it
        return imgsz
    if isinstance(imgsz, str):
        if rect := parse_rect(imgsz):
            return rect
        raise ValueError(f'imgsz is {imgsz!r}. Give a number of pixels, "rect" or "rect:960".')
    sides = (imgsz, imgsz) if isinstance(imgsz, int) else tuple(imgsz)
    if len(sides) != 2 or not all(isinstance(side, int) and 0 < side < 10_000 for side in sides):
        raise ValueError(f"imgsz is {imgsz!r}. Give pixels under 10,000, as in 640 or (384, 640).")
    return sides[0], sides[1]


def _as_names(labels: _Path | Sequence[str] | None) -> tuple[str, ...] | None:
    if isinstance(labels, str | os.PathLike):
        return read_labels(Path(labels))
    return None if labels is None else tuple(map(str, labels))
