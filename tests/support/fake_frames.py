"""Makes the CPU backend's detectors take frames as a GPU does.

The product's own code decodes, shares and letterboxes them, on stand-ins for NVDEC and CUDA.
"""

import functools
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from fusedet.loader import cpu
from fusedet.offline import gpu_video
from fusedet.runtime.gpu import frame_memory, nvdec, preprocessing
from tests.native import emulated_cuda
from tests.support import fake_nvdec
from tests.support.data import ROOT

# With this as PYTHONPATH, every process of a command or a server calls `install`.
PYTHONPATH = f"{Path(__file__).with_name('emulated_gpu')}:{ROOT}"


class FrameWorker:
    def __init__(self, worker, models):
        self._worker, self._layouts = worker, {each.id: each.spec.layout for each in models}
        self._preprocessor = preprocessing.Preprocessor(preprocessing.Stream(), 32, "cpu")

    def run(self, jobs):
        if not jobs["colours"].any():
            return self._worker.run(jobs)
        layout = self._layouts[jobs["model"][0]].model_copy(update={"pixels": "packed"})
        packed = np.empty((len(jobs), layout.height, layout.width, 4), np.uint8)
        self._preprocessor.enqueue(jobs, layout, packed.ctypes.data)
        jobs, images = jobs.copy(), np.ascontiguousarray(packed[..., :3])
        jobs["address"], jobs["size"] = [each.ctypes.data for each in images], images[0].size
        jobs["geometry"] = layout.width, layout.height, 1, layout.width, layout.height, 0, 0
        return self._worker.run(jobs).discarding(self._preprocessor.undecoded(len(jobs)))


def load_backend(options, load_cpu_backend=cpu.load_backend):
    backend = load_cpu_backend(options)
    info = backend.info.model_copy(update={"takes_frames": options.decoder != "cpu"})
    workers = [FrameWorker(each, info.engines) for each in backend.workers]
    return replace(backend, info=info, workers=workers)


def install(monkeypatch):
    emulated_cuda.install(monkeypatch, preprocessing, frame_memory, nvdec)
    gpu = SimpleNamespace(context=1, use_in_this_thread=lambda: None)
    for module in frame_memory, nvdec:
        monkeypatch.setattr(module, "current_gpu", lambda: gpu)
    monkeypatch.setattr(nvdec, "sleep_while_waiting", lambda: None)
    monkeypatch.setattr(preprocessing, "POOL_BYTES", 16 << 20)
    monkeypatch.setattr(frame_memory, "DeviceMemory", emulated_cuda.SharedMemory)
    monkeypatch.setattr(frame_memory, "ImportedMemory", emulated_cuda.ImportedMemory)
    monkeypatch.setitem(sys.modules, "PyNvVideoCodec", fake_nvdec)
    monkeypatch.setattr(gpu_video, "_open_once", functools.cache(gpu_video._open_once.__wrapped__))
    monkeypatch.setattr(cpu, "load_backend", load_backend)
