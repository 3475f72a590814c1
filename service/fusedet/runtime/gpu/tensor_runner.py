"""One worker's means of running an engine that takes and gives plain tensors."""

import math
from typing import Any

import numpy as np

from fusedet.core.errors import Refusal
from fusedet.runtime.gpu.cuda import DeviceMemory, Stream
from fusedet.runtime.gpu.engine import Engine
from fusedet.runtime.tensors import Tensors, check_output_size
from fusedet.spec.tensor_io import Shape, TensorIO


class _Buffer:
    """Grows to the most that was asked of it. The stream is idle whenever it does."""

    def __init__(self, dtype: np.dtype) -> None:
        self.dtype, self.memory = dtype, DeviceMemory(0)

    def hold_bytes(self, size: int) -> int:
        if size > self.memory.size:
            self.memory = DeviceMemory(size)
        return self.memory.address

    def hold(self, shape: Shape) -> int:
        return self.hold_bytes(math.prod(shape) * self.dtype.itemsize)


class TensorRunner:
    def __init__(self, engine: Engine, stream: Stream) -> None:
        assert isinstance(engine.layout, TensorIO)
        api, signature = engine.api, engine.layout
        self._engine, self._signature, self._stream = engine, signature, stream
        self._lane = next(engine.lanes)
        self._context = api.create_context(engine.handle, self._lane.activations.address)
        self._buffers = {
            each.name: _Buffer(api.dtype_of(engine.handle, each.name))
            for each in (*signature.inputs, *signature.outputs)
        }
        self._allocators: dict[str, Any] = {}
        # Now, so that a lack of memory shows at start-up.
        largest = {name: ends[2] for name, ends in signature.profile(engine.max_batch).items()}
        self._bind(largest)

    def infer(self, requests: list[Tensors]) -> Tensors:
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
                self._stream.upload(address, array.ctypes.data, array.nbytes)
                address += array.nbytes
        with self._lane.turn(self._stream):
            enqueued = self._context.execute_async_v3(self._stream.address)
        if not enqueued:
            self._stream.synchronize()  # which raises if the GPU is at fault, not the request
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
            for each in self._signature.outputs
        }

    def _bind(self, inputs: dict[str, Shape]) -> dict[str, Shape]:
        """Gives the shapes of the outputs that do not depend on the data."""
        context, outputs = self._context, {}
        for name, shape in inputs.items():
            if shape and not context.set_input_shape(name, shape):
                raise self._refusal()
            context.set_tensor_address(name, self._buffers[name].hold(shape))
        for name in (each.name for each in self._signature.outputs):
            if name in self._allocators:
                continue
            try:
                shape = tuple(context.get_tensor_shape(name))
            except ValueError:  # Its rank is -1: the inputs' shapes do not go together.
                raise self._refusal() from None
            if min(shape, default=0) < 0:
                allocator = self._engine.api.output_allocator(self._buffers[name].hold_bytes)
                self._allocators[name] = allocator
                context.set_output_allocator(name, allocator)
            else:
                outputs[name] = shape
                context.set_tensor_address(name, self._buffers[name].hold(shape))
        return outputs

    def _as_engine_type(self, name: str, array: np.ndarray) -> np.ndarray:
        """TensorRT 8.6 takes int64 as int32."""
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
