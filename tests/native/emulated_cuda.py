"""Stands in for `runtime.gpu.cuda`, so that the host's code can drive the emulated kernels."""

import ctypes

import numpy as np

from tests.native import builds


class Memory:
    """Starts as noise, so that reading what was never written shows."""

    def __init__(self, size):
        held = np.random.default_rng(0).integers(0, 256, size + 256, np.uint8)
        self.array = held[-held.ctypes.data % 256 :][:size]
        self.size, self.address = size, self.array.ctypes.data


class Stream:
    """Does its work at once, so it and its events have nothing to wait for."""

    def upload(self, device, host, size):
        ctypes.memmove(device, host, size)

    def clear(self, device, size):
        ctypes.memset(device, 0, size)

    def upload_all(self, table, count):
        for copy in table[:, :count].T.tolist():
            self.upload(*copy)

    def synchronize(self, *_):
        pass

    record = wait_for = synchronize


class Kernel:
    def __init__(self, name, struct, **values):
        self._name, self.arguments = name.encode(), np.zeros((), struct)
        for field, value in values.items():
            self.arguments[field] = value

    def launch(self, _stream, grid_x, grid_y=1):
        launch = ctypes.CDLL(str(builds.emulation())).launchServiceKernel
        launch(self._name, grid_x, grid_y, 256, ctypes.c_void_p(self.arguments.ctypes.data))


def install(monkeypatch, *modules):
    fakes = {"Kernel": Kernel, "Stream": Stream, "Event": Stream}
    for name, fake in (fakes | {"DeviceMemory": Memory, "PinnedMemory": Memory}).items():
        for module in modules:
            if hasattr(module, name):
                monkeypatch.setattr(module, name, fake)
