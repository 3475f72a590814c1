"""The few CUDA resources that fusedet uses. A process works on the first GPU that it can see."""

import ctypes
import functools
import os
import uuid
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from fusedet.core.errors import INSTALL_GPU_PACKAGES, GpuError

try:
    from cuda.bindings import driver
except ImportError as error:
    raise GpuError(f"The GPU packages are missing. {INSTALL_GPU_PACKAGES}") from error

_IMPORTING_PID = os.getpid()
# The bindings' version, not the driver's, so that a new driver can run the same code as an old one.
_CUDA_MAJOR = driver.CUDA_VERSION // 1000
IPC_HANDLE_BYTES = 64
OUT_OF_MEMORY = (
    "The GPU has too little free memory. Lower --workers or --max-batch, or stop what else uses it."
)


def call(function: Callable[..., tuple[Any, ...]], *arguments: Any) -> Any:
    """Calls a CUDA driver function and returns its results. Raises GpuError if it fails."""
    status, *values = function(*arguments)
    if status:
        _fail(function.__name__, status)
    return values[0] if len(values) == 1 else values


def _fail(name: str, status: Any) -> NoReturn:
    if status == driver.CUresult.CUDA_ERROR_NOT_INITIALIZED and os.getpid() != _IMPORTING_PID:
        raise GpuError(
            f"{name} failed with {status.name}, in a process that was forked after CUDA had "
            'started. Use multiprocessing\'s "spawn" method, or make no Detector before forking.'
        )
    if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise GpuError(OUT_OF_MEMORY)
    raise GpuError(f"{name} failed with {status.name}. Check the GPU with nvidia-smi.")


def raise_max_connections() -> None:
    """Raises CUDA's limit of 8 hardware queues, with which the workers' streams block each other.

    Call it before CUDA is initialised.
    """
    os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")


def count_gpus() -> int:
    try:
        call(driver.cuInit, 0)
    except (RuntimeError, GpuError) as error:
        raise GpuError(
            f"No NVIDIA GPU can be used ({error}). Install the driver, or give the container a GPU."
        ) from error
    supported = call(driver.cuDriverGetVersion) // 1000
    if supported < 12:
        raise GpuError("The GPU's driver is older than CUDA 12. Install version 525 or later.")
    if supported < _CUDA_MAJOR:
        raise GpuError(
            f"The GPU's driver is for CUDA {supported}, and the installed packages for CUDA "
            f'{_CUDA_MAJOR}. In a new environment, run pip install "fusedet[gpu-cu12]"; or '
            "install driver 580 or later."
        )
    return int(call(driver.cuDeviceGetCount))


def compute_capability(index: int) -> int:
    """A GPU's compute capability as an integer, such as 90 for Hopper's 9.0."""
    device, names = call(driver.cuDeviceGet, index), driver.CUdevice_attribute
    major, minor = (
        call(driver.cuDeviceGetAttribute, name, device)
        for name in (
            names.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
            names.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
        )
    )
    return 10 * major + minor


def device_uuid(index: int) -> str:
    found = call(driver.cuDeviceGetUuid, call(driver.cuDeviceGet, index))
    return str(uuid.UUID(bytes=bytes(found.bytes)))


@dataclass(frozen=True)
class Gpu:
    name: str
    architecture: str
    driver_version: str
    context: Any

    def use_in_this_thread(self) -> None:
        call(driver.cuCtxSetCurrent, self.context)


@functools.cache
def _open_gpu() -> Gpu:
    count_gpus()
    device, version = call(driver.cuDeviceGet, 0), call(driver.cuDriverGetVersion)
    return Gpu(
        call(driver.cuDeviceGetName, 128, device).split(b"\0")[0].decode(),
        f"sm_{compute_capability(0)}",
        f"{version // 1000}.{version % 1000 // 10}",
        call(driver.cuDevicePrimaryCtxRetain, device),
    )


def current_gpu() -> Gpu:
    """Returns the process's GPU, and makes its context current in this thread."""
    gpu = _open_gpu()
    gpu.use_in_this_thread()
    return gpu


def sleep_while_waiting() -> None:
    """Makes this process's threads sleep, and not spin, while they wait for the GPU."""
    count_gpus()
    flags = driver.CUctx_flags.CU_CTX_SCHED_BLOCKING_SYNC
    call(driver.cuDevicePrimaryCtxSetFlags, call(driver.cuDeviceGet, 0), int(flags))


def _release_with(owner: object, release: Callable[[Any], Any], handle: Any) -> None:
    weakref.finalize(owner, release, handle).atexit = False


class DeviceMemory:
    def __init__(self, size: int) -> None:
        self.size = size
        self.address = int(call(driver.cuMemAlloc, max(size, 1)))
        _release_with(self, driver.cuMemFree, self.address)

    def export(self) -> bytes:
        """A handle for `ImportedMemory`. Raises GpuError where CUDA cannot share memory."""
        handle = call(driver.cuIpcGetMemHandle, self.address)
        return ctypes.string_at(handle.getPtr(), IPC_HANDLE_BYTES)


