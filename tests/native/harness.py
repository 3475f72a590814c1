"""Runs operators and kernels on NumPy arrays, on the GPU or on its emulation."""

import ctypes

import numpy as np

from fusedet.ops.library import FeatureMap, Library
from tests.native import builds


def unwritten(*shape):
    return FeatureMap.of(np.full(shape, np.nan))


class Device:
    def __init__(self, path):
        self.library = Library(path)

    def run(self, name, inputs, outputs, **attributes):
        self.library.run(name, attributes, inputs, outputs)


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
        ctypes.CDLL(str(self.library.path)).launchServiceKernel(name.encode(), *grid, 256, address)


class Gpu(Device):
    def __init__(self):
        from fusedet.runtime.gpu import cuda, kernels

        super().__init__(builds.operators_alone())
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
