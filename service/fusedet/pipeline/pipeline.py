"""The one way from an image to a result, for HTTP, Python and the commands."""

import time
from collections.abc import Coroutine, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, cast

import numpy as np

from fusedet.core.errors import Refusal, or_refusal
from fusedet.pipeline.decoder import Decoder, Loaded
from fusedet.pipeline.registry import LoadedModel
from fusedet.runtime import drawing_jobs
from fusedet.runtime.jobs import Job, JobOutput
from fusedet.scheduler.executor import Executor
from fusedet.spec.tensors import Tensors, unpack_tensors
from fusedet.tasks.base import ImageTask, ModelInput, Result
from fusedet.tasks.params import ResolvedParams
from fusedet.vision.frames import GpuFrame
from fusedet.vision.jpeg import PlainJpeg, read_plain_jpeg
from fusedet.vision.limits import MAX_TILES
from fusedet.vision.tiling import Window, cut_windows


class Timing(NamedTuple):
    """The seconds that an image spent in each stage. Work on a batch counts in full."""

    decode: float
    queue: float
    preprocess: float
    inference: float
    postprocess: float


@dataclass(slots=True)
class Prediction(Generic[Result]):
    result: Result
    timing: Timing
    decoded_on_gpu: bool = False


class Pipeline:
    """It waits only for its executor and its decoder, so with blocking ones it needs no loop."""

    def __init__(self, executor: Executor, decoder: Decoder, max_tiles: int = MAX_TILES) -> None:
        self._executor, self._decoder, self._max_tiles = executor, decoder, max_tiles

    async def predict(
        self, model: LoadedModel[Any], images: Sequence[Loaded], params: ResolvedParams
    ) -> list[Prediction[Any] | Refusal]:
        """For a model with an `ImageTask`. A bad image gives a Refusal, and the rest go on."""
        if params.tile:
            return [await self._predict_tiled(model, image, params) for image in images]
        return await self._predict(model, images, params, time.monotonic(), use_gpu_decoder=True)

    async def infer(self, model: LoadedModel[Any], inputs: Tensors) -> Prediction[Tensors]:
        """Runs a model on the caller's own tensors."""
        start, params = time.monotonic(), model.default_params.packed
        job = Job(model.key, ModelInput.from_tensors(inputs), params)
        (output,) = await self._executor.submit([job])
        answered = time.monotonic()
        outputs = unpack_tensors(cast(memoryview, output.data))
        return Prediction(outputs, _timing(output, start, start, answered, time.monotonic()))

    async def draw_jpegs(
        self, model: LoadedModel[ImageTask[Result]], drawings: Sequence[tuple[bytes, Result]]
    ) -> list[bytes | None]:
        """Has the GPU draw each result on its file, and encode a JPEG. None where it cannot."""

        def job_for(file: bytes, result: Result) -> Job | None:
            jpeg = self._jpeg_for_gpu(model, file)
            if not jpeg or jpeg.width * jpeg.height > drawing_jobs.MAX_PIXELS:
                return None
            marks = model.task.marks(result)
            given = None if marks is None else drawing_jobs.pack_drawing(jpeg, marks)
            return given and Job(drawing_jobs.DRAWING, given, model.default_params.packed, file)

        if not model.info.draws:
            return [None] * len(drawings)
        jobs = await self._decoder.run(lambda: [job_for(*each) for each in drawings])
        outputs = iter(await self._executor.submit(list(filter(None, jobs))))
        files = (job and next(outputs).data for job in jobs)
        return [bytes(each) if each else None for each in files]

    async def _predict(
        self,
        model: LoadedModel[ImageTask[Result]],
        images: Sequence[Loaded],
        params: ResolvedParams,
        start: float,
        use_gpu_decoder: bool,
    ) -> list[Prediction[Result] | Refusal]:
        task = model.shapes or model.task
        # Each image's slot holds its input, and later its prediction, or else its Refusal.
        slots: list[Any] = [use_gpu_decoder and self._for_gpu(model, each) for each in images]
        if not all(slots):
            slow = [at for at, each in enumerate(slots) if not each]
            decoding = self._decoder.decode(model.key, _pick(images, slow), task.prepare)
            _place(slots, slow, await decoding)
        jobs, positions = [], []
        for at, each in enumerate(slots):
            if not isinstance(each, Refusal):
                key = model.shapes.key_for(each) if model.shapes else model.key
                jobs.append(Job(key, each, params.packed, _file(images[at])))
                positions.append(at)
        prepared = time.monotonic()
        outputs = await self._executor.submit(jobs)
        answered, inputs, data, done, undecoded = time.monotonic(), [], [], [], []
        for at, output in zip(positions, outputs, strict=True):
            if output.data is None:
                undecoded.append(at)
            else:
                inputs.append(slots[at])
                data.append(output.data)
                done.append((at, output))
        if model.task.finishes_slowly(data, params):
            results = await self._decoder.run(lambda: task.finish(inputs, data, params))
        else:
            results = task.finish(inputs, data, params) if done else ()
        end = time.monotonic()
        for (at, output), result in zip(done, results, strict=True):
            timing = _timing(output, start, prepared, answered, end)
            on_gpu = slots[at].orientation is not None
            slots[at] = (
                result if isinstance(result, Refusal) else Prediction(result, timing, on_gpu)
            )
        if undecoded:  # libjpeg takes some files that nvJPEG refuses, and a frame can be copied.
            second_try = await self._predict(model, _pick(images, undecoded), params, start, False)
            _place(slots, undecoded, second_try)
        return slots

    def _for_gpu(self, model: LoadedModel[ImageTask[Any]], image: Loaded) -> ModelInput | None:
        """The input for a frame that lies on the GPU or a JPEG that it will decode, or None."""
        task = model.shapes or model.task
        if isinstance(image, GpuFrame):
            return task.prepare_for_gpu(image)
        if isinstance(image, bytes) and (jpeg := self._jpeg_for_gpu(model, image)):
            return task.prepare_for_gpu(jpeg)
        return None

    def _jpeg_for_gpu(self, model: LoadedModel[Any], file: bytes) -> PlainJpeg | None:
        if (
            model.info.max_jpeg_pixels
            and (jpeg := read_plain_jpeg(file))
            and jpeg.width * jpeg.height <= self._decoder.max_pixels
            and self._executor.takes_jpeg(jpeg, file)
        ):
            return jpeg
        return None

    async def _predict_tiled(
        self, model: LoadedModel[ImageTask[Result]], image: Loaded, params: ResolvedParams
    ) -> Prediction[Result] | Refusal:
        start, task, size = time.monotonic(), model.task, model.spec.layout.image_size
        assert size

        def cut(pixels: np.ndarray) -> tuple[list[Window], list[ModelInput]]:
            windows = cut_windows(pixels.shape, size, self._max_tiles)
            return windows, [task.prepare(window.crop(pixels)) for window in windows]

        (tiles,) = await self._decoder.decode(model.key, [image], cut)
        if isinstance(tiles, Refusal):
            return tiles
        (windows, inputs), prepared = tiles, time.monotonic()
        jobs = [Job(model.key, each, params.packed, _file(image)) for each in inputs]
        outputs = await self._executor.submit(jobs)
        answered, data = time.monotonic(), [cast(memoryview, each.data) for each in outputs]
        result = await self._decoder.run(
            lambda: or_refusal(task.merge, windows, inputs, data, params)
        )
        if isinstance(result, Refusal):
            return result
        return Prediction(result, _timing(outputs[0], start, prepared, answered, time.monotonic()))


def run_blocking(call: Coroutine[Any, Any, Result]) -> Result:
    """Runs a call to a pipeline whose executor and decoder both block."""
    try:
        call.send(None)
    except StopIteration as finished:
        return finished.value
    raise RuntimeError("This pipeline needs an event loop.")


def results_of(outcomes: Iterable[Prediction[Result] | Refusal]) -> list[Result | Refusal]:
    return [each if isinstance(each, Refusal) else each.result for each in outcomes]


def _file(image: Loaded) -> bytes:
    return image if isinstance(image, bytes) else b""


def _pick(items: Sequence[Any], positions: Iterable[int]) -> list[Any]:
    return [items[at] for at in positions]


def _place(slots: list[Any], positions: Iterable[int], values: Iterable[Any]) -> None:
    for at, value in zip(positions, values, strict=True):
        slots[at] = value


def _timing(
    output: JobOutput, start: float, prepared: float, answered: float, end: float
) -> Timing:
    _, batch, inference = output
    queue, preprocess = max(answered - prepared - batch, 0), max(batch - inference, 0)
    return Timing(prepared - start, queue, preprocess, inference, end - answered)
