"""How endpoints reach the pipeline: with admission, metrics, and all images or none."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Literal, TypeVar

import numpy as np

from fusedet.core.errors import Refusal, raise_if_refused
from fusedet.pipeline.decoder import Decoder, Loaded
from fusedet.pipeline.generations import Generations
from fusedet.pipeline.pipeline import Prediction
from fusedet.pipeline.registry import LoadedModel, ModelRegistry, TaskT
from fusedet.server.http.admission import Admission
from fusedet.server.http.context import Call
from fusedet.server.metrics.metrics import Metrics
from fusedet.server.settings import ServerSettings
from fusedet.spec.tensors import Tensors
from fusedet.tasks.params import ResolvedParams
from fusedet.vision.drawing import encode_image

_MAX_TILED_IMAGES = 2  # at once, since one holds up to 80 MB of tiles
_Made = TypeVar("_Made")


class Inference:
    def __init__(
        self,
        generations: Generations,
        decoder: Decoder,
        settings: ServerSettings,
        metrics: Metrics,
    ) -> None:
        self._generations, self._decoder, self._metrics = generations, decoder, metrics
        self._tiling = asyncio.Semaphore(_MAX_TILED_IMAGES)
        self.admission = Admission(settings, generations.in_flight)

    @property
    def models(self) -> ModelRegistry:
        """Raises a Refusal while no inference process is up."""
        return self._generations.models

    def admit(
        self, request: Call, name: str | None, task: type[TaskT] | None = None
    ) -> LoadedModel[TaskT]:
        """Finds the model as `ModelRegistry.find` does, and admits the request for it."""
        request.model_label = ""  # so that a client's text never becomes a metric's label
        model = self.models.find(name, task)
        request.model_label, request.source_sha256 = model.name, model.spec.source_sha256
        request.admit(self.admission, model.name)
        return model

    async def predict(
        self, model: LoadedModel[Any], images: Sequence[Loaded], params: ResolvedParams
    ) -> list[Prediction[Any]]:
        """Each image is queued as soon as it is ready. One bad image fails them all."""
        if len(images) == 1:
            return [await self._predict_one(model, images[0], params)]

        async def numbered(number: int, image: Loaded) -> Prediction[Any]:
            try:
                return await self._predict_one(model, image, params)
            except Refusal as error:
                raise Refusal(error.code, f"Image {number}: {error}") from None

        return await _all_or_none([numbered(*each) for each in enumerate(images, 1)])

    async def infer(self, model: LoadedModel[Any], inputs: Sequence[Tensors]) -> list[Tensors]:
        """Runs each set of input tensors as a job of its own."""
        pipeline = self._generations.pipeline_for(model)
        predictions = await _all_or_none([pipeline.infer(model, each) for each in inputs])
        for each in predictions:
            self._metrics.models[model.name].observe_stages(each.timing)
            if tracer := self._metrics.tracer:
                tracer.add_stages(each.timing._asdict())
        return [each.result for each in predictions]

    async def draw(
        self, model: LoadedModel[Any], image: bytes, result: Any, kind: Literal["jpeg", "png"]
    ) -> bytes:
        """A file of the upright image with its result drawn on it."""
        if kind == "jpeg":
            pipeline = self._generations.pipeline_for(model)
            if file := (await pipeline.draw_jpegs(model, [(image, result)]))[0]:
                return file
        return await self.render(
            model, image, lambda pixels: encode_image(model.task.draw(pixels, result), kind)
        )

    async def render(
        self, model: LoadedModel[Any], image: bytes, make: Callable[[np.ndarray], bytes]
    ) -> bytes:
        """Makes a file from the image's upright pixels, on a decoding thread."""
        return raise_if_refused(*await self._decoder.decode(model.key, [image], make))

    async def _predict_one(
        self, model: LoadedModel[Any], image: Loaded, params: ResolvedParams
    ) -> Prediction[Any]:
        pipeline, metrics = self._generations.pipeline_for(model), self._metrics.models[model.name]
        if params.tile:
            async with self._tiling:
                outcomes = await pipeline.predict(model, [image], params)
        else:
            outcomes = await pipeline.predict(model, [image], params)
        prediction: Prediction[Any] = raise_if_refused(outcomes[0])
        self._metrics.images[model.info.jpeg_decoder if prediction.decoded_on_gpu else "cpu"].add()
        # This runs after the loop has written the reply, so the client does not wait for it.
        asyncio.get_running_loop().call_soon(metrics.observe_stages, prediction.timing)
        if tracer := self._metrics.tracer:
            tracer.add_stages(prediction.timing._asdict())
        return prediction


async def _all_or_none(steps: Sequence[Awaitable[_Made]]) -> list[_Made]:
    tasks = [asyncio.ensure_future(step) for step in steps]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
