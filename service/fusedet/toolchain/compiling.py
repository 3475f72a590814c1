"""Compiles plugin libraries: fusedet's own, and those of users' operators."""

import logging
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from fusedet.core.errors import FusedetError
from fusedet.core.package_data import package_path
from fusedet.repository.files import build_lock, write_atomically
from fusedet.toolchain.headers import find_headers, headers_major
from fusedet.toolchain.libraries import LIBRARY_FILE, compiled_folder
from fusedet.toolchain.nvcc import TURING_TO_BLACKWELL, Nvcc, find_nvcc, gencode

_log = logging.getLogger(__name__)
_MAX_JOBS = 8  # Each compiler process needs a few hundred MB.


def compile_built_in(
    capabilities: Sequence[int],
    cuda_major: int,
    tensorrt_major: int | None,
    tensorrt_root: Path | None,
    again: bool = False,
) -> Path:
    """Compiles fusedet's plugin library into the cache, and returns its path.

    A cached library is reused unless `again` is set. With no `capabilities`, the library runs on
    any GPU from Turing on.
    """
    nvcc = find_nvcc(cuda_major)
    headers = find_headers(tensorrt_root, tensorrt_major)
    if capabilities:
        gpus, code = "-".join(f"sm_{each}" for each in capabilities), nvcc.code_for(capabilities)
    else:
        newest = max(set(TURING_TO_BLACKWELL) & set(nvcc.capabilities))
        gpus, code = "all-gpus", [*nvcc.code_for(TURING_TO_BLACKWELL), gencode(newest, ptx=True)]
    folder = compiled_folder() / f"trt{headers_major(headers)}-cuda{nvcc.major}-{gpus}"
    library = folder / LIBRARY_FILE
    with build_lock(folder):
        if again or not library.exists():
            _log.info("Compiling the plugin library for %s with %s.", gpus, nvcc.path)
            start = time.monotonic()
            command = [
                *nvcc.command(headers),
                "-I",
                str(package_path("kernels")),
                *dict.fromkeys(code),
            ]
            write_atomically(library, _compile_and_link(command))
            _log.info("Compiled the plugin library in %.0f s.", time.monotonic() - start)
    return library


def _compile_and_link(command: list[str]) -> bytes:
    sources = list(package_path("kernels").glob("*.cu"))
    sources += [*package_path("plugins/operators").glob("*.cpp"), *_adapters(for_tensorrt=True)]
    sources.append(package_path("plugins/adapters/timing.cpp"))
    jobs = min(len(os.sched_getaffinity(0)), _MAX_JOBS)
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(jobs) as threads:
        objects = {each: f"{scratch}/{each.name}.o" for each in sorted(sources)}
        steps = ([*command, "-c", str(source), "-o", out] for source, out in objects.items())
        list(threads.map(_run_quietly, steps))
        library = Path(scratch, LIBRARY_FILE)
        link = ["-shared", "-Xlinker", "--no-undefined", *objects.values(), "-o", str(library)]
        _run_quietly([*command, *link])
        return library.read_bytes()


def _run_quietly(command: list[str]) -> None:
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        lines = done.stderr.strip().splitlines() or [f"status {done.returncode}"]
        first = next((line for line in lines if "error" in line), lines[0])
        raise FusedetError(
            f"{command[0]} cannot compile the plugin library: {first[:500]}. If it does not "
            "support this g++, name another in NVCC_CCBIN."
        )


def _adapters(for_tensorrt: bool) -> list[Path]:
    names = ["direct.cpp", "probe.cu", *["tensorrt.cpp"] * for_tensorrt]
    return [package_path("plugins/adapters") / name for name in names]


def operators_command(
    sources: Sequence[Path],
    output: Path,
    headers: Path | None,
    capabilities: Sequence[int],
    cuda_major: int,
    flags: Sequence[str],
) -> list[str]:
    """The nvcc command for a user's operators. With no `headers`, it omits the TensorRT adapter."""
    on_path = shutil.which("nvcc")
    nvcc = (on_path and Nvcc.at(Path(on_path))) or find_nvcc(cuda_major)
    command = [*nvcc.command(headers), "-shared"]
    if not any(flag.startswith(("-arch", "-gencode", "--gpu-arch")) for flag in flags):
        # The driver compiles the PTX for any GPU that the library has no machine code for.
        turing = TURING_TO_BLACKWELL[0]
        command += [*nvcc.code_for([turing, *capabilities]), gencode(turing, ptx=True)]
    files = [*sources, *_adapters(for_tensorrt=bool(headers))]
    return [*command, *map(str, files), *flags, "-o", str(output)]
