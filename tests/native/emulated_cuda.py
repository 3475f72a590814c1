"""Stands in for `runtime.gpu.cuda`, so that the host's code can drive the emulated kernels."""

import ctypes
import mmap
import os
import struct
import threading
import weakref

import numpy as np

from fusedet.core.errors import GpuError
from fusedet.ipc.arena import create_shared_memory
from tests.native import builds

_launching = threading.Lock()  # The emulation has one set of threads.


class Memory:
    """Starts as noise, so that reading what was never written shows."""

    def __init__(self, size):
        held = np.random.default_rng(0).integers(0, 256, size + 256, np.uint8)
        self.array = held[-held.ctypes.data % 256 :][:size]
        self.size, self.address = size, self.array.ctypes.data


class SharedMemory:
    """Device memory that another process can import."""

    def __init__(self, size):
        self._descriptor = create_shared_memory(size)
        weakref.finalize(self, os.close, self._descriptor)
        self._array = np.frombuffer(mmap.mmap(self._descriptor, 0), np.uint8)
        self.size, self.address = size, self._array.ctypes.data

    def export(self):
        return struct.pack("ii56x", os.getpid(), self._descriptor)


class ImportedMemory:
    def __init__(self, exported):
        try:
            with open("/proc/{}/fd/{}".format(*struct.unpack("ii56x", exported)), "r+b") as file:
                self._array = np.frombuffer(mmap.mmap(file.fileno(), 0), np.uint8)
        except OSError as error:
            raise GpuError("cuIpcOpenMemHandle failed.") from error
        self.address = self._array.ctypes.data


class Stream:
    """Does its work at once, so it and its events have nothing to wait for."""

    address = 1

    def upload(self, device, host, size):
        ctypes.memmove(device, host, size)

    def clear(self, device, size):
        ctypes.memset(device, 0, size)

    def upload_all(self, table, count):
        for copy in table[:, :count].T.tolist():
            self.upload(*copy)

    def synchronize(self, *_):
        pass

    download = copy = upload
    record = wait = wait_for = synchronize


class Kernel:
    def __init__(self, name, struct, **values):
        self._name, self.arguments = name.encode(), np.zeros((), struct)
        for field, value in values.items():
            self.arguments[field] = value

    def launch(self, _stream, grid_x, grid_y=1):
        launch = ctypes.CDLL(str(builds.emulation())).launchServiceKernel
        with _launching:
            launch(self._name, grid_x, grid_y, 256, ctypes.c_void_p(self.arguments.ctypes.data))


def install(monkeypatch, *modules):
    fakes = {"Kernel": Kernel, "Stream": Stream, "Event": lambda blocking=False: Stream()}
    for name, fake in (fakes | {"DeviceMemory": Memory, "PinnedMemory": Memory}).items():
        for module in modules:
            if hasattr(module, name):
                monkeypatch.setattr(module, name, fake)