class ImportedMemory:
    """Another process's `DeviceMemory`."""

    def __init__(self, exported: bytes) -> None:
        handle = driver.CUipcMemHandle()
        ctypes.memmove(handle.getPtr(), exported, IPC_HANDLE_BYTES)
        flags = driver.CUipcMem_flags.CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS
        self.address = int(call(driver.cuIpcOpenMemHandle, handle, int(flags)))
        _release_with(self, driver.cuIpcCloseMemHandle, self.address)


class PinnedMemory:
    """Host memory that kernels can use at `address`. Views of `array` must not outlive it."""

    def __init__(self, size: int) -> None:
        self.address = int(call(driver.cuMemHostAlloc, size, driver.CU_MEMHOSTALLOC_DEVICEMAP))
        self.array = np.asarray((ctypes.c_uint8 * size).from_address(self.address))
        _release_with(self, driver.cuMemFreeHost, self.address)


def pin(address: int, size: int) -> Callable[[], object]:
    """Pins host memory, if the system allows it, and returns a function that unpins it."""
    gpu = current_gpu()
    driver.cuMemHostRegister(address, size, 0)

    def unpin() -> None:
        gpu.use_in_this_thread()
        driver.cuMemHostUnregister(address)

    return unpin


class Graph:
    def __init__(self, executable: Any) -> None:
        self.executable = executable
        _release_with(self, driver.cuGraphExecDestroy, executable)


_IN_STREAM_ORDER = (ctypes.c_int * 6)(1)  # a CUmemcpyAttributes
_ATTRIBUTE_INDICES = (ctypes.c_size_t * 1)(0)


@functools.cache
def _batch_copy() -> Callable[..., int]:
    """cuMemcpyBatchAsync through ctypes, since cuda-python's binding takes lists, not arrays."""
    function = ctypes.CDLL("libcuda.so.1").cuMemcpyBatchAsync_v2
    function.argtypes = [ctypes.c_void_p] * 8
    return function


@functools.cache
def _single_copy() -> Callable[..., int]:
    """cuMemcpyHtoDAsync with the GIL held, since releasing it costs more than the call."""
    function = ctypes.PyDLL("libcuda.so.1").cuMemcpyHtoDAsync_v2
    function.argtypes = [ctypes.c_void_p] * 4
    return function


class Stream:
    def __init__(self) -> None:
        self.handle = call(driver.cuStreamCreate, driver.CUstream_flags.CU_STREAM_NON_BLOCKING)
        self.address = int(self.handle)
        _release_with(self, driver.cuStreamDestroy, self.handle)

    def upload(self, device: int, host: int, size: int) -> None:
        call(driver.cuMemcpyHtoDAsync, device, host, size, self.handle)

    def upload_all(self, table: np.ndarray, count: int) -> None:
        """Enqueues `count` copies. The uint64 rows are device addresses, host addresses, sizes."""
        if _CUDA_MAJOR < 13:  # A CUDA 12 driver may lack cuMemcpyBatchAsync.
            for device, host, size in table[:, :count].T.tolist():
                if status := _single_copy()(device, host, size, self.address):
                    _fail("cuMemcpyHtoDAsync", driver.CUresult(status))
            return
        first, row = table.ctypes.data, table.strides[0]
        rows = first, first + row, first + 2 * row
        status = _batch_copy()(*rows, count, _IN_STREAM_ORDER, _ATTRIBUTE_INDICES, 1, self.address)
        if status:
            _fail("cuMemcpyBatchAsync", driver.CUresult(status))

    def download(self, host: int, device: int, size: int) -> None:
        call(driver.cuMemcpyDtoHAsync, host, device, size, self.handle)

    def copy(self, target: int, source: int, size: int) -> None:
        call(driver.cuMemcpyDtoDAsync, target, source, size, self.handle)

    def clear(self, device: int, size: int) -> None:
        call(driver.cuMemsetD8Async, device, 0, size, self.handle)

    def wait_for(self, event: "Event") -> None:
        call(driver.cuStreamWaitEvent, self.handle, event.handle, 0)

    def synchronize(self) -> None:
        call(driver.cuStreamSynchronize, self.handle)

    def capture(self, enqueue: Callable[[], None]) -> Graph:
        """Records the work that `enqueue` puts on this stream as a CUDA graph."""
        mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        call(driver.cuStreamBeginCapture, self.handle, mode)
        try:
            enqueue()
        finally:
            recording = call(driver.cuStreamEndCapture, self.handle)
        graph = Graph(call(driver.cuGraphInstantiate, recording, 0))
        call(driver.cuGraphDestroy, recording)
        return graph

    def launch(self, graph: Graph) -> None:
        call(driver.cuGraphLaunch, graph.executable, self.handle)


class Event:
    def __init__(self, blocking: bool = False) -> None:
        """`wait` spins on a CPU core, unless `blocking` lets the thread sleep."""
        flags = driver.CUevent_flags.CU_EVENT_BLOCKING_SYNC if blocking else 0
        self.handle = call(driver.cuEventCreate, flags)
        _release_with(self, driver.cuEventDestroy, self.handle)

    def record(self, stream: Stream) -> None:
        call(driver.cuEventRecord, self.handle, stream.handle)

    def wait(self) -> None:
        call(driver.cuEventSynchronize, self.handle)

    def seconds_since(self, earlier: "Event") -> float:
        return float(call(driver.cuEventElapsedTime, earlier.handle, self.handle)) / 1000
