"""A deserialised plan, and one worker's means of running a detector."""

import functools
import itertools
import logging
import math
from typing import Any

import numpy as np

from fusedet.core.errors import GpuError
from fusedet.runtime.gpu.cuda import OUT_OF_MEMORY, DeviceMemory, Graph, PinnedMemory, Stream
from fusedet.runtime.gpu.kernel_arguments import GATHER
from fusedet.runtime.gpu.kernels import Kernel
from fusedet.runtime.gpu.lane import Lane
from fusedet.runtime.gpu.tensorrt_api import TensorRt
from fusedet.runtime.jobs import parameter_feeds
from fusedet.spec.model import MAX_DETECTIONS, DetectorIO, TensorSpec
from fusedet.spec.tensor_io import TensorIO

_log = logging.getLogger(__name__)
_ALIGNMENT = 256


class Engine:
    def __init__(
        self,
        api: TensorRt,
        plan: bytes,
        layout: DetectorIO | TensorIO,
        max_batch: int,
        lanes: int = 1,
    ) -> None:
        """As many runs as it has `lanes` can be on the GPU at once."""
        self.api, self.layout, self.max_batch = api, layout, max_batch
        self._runtime, self.handle = api.load_plan(plan)
        size = api.activation_bytes(self.handle)
        self.lanes = itertools.cycle([Lane(size) for _ in range(lanes)])


def _bytes(spec: TensorSpec, batch: int) -> int:
    return math.prod(spec.shape_for(batch)) * np.dtype(spec.dtype).itemsize


class _Parameters:
    """The requests' parameters, side by side, so that one copy moves them all."""

    def __init__(self, layout: DetectorIO, max_batch: int) -> None:
        specs = {"max_det": TensorSpec(np.int32, ()), **layout.parameter_inputs()}
        offsets, size = {}, 0
        for name, spec in specs.items():
            offsets[name] = size
            size += -(-_bytes(spec, max_batch) // _ALIGNMENT) * _ALIGNMENT
        self._host, self._device = PinnedMemory(size), DeviceMemory(size)
        self._host.array[:] = 0
        self.addresses = {name: self._device.address + at for name, at in offsets.items()}
        self.views: dict[str, np.ndarray] = {
            name: np.ndarray(spec.shape_for(max_batch), spec.dtype, self._host.array, offsets[name])
            for name, spec in specs.items()
        }

    def upload(self, stream: Stream) -> None:
        stream.upload(self._device.address, self._host.address, self._device.size)


class EngineRunner:
    """Owns the inputs and outputs. `counts` and `rows` hold results once the stream is idle."""

    def __init__(self, engine: Engine, stream: Stream) -> None:
        self._engine, self._api, self._stream = engine, engine.api, stream
        assert isinstance(engine.layout, DetectorIO)
        self.layout = layout = engine.layout
        batch, slotted = engine.max_batch, layout.selection == "slots"
        candidates = batch * layout.candidates
        self.images = DeviceMemory(_bytes(layout.inputs()["images"], batch))
        stream.clear(self.images.address, self.images.size)
        self._parameters = _Parameters(layout, batch)
        self._lane = next(engine.lanes)
        self._boxes, self._scores = (
            DeviceMemory(candidates * 16),
            DeviceMemory(candidates * layout.classes * 4),
        )
        self._selected = DeviceMemory(candidates * 12)
        # The gather kernel writes kept rows straight to the host.
        self._results = PinnedMemory(batch * 4), PinnedMemory(batch * MAX_DETECTIONS * 24)
        self.counts = self._results[0].array.view(np.int32)
        self.rows = self._results[1].array.view(np.float32).reshape(-1, 6)
        self._gather = Kernel(
            "gather",
            GATHER,
            boxes=self._boxes.address,
            scores=self._scores.address,
            max_det=self._parameters.addresses["max_det"],
            counts=self._results[0].address,
            detections=self._results[1].address,
            words_per_index=engine.handle.get_tensor_dtype("selected_indices").itemsize // 4,
            slotted=slotted,
            candidates=layout.candidates,
            classes=layout.classes,
        )
        self._allocator = None if slotted else self._api.output_allocator(self._hold_selected)
        self._contexts: list[Any] = []
        self._graphs: dict[int, Graph] = {}
        if slotted:  # NonMaxSuppression waits for the GPU, so it cannot be captured.
            self._graphs = self._capture_every_size()
        if not self._graphs:
            self._contexts.clear()
            self._enqueue(self._add_context(), batch)
        stream.synchronize()

    def enqueue(self, jobs: np.ndarray) -> None:
        for name, values in parameter_feeds(jobs, self.layout).items():
            self._parameters.views[name][: len(values)] = values
        with self._lane.turn(self._stream):
            if self._graphs:
                self._stream.launch(self._graphs[len(jobs)])
            else:
                self._enqueue(self._contexts[0], len(jobs))

    def _capture_every_size(self) -> dict[int, Graph]:
        """Empty if TensorRT refuses, as it does for some transformers."""
        graphs = {}
        for batch in range(1, self._engine.max_batch + 1):
            # A graph holds only while its context keeps its shapes, so each has a context.
            enqueue = functools.partial(self._enqueue, self._add_context(), batch)
            enqueue()
            self._stream.synchronize()
            try:
                with self._api.expecting_errors():
                    graphs[batch] = self._stream.capture(enqueue)
            except GpuError as error:
                if str(error) == OUT_OF_MEMORY:
                    raise
                _log.debug("The engine runs without CUDA graphs. %s", error)
                return {}
        return graphs

    def _add_context(self) -> Any:
        context = self._api.create_context(self._engine.handle, self._lane.activations.address)
        addresses = {"images": self.images.address, **self._parameters.addresses}
        for name in self.layout.inputs():
            context.set_tensor_address(name, addresses[name])
        context.set_tensor_address("boxes", self._boxes.address)
        context.set_tensor_address("scores", self._scores.address)
        if self._allocator:
            context.set_output_allocator("selected_indices", self._allocator)
        else:
            context.set_tensor_address("selected_indices", self._selected.address)
        self._contexts.append(context)
        return context

    def _hold_selected(self, size: int) -> int:
        if size > self._selected.size:
            self._selected = DeviceMemory(2 * size)
        return self._selected.address

    def _enqueue(self, context: Any, batch: int) -> None:
        if context.get_tensor_shape("images")[0] != batch:
            for name, spec in self.layout.inputs().items():
                context.set_input_shape(name, spec.shape_for(batch))
        self._parameters.upload(self._stream)
        if not context.execute_async_v3(self._stream.address):
            raise self._api.failure("cannot run the engine", "Check the GPU with nvidia-smi.")
        self._gather.arguments["selected"] = self._selected.address
        self._gather.arguments["rows"] = self._allocator.shape[0] if self._allocator else 0
        self._gather.launch(self._stream, batch)
