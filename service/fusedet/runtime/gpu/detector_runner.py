"""Runs a detector's engine for one worker."""

import functools
import logging
import math
from typing import Any

import numpy as np

from fusedet.core.errors import GpuError
from fusedet.runtime.backend import UNDECODED, BatchOutput
from fusedet.runtime.gpu.cuda import OUT_OF_MEMORY, DeviceMemory, Event, Graph, PinnedMemory, Stream
from fusedet.runtime.gpu.engine import Engine
from fusedet.runtime.gpu.kernel_arguments import GATHER
from fusedet.runtime.gpu.kernels import Kernel
from fusedet.runtime.gpu.masks import MaskRenderer
from fusedet.runtime.gpu.preprocessing import Preprocessor
from fusedet.runtime.gpu.rotated_nms import RotatedNms
from fusedet.runtime.jobs import parameter_feeds
from fusedet.runtime.masks import add_masks
from fusedet.spec.detector_io import DetectorIO, TensorSpec
from fusedet.spec.params import MAX_DETECTIONS
from fusedet.vision.boxes import BYTES_PER_BOX

_log = logging.getLogger(__name__)
_ALIGNMENT = 256
# Spinning answers sooner, and sleeping frees a core when the server is busy.
_MAX_BATCH_TO_SPIN_FOR = 4


def _bytes(spec: TensorSpec, batch: int) -> int:
    return math.prod(spec.shape_for(batch)) * np.dtype(spec.dtype).itemsize


class _Parameters:
    """Holds the requests' parameters in one buffer, so that one copy uploads them all."""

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


class DetectorRunner:
    """Owns the inputs and outputs. `counts` and `rows` hold results once the stream is idle."""

    def __init__(self, engine: Engine, layout: DetectorIO, stream: Stream) -> None:
        self._engine, self._api, self._stream = engine, engine.api, stream
        self.layout = layout
        self._started, self._spinning, self._sleeping = Event(), Event(), Event(blocking=True)
        batch, slotted = engine.max_batch, layout.selection != "anchors"
        self.images = DeviceMemory(_bytes(layout.inputs()["images"], batch))
        stream.clear(self.images.address, self.images.size)
        self._parameters = _Parameters(layout, batch)
        self._lane = next(engine.lanes)
        self._outputs = {
            name: DeviceMemory(_bytes(spec, batch)) for name, spec in layout.box_outputs().items()
        }
        self._selected = DeviceMemory(batch * layout.candidates * 12)
        self._addresses = addresses = {
            "images": self.images.address,
            "selected_indices": self._selected.address,
            **self._parameters.addresses,
            **{name: memory.address for name, memory in self._outputs.items()},
        }
        # The gather kernel writes kept rows straight to the host.
        row_bytes = BYTES_PER_BOX + 4 * layout.extra_width
        self._results = PinnedMemory(batch * 4), PinnedMemory(batch * MAX_DETECTIONS * row_bytes)
        self.counts = self._results[0].array.view(np.int32)
        self.rows = self._results[1].array.view(np.float32).reshape(-1, row_bytes // 4)
        self._nms = RotatedNms(layout, batch, addresses) if layout.selection == "rotated" else None
        self._gather = self._make_gather(slotted)
        self._masks = None
        if prototypes := addresses.get("prototypes"):
            self._masks = MaskRenderer(layout, batch, stream, prototypes, self._results[1].address)
        self._allocator = None if slotted else self._api.output_allocator(self._reserve_selected)
        self._contexts: list[Any] = []
        self._graphs: dict[int, Graph] = {}
        if slotted:  # NonMaxSuppression waits for the GPU, so it cannot be captured.
            self._graphs = self._capture_every_size()
        if not self._graphs:
            self._contexts.clear()
            self._enqueue(self._add_context(), batch)
        stream.synchronize()

    def run(self, jobs: np.ndarray, preprocessor: Preprocessor | None) -> BatchOutput:
        assert preprocessor
        preprocessor.enqueue(jobs, self.layout, self.images.address)
        self._started.record(self._stream)
        self.enqueue(jobs)
        finished = self._spinning if len(jobs) <= _MAX_BATCH_TO_SPIN_FOR else self._sleeping
        self._wait(finished)
        counts = self.counts[: len(jobs)]
        rows = self.rows[: counts.sum()]
        if undecoded := preprocessor.undecoded(len(jobs)):
            kept = rows[~np.isin(np.arange(len(jobs)).repeat(counts), undecoded)]
            rows = rows[: len(kept)]
            rows[:], counts[undecoded] = kept, UNDECODED  # in place, where the masks' kernel reads
        found = BatchOutput(counts, rows, finished.seconds_since(self._started))
        if not self._masks:
            return found
        render = functools.partial(self._masks.render, lambda: self._wait(finished))
        return add_masks(found, jobs, self.layout, render)

    def enqueue(self, jobs: np.ndarray) -> None:
        """Starts the engine on what is in `images`."""
        for name, values in parameter_feeds(jobs, self.layout).items():
            self._parameters.views[name][: len(values)] = values
        with self._lane.turn(self._stream):
            if self._graphs:
                self._stream.launch(self._graphs[len(jobs)])
            else:
                self._enqueue(self._contexts[0], len(jobs))

    def _wait(self, event: Event) -> None:
        event.record(self._stream)
        event.wait()

    def _make_gather(self, slotted: bool) -> Kernel:
        layout, addresses, engine = self.layout, self._addresses, self._engine.handle
        index_bytes = 4 if self._nms else engine.get_tensor_dtype("selected_indices").itemsize
        return Kernel(
            "gather",
            GATHER,
            **{name: addresses.get(name, 0) for name in ("boxes", "scores", "extras", "max_det")},
            counts=self._results[0].address,
            detections=self._results[1].address,
            words_per_index=index_bytes // 4,
            slotted=slotted,
            candidates=layout.candidates,
            classes=layout.classes,
            extra_width=layout.extra_width,
        )

    def _capture_every_size(self) -> dict[int, Graph]:
        """Captures a CUDA graph for each batch size, or none if TensorRT refuses.

        TensorRT refuses for some transformers.
        """
        graphs = {}
        for batch in range(1, self._engine.max_batch + 1):
            # A graph is valid only while its context's shapes are unchanged, so each has its own.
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
        for name in *self.layout.inputs(), *self.layout.output_names():
            if name == "selected_indices" and self._allocator:
                context.set_output_allocator(name, self._allocator)
            else:
                context.set_tensor_address(name, self._addresses[name])
        self._contexts.append(context)
        return context

    def _reserve_selected(self, size: int) -> int:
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
        if self._nms:
            self._nms.enqueue(self._stream, batch)
        self._gather.arguments["selected"] = self._selected.address
        self._gather.arguments["rows"] = self._allocator.shape[0] if self._allocator else 0
        self._gather.launch(self._stream, batch)
