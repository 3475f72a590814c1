"""Runs a stream's model and tracker on its frames."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from fusedet.core.errors import FusedetError, Refusal, or_refusal, raise_if_refused
from fusedet.pipeline.decoder import Loaded
from fusedet.pipeline.pipeline import Pipeline
from fusedet.pipeline.registry import LoadedModel, ModelRegistry
from fusedet.spec.model import ModelKey
from fusedet.streams.config import StreamConfig
from fusedet.streams.connection import MAX_PIXELS
from fusedet.streams.frames import Frame
from fusedet.tasks.detect import DetectTask
from fusedet.tasks.tracking import Tracking

# A stream sends its next frames once the last are answered, so it cannot fill the queue. On a
# GPU it sends several, so that it keeps its rate while requests make that queue long.
_FRAMES_AT_ONCE = {"tensorrt": 4, "cpu": 1}
_Made = TypeVar("_Made")


class FramePreparer:
    """The pipeline's `Decoder`. Frames are decoded already, so it only resizes, on threads."""

    max_pixels = MAX_PIXELS

    async def decode(
        self, model: ModelKey, images: Sequence[Loaded], finish: Callable[[np.ndarray], _Made]
    ) -> list[_Made | Refusal]:
        return await self.run(lambda: [or_refusal(finish, each) for each in images])

    async def run(self, work: Callable[[], _Made]) -> _Made:
        return await asyncio.get_running_loop().run_in_executor(None, work)


class Analysis:
    def __init__(self, config: StreamConfig, models: ModelRegistry, pipeline: Pipeline) -> None:
        """Raises if the model cannot do what `config` asks."""
        self.model = model = _find_model(config.model, models)
        self.frames_at_once, self._pipeline = _FRAMES_AT_ONCE[model.info.backend], pipeline
        if not model.task.takes_images:
            raise FusedetError(f"{model.name} takes tensors, not images. Give it another model.")
        self._params = model.resolve(config.params.items())
        self._tracking: Tracking | None = None
        if config.track:
            if not model.task.can_track:
                raise FusedetError(f"{model.name} gives no boxes. Remove `track`.")
            by_class = self._params.min_confidences
            self._tracking = Tracking(self._params.values.conf if by_class is None else by_class)
            lowered = config.params | self._tracking.model_options
            self._params = model.resolve(lowered.items())
        self._missed = 0  # frames since the tracker's last

    def cut(self) -> None:
        """The next frame does not follow the last one."""
        if self._tracking:
            self._tracking.cut()

    async def results(self, frames: Sequence[Frame]) -> list[Any]:
        """Raises a Refusal if there is no inference process."""
        images = [frame.image for frame in frames]
        try:
            outcomes = await self._pipeline.predict(self.model, images, self._params)
        except Refusal:
            self._missed += sum(frame.dropped + 1 for frame in frames)
            raise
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
        return models.find(name or models.info.models[0].name)
