"""Compiles the service's own kernels through NVRTC, so that installing needs no compiler."""

import functools
from typing import Any

import numpy as np
from cuda.bindings import driver, nvrtc

from fusedet.core.errors import GpuError
from fusedet.core.package_data import package_path
from fusedet.runtime.gpu.cuda import Stream, call, current_gpu

THREADS = 256
# Every other kernel has the same name as its file.
_FILES = {
    "centre_crop": "letterbox",
    "stretch": "letterbox",
    **dict.fromkeys(("read_coefficients", "inverse_dct", "write_rgb"), "decode_jpeg"),
    **dict.fromkeys(("code_blocks", "write_scan"), "encode_jpeg"),
    **dict.fromkeys(("list_rotated", "suppress_rotated", "rank_rotated"), "rotated_nms"),
}


def compile_kernel(name: str, architecture: str) -> bytes:
    source = package_path(f"kernels/nvrtc/{name}.cu")
    headers = {each.name.encode(): each.read_bytes() for each in source.parent.glob("*.cuh")}
    _, program = nvrtc.nvrtcCreateProgram(
        source.read_bytes(), source.name.encode(), len(headers), [*headers.values()], [*headers]
    )
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, 1, [f"-arch={architecture}".encode()])
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
            nvrtc.nvrtcGetProgramLog(program, log)
            raise GpuError(
                f"NVRTC cannot compile {name}.cu for {architecture}. The GPU must be Turing or "
                f"later, and nvidia-cuda-nvrtc recent enough to know it: {log.decode()}"
            )
        binary = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
        nvrtc.nvrtcGetCUBIN(program, binary)
        return bytes(binary)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


@functools.cache
def _load(file: str) -> Any:
    return call(driver.cuModuleLoadData, compile_kernel(file, current_gpu().architecture))


class Kernel:
    """A kernel with its one struct of arguments, which may be changed between launches."""

    def __init__(self, name: str, struct: np.dtype, **values: int) -> None:
        module = _load(_FILES.get(name, name))
        self._function = call(driver.cuModuleGetFunction, module, name.encode())
        self.arguments = np.zeros((), struct)
        for field, value in values.items():
            self.arguments[field] = value
        self._pointers = np.array([self.arguments.ctypes.data], np.uint64)
        self._pointers_address = self._pointers.ctypes.data

    def launch(self, stream: Stream, grid_x: int, grid_y: int = 1) -> None:
        sizes = (grid_x, grid_y, 1, THREADS, 1, 1)
        call(
            driver.cuLaunchKernel,
            self._function,
            *sizes,
            0,
            stream.handle,
            self._pointers_address,
            0,
        )
