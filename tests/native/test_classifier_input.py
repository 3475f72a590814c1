"""What a classifier's engine is given when the GPU decodes and crops its images."""

import ctypes
import itertools
import math
from types import SimpleNamespace

import numpy as np
import pytest

from fusedet.offline.sources import Source, iter_items
from fusedet.runtime.local import run_batch
from fusedet.spec.model import ModelSpec
from fusedet.spec.params import NmsParams
from fusedet.spec.tensor_io import FREE, Preprocessing, TensorInfo, TensorIO
from fusedet.spec.tensors import unpack_tensors
from fusedet.tasks.classify import ClassifyTask
from fusedet.vision.cropping import centre_crop
from fusedet.vision.decoding import decode_file
from fusedet.vision.jpeg import read_plain_jpeg
from tests.native import emulated_cuda
from tests.support.images import encode, noise
from tests.support.videos import write_video

pytest.importorskip("cuda.bindings")
from fusedet.runtime.gpu import cuda, cuda_jpeg, lane, tensor_runner, worker
from tests.support import fake_frames

SIZE = 32, 48


class CopyingContext:
    """Stands in for a TensorRT context whose output is its input."""

    def __init__(self, copy):
        self._copy, self._addresses = copy, {}
        self.set_tensor_address = self._addresses.__setitem__

    def set_input_shape(self, _name, shape):
        self._shape = shape
        return True

    def get_tensor_shape(self, _name):
        return self._shape

    def execute_async_v3(self, stream):
        self._copy(
            self._addresses["out"], self._addresses["in"], 4 * math.prod(self._shape), stream
        )
        return True


@pytest.fixture(params=["emulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def inputs_for(request, monkeypatch):
    """Gives the planes that the engine gets for each image of a batch, or None."""
    if request.param == "gpu":
        cuda.current_gpu()
        context = CopyingContext(cuda.driver.cuMemcpyDtoDAsync)
    else:
        fake_frames.install(monkeypatch)
        emulated_cuda.install(monkeypatch, cuda_jpeg, lane, tensor_runner, worker)
        monkeypatch.setattr(worker, "current_gpu", fake_frames.nvdec.current_gpu)
        context = CopyingContext(lambda to, source, size, _: ctypes.memmove(to, source, size))
    api = SimpleNamespace(create_context=lambda *_: context, dtype_of=lambda *_: np.dtype("f4"))

    def run(images, how):
        ends = [
            (TensorInfo(name=n, dtype="float32", shape=(FREE, 3, *SIZE)),) for n in ("in", "out")
        ]
        io = TensorIO(inputs=ends[0], outputs=ends[1], joins=True, classes=2, preprocessing=how)
        task, lanes = ClassifyTask(ModelSpec.model_construct(layout=io)), [lane.Lane(1)]
        engine = SimpleNamespace(
            api=api, handle=None, layout=io, max_batch=8, lanes=itertools.cycle(lanes)
        )
        read = [read_plain_jpeg(each) if isinstance(each, bytes) else each for each in images]
        inputs = [
            task.prepare(each) if isinstance(each, np.ndarray) else task.prepare_for_gpu(each)
            for each in read
        ]
        outputs = run_batch(worker.GpuWorker({0: engine}, "cuda"), io, inputs, NmsParams())
        return [None if each is None else unpack_tensors(each)["out"] for each in outputs]

    return run


def levels_off(planes, pixels, how):
    errors = np.abs(planes - centre_crop(pixels, SIZE, how))
    return (errors * np.reshape(how.std, (3, 1, 1)) * 255).round(2)


@pytest.mark.parametrize("crop", [0.875, 1])
@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_jpegs_give_pillows_crop(inputs_for, interpolation, crop):
    how = Preprocessing(crop=crop, interpolation=interpolation)
    sizes = (48, 32), (17, 23), (200, 131), (97, 260), (16, 1000)
    files = [encode(noise(*size), "JPEG", quality=95) for size in sizes]
    for planes, file in zip(inputs_for(files, how), files, strict=True):
        errors = levels_off(planes, decode_file(file), how)
        # Pillow may resize downwards first, and so round and clip differently.
        assert errors.max() <= 3 and errors.mean() < 0.3


def test_each_row_of_a_mixed_batch_is_its_own_images(inputs_for, tmp_path):
    how, path = Preprocessing(), write_video(tmp_path / "a.mp4", times=[0], size=(256, 144))
    (item,) = iter_items([Source(str(path), "a")], print, int, on_gpu=True)
    jpeg, pixels = encode(noise(80, 60, 1), "JPEG"), noise(50, 70, 2)
    cut = jpeg[: len(jpeg) // 2] + b"\xff\xd9"
    found = inputs_for([pixels, jpeg, pixels[::-1], cut, item.pixels, pixels], how)
    assert found.pop(3) is None
    images = pixels, decode_file(jpeg), pixels[::-1], item.pixels.download(), pixels
    for planes, image, most in zip(found, images, (0, 1, 0, 3, 0), strict=True):
        assert levels_off(planes, image, how).max() <= most
