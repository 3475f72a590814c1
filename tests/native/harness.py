"""Runs operators and kernels on NumPy arrays, on the GPU or on its emulation."""

import ctypes
import struct
from dataclasses import dataclass

import numpy as np

from tests.native import builds

_TYPES = {np.dtype("f4"): 0, np.dtype("f2"): 1, np.dtype("i4"): 2}


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("type", ctypes.c_int32),
        ("layout", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("shape", ctypes.c_int32 * 8),
    )


@dataclass
class FeatureMap:
    """FP16 in TensorRT's HWC8 layout. The padding holds NaN, which no result may pick up."""

    stored: np.ndarray
    channels: int

    @classmethod
    def of(cls, values):
        batch, channels, height, width = values.shape
        stored = np.full((batch, height, width, -(-channels // 8) * 8), np.nan, np.float16)
        stored[..., :channels] = values.transpose(0, 2, 3, 1)
        return cls(stored, channels)

    @classmethod
    def unwritten(cls, *shape):
        return cls.of(np.full(shape, np.nan))

    @property
    def values(self):
        return self.stored[..., : self.channels].transpose(0, 3, 1, 2).astype(np.float64)


def _describe(tensor):
    mapped = isinstance(tensor, FeatureMap)
    array, shape = (tensor.stored, tensor.values.shape) if mapped else (tensor, tensor.shape)
    assert array.flags.c_contiguous
    return _Tensor(array.ctypes.data, _TYPES[array.dtype], mapped, len(shape), tuple(shape))


def serialize(attributes):
    """As plugins/include/fusedet/attributes.h stores them in a plan."""
    fields = []
    for name, value in attributes.items():
        real = np.asarray(value).dtype.kind == "f"
        values = np.asarray(value, "f4" if real else "i4")
        fields += [name.encode(), struct.pack("<i", real), values.tobytes()]
    return b"".join(struct.pack("<Q", len(field)) + field for field in fields)


class Device:
    def __init__(self, library):
        self.library = ctypes.CDLL(str(library))
        self.library.runOperator.restype = ctypes.c_char_p

    def run(self, name, inputs, outputs, **attributes):
        tensors = [_describe(each) for each in (*inputs, *outputs)]
        stored = serialize(attributes)
        table = (_Tensor * len(tensors))(*tensors)
        size = ctypes.c_size_t(len(stored))
        if error := self.library.runOperator(name.encode(), stored, size, table, len(inputs)):
            raise ValueError(error.decode())


class Emulator(Device):
    def __init__(self):
        super().__init__(builds.emulation())
        self._held = []

    def share(self, array):
        """A copy that kernels can use, and its address."""
        self._held.append(copy := np.array(array, order="C"))
        return copy, copy.ctypes.data

    def launch(self, name, layout, grid, **values):
        arguments = np.zeros((), layout)
        for field, value in values.items():
            arguments[field] = value
        address = ctypes.c_void_p(arguments.ctypes.data)
        self.library.launchServiceKernel(name.encode(), *grid, 256, address)


class Gpu(Device):
    def __init__(self):
        from fusedet.runtime.gpu import cuda, kernels

        super().__init__(builds.operator_harness())
        cuda.current_gpu()
        self._cuda, self._kernels, self._held = cuda, kernels, []

    def share(self, array):
        self._held.append(memory := self._cuda.PinnedMemory(max(array.nbytes, 1)))
        copy = np.ndarray(array.shape, array.dtype, memory.array)
        copy[...] = array
        return copy, memory.address

    def launch(self, name, layout, grid, **values):
        stream = self._cuda.Stream()
        self._kernels.Kernel(name, layout, **values).launch(stream, *grid)
        stream.synchronize()
