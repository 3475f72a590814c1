"""Runs a stream's model and tracker on its frames."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from fusedet.core.errors import Refusal, or_refusal, raise_if_refused
from fusedet.pipeline.decoder import Loaded
from fusedet.pipeline.generations import Generations
from fusedet.pipeline.registry import LoadedModel, ModelRegistry
from fusedet.spec.model import ModelKey
from fusedet.streams.config import StreamConfig
from fusedet.streams.connection import MAX_PIXELS
from fusedet.streams.frames import Frame
from fusedet.tasks.detect import DetectTask
from fusedet.tasks.tracking import Tracking
from fusedet.vision.frames import GpuFrame, pixels_of

# A stream sends its next frames once the last are answered, so it cannot fill the queue. On a
# GPU it sends several, so that it keeps its rate while requests make that queue long.
_FRAMES_AT_ONCE = {"tensorrt": 4, "cpu": 1}
_BACKEND_IS_DOWN = ("not_ready", "backend_restarted")
_Made = TypeVar("_Made")


class NoModel(Exception):
    def __init__(self, cause: str | None) -> None:
        """There is no `cause` if the model will be back by itself."""
        self.cause = cause


class FramePreparer:
    """The pipeline's `Decoder`. Frames are decoded already, so it only resizes, on threads."""

    max_pixels = MAX_PIXELS

    async def decode(
        self, model: ModelKey, images: Sequence[Loaded], finish: Callable[[np.ndarray], _Made]
    ) -> list[_Made | Refusal]:
        frames = cast(Sequence[np.ndarray | GpuFrame], images)
        return await self.run(lambda: [or_refusal(finish, pixels_of(each)) for each in frames])

    async def run(self, work: Callable[[], _Made]) -> _Made:
        return await asyncio.get_running_loop().run_in_executor(None, work)


class Analysis:
    """Follows the server's models through reloads. Tracks go on from one version to the next."""

    model: LoadedModel[Any]  # set by `use_newest`

    def __init__(self, config: StreamConfig, generations: Generations) -> None:
        self._config, self._generations, self.frames_at_once = config, generations, 1
        self._models: ModelRegistry | None = None
        self._tracking: Tracking | None = None
        self._missed = 0  # frames since the tracker's last

    def use_newest(self) -> None:
        """Raises a Refusal if there is no model that can do what the stream asks."""
        if (models := self._generations.models) is self._models:
            return
        config, model = self._config, _find_model(self._config.model, models)
        if not model.task.takes_images:
            problem = f"{model.name} takes tensors, not images. Give it another model."
            raise Refusal("wrong_task", problem)
        params = model.resolve(config.params.items())
        if config.track:
            if not model.task.can_track:
                raise Refusal("wrong_task", f"{model.name} gives no boxes. Remove `track`.")
            conf = params.values.conf if params.min_confidences is None else params.min_confidences
            self._tracking = self._tracking or Tracking(conf)
            self._tracking.set_conf(conf)
            params = model.resolve((config.params | self._tracking.model_options).items())
        self.model, self._params, self._models = model, params, models
        self.frames_at_once = _FRAMES_AT_ONCE[model.info.backend]

    def cut(self) -> None:
        """The next frame does not follow the last one."""
        if self._tracking:
            self._tracking.cut()

    async def results(self, frames: Sequence[Frame]) -> list[Any]:
        """Raises NoModel if there is no inference process, or no model for the stream."""
        images, generations = [frame.image for frame in frames], self._generations
        generations.in_flight.add(token := object())
        try:
            self.use_newest()
            pipeline = generations.pipeline_for(self.model)
            outcomes = await pipeline.predict(self.model, images, self._params)
        except Refusal as refusal:
            self._missed += sum(frame.dropped + 1 for frame in frames)
            raise NoModel(None if refusal.code in _BACKEND_IS_DOWN else str(refusal)) from None
        finally:
            generations.in_flight.remove(token)
        results = [raise_if_refused(each).result for each in outcomes]
        if self._tracking:
            for at, frame in enumerate(frames):
                steps, self._missed = self._missed + frame.dropped + 1, 0
                results[at] = self._tracking.update(results[at], steps)
        return results


def _find_model(name: str | None, models: ModelRegistry) -> LoadedModel[Any]:
    """With no name, the model that answers /v1/detect, or else the first."""
    try:
        return models.find(name, DetectTask)
    except Refusal:
        return models.find(name or models.info.default_model or models.info.models[0].name)
