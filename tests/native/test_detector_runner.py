"""The GPU's runner on the emulated kernels, with ONNX Runtime in the place of TensorRT."""

import contextlib
import ctypes
import itertools
from types import SimpleNamespace

import numpy as np
import pytest

from fusedet.graph.optimize import optimize
from fusedet.runtime.cpu.session import CpuModel
from fusedet.runtime.cpu.worker import CpuWorker
from fusedet.runtime.gpu import detector_runner, lane, masks, rotated_nms
from fusedet.runtime.jobs import memory_of
from fusedet.runtime.local import run_batch
from fusedet.spec.params import NmsParams
from fusedet.tasks.detect import prepare_image
from fusedet.vision.geometry import Placement
from fusedet.vision.letterbox import letterbox
from tests.native import emulated_cuda
from tests.support.networks import saved
from tests.support.task_networks import TASKS, smooth_picture, with_ultralytics_head


def at(address, shape, dtype):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.ndarray(shape, dtype, (ctypes.c_uint8 * size).from_address(address))


class Stream(emulated_cuda.Stream):
    address = 0

    def __init__(self, **_):
        pass

    def capture(self, enqueue):
        return enqueue

    def launch(self, graph):
        graph()

    def wait(self, *_):
        return 0

    seconds_since = wait


class Context:
    def __init__(self, model):
        self._model, self._addresses, self._shapes, self._allocator = model, {}, {}, None
        self.set_tensor_address = self._addresses.__setitem__
        self.set_input_shape = self._shapes.__setitem__

    def get_tensor_shape(self, name):
        return self._shapes.get(name, [-1])

    def set_output_allocator(self, _name, allocator):
        self._allocator = allocator

    def execute_async_v3(self, _stream):
        layout, addresses = self._model.layout, self._addresses
        inputs, names = layout.inputs().items(), layout.output_names()
        feeds = {name: at(addresses[name], self._shapes[name], spec.dtype) for name, spec in inputs}
        results = dict(zip(names, self._model.run(feeds, names, 1), strict=True))
        if self._allocator:  # TensorRT orders the rows by image, and then by falling score.
            rows = results["selected_indices"]
            scores = results["scores"][rows[:, 0], rows[:, 2]].max(axis=1)
            results["selected_indices"] = rows[np.lexsort([-scores, rows[:, 0]])]
            addresses["selected_indices"] = self._allocator.reserve(rows.nbytes)
            self._allocator.shape = rows.shape
        for name, values in results.items():
            at(addresses[name], values.shape, values.dtype)[...] = values
        return True


class Worker:
    """It is its runner's preprocessor too, and fails to decode the images in `spoilt`."""

    def __init__(self, model, max_batch):
        api = SimpleNamespace(
            create_context=lambda *_: Context(model),
            output_allocator=lambda reserve: SimpleNamespace(reserve=reserve),
            expecting_errors=contextlib.nullcontext,
        )
        index_type = np.dtype(np.int64 if model.layout.shares_iou else np.int32)
        handle = SimpleNamespace(get_tensor_dtype={"selected_indices": index_type}.__getitem__)
        lanes = itertools.repeat(lane.Lane(1))
        engine = SimpleNamespace(api=api, handle=handle, max_batch=max_batch, lanes=lanes)
        self._runner, self.spoilt = (
            detector_runner.DetectorRunner(engine, model.layout, Stream()),
            [],
        )

    def run(self, jobs):
        return self._runner.run(jobs, self)

    def enqueue(self, jobs, layout, address):
        spec = layout.inputs()["images"]
        for job, image in zip(
            jobs, at(address, spec.shape_for(len(jobs)), spec.dtype), strict=True
        ):
            width, height, _, *placement = job["geometry"].tolist()
            pixels = memory_of(job).reshape(height, width, 3)
            letterbox(pixels, Placement(width, height, *placement), image)

    def undecoded(self, _count):
        return self.spoilt


@pytest.mark.parametrize("recipe", ["tuned", "native"])
@pytest.mark.parametrize("task", TASKS)
def test_it_gives_what_the_cpus_worker_gives(task, recipe, tmp_path, monkeypatch):
    emulated_cuda.install(monkeypatch, detector_runner, lane, masks, rotated_nms)
    monkeypatch.setattr(detector_runner, "Event", Stream)
    optimized = optimize(saved(with_ultralytics_head(task), tmp_path), recipe)
    layout = optimized.spec.layout
    model = CpuModel(optimized.model.SerializeToString(), layout, 1)
    ours, theirs = Worker(model, 3), CpuWorker({0: model})
    inputs = [prepare_image(layout, smooth_picture(96, 64, seed)) for seed in range(3)]
    for count, conf, spoilt in (3, 0.1, []), (1, 0.1, []), (3, 0.1, [0]), (2, 1, []):
        ours.spoilt, params = spoilt, NmsParams(conf=conf, iou=0.9, max_det=12)
        actual, expected = (
            run_batch(each, layout, inputs[:count], params) for each in (ours, theirs)
        )
        assert all((len(each) > 200) == (conf < 1) for each in expected)
        assert actual == [None if index in spoilt else each for index, each in enumerate(expected)]
