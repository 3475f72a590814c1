"""Compiles a user's operators into a library, against the kit that fusedet ships."""

import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from fusedet.errors import FusedetError
from fusedet.shipped import shipped

_SYSTEM_HEADERS = ("/usr/include/x86_64-linux-gnu", "/usr/include/aarch64-linux-gnu")


def find_tensorrt_headers(root: Path | None) -> Path | None:
    folders = [root / "include", root] if root else map(Path, _SYSTEM_HEADERS)
    found = next((each for each in folders if (each / "NvInferRuntime.h").exists()), None)
    if root and not found:
        raise FusedetError(f"{root} has no include/NvInferRuntime.h. Correct TensorRT_ROOT.")
    return found


def compile_command(
    sources: Sequence[Path], output: Path, headers: Path | None, flags: Sequence[str]
) -> list[str]:
    """With no `headers`, the library has no TensorRT adapter."""
    adapters = shipped("plugins/adapters")
    command = ["nvcc", "-std=c++17", "-O3", "-shared", "-Xlinker", "--exclude-libs,ALL"]
    command += ["-Xcompiler", "-fPIC,-fvisibility=hidden,-Wno-deprecated-declarations"]
    if not any(flag.startswith(("-arch", "-gencode", "--gpu-arch")) for flag in flags):
        command.append("-arch=sm_75")  # with PTX, which the driver compiles for any later GPU
    command += ["-I", str(shipped("plugins/include")), *map(str, sources)]
    command.append(str(adapters / "direct.cpp"))
    if headers:
        command += ["-isystem", str(headers), str(adapters / "tensorrt.cpp")]
    return [*command, *flags, "-o", str(output)]


def run_compiler(command: Sequence[str]) -> None:
    if not shutil.which(command[0]):
        raise FusedetError("There is no nvcc. Install the CUDA toolkit and put nvcc on PATH.")
    if subprocess.run(command).returncode:
        raise FusedetError("nvcc failed. Correct what it reports above.")
