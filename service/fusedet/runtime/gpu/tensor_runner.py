"""Runs an engine that takes and gives named tensors, for one worker."""

import math
from typing import Any

import numpy as np

from fusedet.core.errors import Refusal
from fusedet.runtime.backend import BatchOutput
from fusedet.runtime.gpu.cuda import DeviceMemory, Stream
from fusedet.runtime.gpu.engine import Engine
from fusedet.runtime.gpu.preprocessing import Preprocessor
from fusedet.runtime.tensors import check_output_size, run_requests, tensors_of
from fusedet.spec.tensor_io import Shape, TensorIO
from fusedet.spec.tensors import Tensors


class _Buffer:
    """Device memory that grows on demand. The stream is idle whenever it grows."""

    def __init__(self, dtype: np.dtype) -> None:
        self.dtype, self.memory = dtype, DeviceMemory(0)

    def reserve_bytes(self, size: int) -> int:
        if size > self.memory.size:
            self.memory = DeviceMemory(size)
        return self.memory.address

    def reserve(self, shape: Shape) -> int:
        return self.reserve_bytes(math.prod(shape) * self.dtype.itemsize)


class TensorRunner:
    def __init__(self, engine: Engine, io: TensorIO, stream: Stream) -> None:
        api = engine.api
        self._engine, self._io, self._stream = engine, io, stream
        self._lane = next(engine.lanes)
        self._context = api.create_context(engine.handle, self._lane.activations.address)
        self._buffers = {
            each.name: _Buffer(api.dtype_of(engine.handle, each.name))
            for each in (*io.inputs, *io.outputs)
        }
        self._allocators: dict[str, Any] = {}
        # Allocate for the largest shapes now, so that a lack of memory shows at start-up.
        largest = {name: shapes[2] for name, shapes in io.profile(engine.max_batch).items()}
        self._bind(largest)
        # Stands for a row of a classifier's input that the preprocessor fills.
        self._in_place = np.broadcast_to(np.float32(0), (1, 3, *(io.image_size or ())))

    def run(self, jobs: np.ndarray, preprocessor: Preprocessor | None) -> BatchOutput:
        is_image = jobs["is_jpeg"] | jobs["colours"]
        if not len(rows := is_image.nonzero()[0]):
            return run_requests(list(map(tensors_of, jobs)), self._infer)
        name = self._io.inputs[0].name
        assert preprocessor and self._buffers[name].dtype == np.float32
        preprocessor.enqueue_crops(jobs[rows], rows, self._io, self._buffers[name].memory.address)
        requests = [
            {name: self._in_place} if is_image[at] else tensors_of(job)
            for at, job in enumerate(jobs)
        ]
        output = run_requests(requests, self._infer)
        self._stream.synchronize()  # A refusal may have left it busy.
        undecoded = preprocessor.undecoded(len(rows))
        return output.discarding(rows[undecoded].tolist()) if undecoded else output

    def _infer(self, requests: list[Tensors]) -> Tensors:
        parts = {
            name: [self._as_engine_type(name, request[name]) for request in requests]
            for name in requests[0]
        }
        shapes = self._bind({name: _joined_shape(arrays) for name, arrays in parts.items()})
        check_output_size(
            sum(math.prod(s) * self._buffers[n].dtype.itemsize for n, s in shapes.items())
        )
        for name, arrays in parts.items():
            address = self._buffers[name].memory.address
            for array in arrays:
                if array is not self._in_place:
                    self._stream.upload(address, array.ctypes.data, array.nbytes)
                address += array.nbytes
        with self._lane.turn(self._stream):
            enqueued = self._context.execute_async_v3(self._stream.address)
        if not enqueued:
            self._stream.synchronize()  # raises if the GPU, not the request, is at fault
            raise self._refusal()
        shapes |= {name: allocator.shape for name, allocator in self._allocators.items()}
        outputs = {name: np.empty(s, self._buffers[name].dtype) for name, s in shapes.items()}
        for name, array in outputs.items():
            self._stream.download(
                array.ctypes.data, self._buffers[name].memory.address, array.nbytes
            )
        self._stream.synchronize()
        return {
            each.name: outputs[each.name].astype(each.dtype, copy=False)
            for each in self._io.outputs
        }

    def _bind(self, inputs: dict[str, Shape]) -> dict[str, Shape]:
        """Sets input shapes and addresses. Returns the output shapes that are known in advance."""
        context, outputs = self._context, {}
        for name, shape in inputs.items():
            if shape and not context.set_input_shape(name, shape):
                raise self._refusal()
            context.set_tensor_address(name, self._buffers[name].reserve(shape))
        for name in (each.name for each in self._io.outputs):
            if name in self._allocators:
                continue
            try:
                shape = tuple(context.get_tensor_shape(name))
            except ValueError:  # Its rank is -1: the inputs' shapes are incompatible.
                raise self._refusal() from None
            if min(shape, default=0) < 0:
                allocator = self._engine.api.output_allocator(self._buffers[name].reserve_bytes)
                self._allocators[name] = allocator
                context.set_output_allocator(name, allocator)
            else:
                outputs[name] = shape
                context.set_tensor_address(name, self._buffers[name].reserve(shape))
        return outputs

    def _as_engine_type(self, name: str, array: np.ndarray) -> np.ndarray:
        """Casts an input to the engine's type, since TensorRT 8.6 takes int64 as int32."""
        converted = array.astype(self._buffers[name].dtype, copy=False)
        if converted is not array and array.dtype.kind in "iu" and (converted != array).any():
            raise Refusal(
                "invalid_tensor",
                f"{name} has values that do not fit {converted.dtype}, as this engine holds them.",
            )
        return converted

    def _refusal(self) -> Refusal:
        failure = self._engine.api.failure("cannot run on these inputs", "Check their shapes.")
        return Refusal("invalid_tensor", str(failure))


def _joined_shape(arrays: list[np.ndarray]) -> Shape:
    first = arrays[0].shape
    return first if len(arrays) == 1 else (sum(map(len, arrays)), *first[1:])
