"""Finds a CUDA compiler, and makes its commands."""

import asyncio
import importlib.metadata
import importlib.util
import logging
import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from fusedet.core.errors import DownloadError, FusedetError
from fusedet.core.package_data import package_path
from fusedet.repository.files import build_lock, cache_folder

_log = logging.getLogger(__name__)
NEWEST_CUDA, _OLDEST_CUDA = 13, 12
# Code for one compute capability also runs on the later ones of its generation.
TURING_TO_BLACKWELL = 75, 80, 86, 90, 100, 120
# pip has no nvcc 12. These packages omit conda's g++, which is larger than all of them.
_CONDA_PACKAGES = (
    "cuda-nvcc-tools",
    "cuda-nvvm-impl",
    "cuda-nvcc-dev_{platform}",
    "cuda-cudart-dev_{platform}",
)


@dataclass(frozen=True)
class Nvcc:
    path: Path
    major: int
    capabilities: tuple[int, ...]  # the compute capabilities that it supports, such as 90

    @classmethod
    def at(cls, path: Path) -> "Nvcc | None":
        """Queries the compiler at `path`. Returns None if it does not run."""
        try:
            version, codes = (
                subprocess.check_output([path, flag], text=True, stderr=subprocess.DEVNULL)
                for flag in ("--version", "--list-gpu-code")
            )
        except (OSError, subprocess.CalledProcessError):
            return None
        release = re.search(r"release (\d+)", version)
        capabilities = sorted(map(int, re.findall(r"sm_(\d+)\b", codes)))
        return cls(path, int(release[1]), tuple(capabilities)) if release else None

    def code_for(self, capabilities: Sequence[int]) -> list[str]:
        """The -gencode flags: for machine code, or for PTX if a GPU is newer than the compiler."""
        flags = []
        for capability in capabilities:
            if not (known := [each for each in self.capabilities if each <= capability]):
                raise FusedetError(
                    f"{self.path} cannot compile for sm_{capability}. Use a later GPU."
                )
            same_generation = known[-1] // 10 == capability // 10
            flags.append(gencode(known[-1], ptx=not same_generation))
        return list(dict.fromkeys(flags))

    def command(self, headers: Path | None) -> list[str]:
        """The start of every command that compiles or links a library."""
        command = [str(self.path), "-std=c++17", "-O3", "-Xlinker", "--exclude-libs,ALL"]
        command += ["-Xcompiler", "-fPIC,-fvisibility=hidden,-Wno-deprecated-declarations"]
        command += ["-I", str(package_path("plugins/include"))]
        # pip's nvcc 13.0 looks for the CUDA runtime in lib64, but it is in lib.
        if (runtime := self.path.parents[1] / "lib/libcudart_static.a").exists():
            command += ["-L", str(runtime.parent)]
        return [*command, "-isystem", str(headers)] if headers else command


def gencode(capability: int, ptx: bool = False) -> str:
    target = "90a" if capability == 90 and not ptx else capability  # for Hopper's wgmma
    return f"-gencode=arch=compute_{target},code={'compute' if ptx else 'sm'}_{target}"


def find_nvcc(cuda_major: int) -> Nvcc:
    """Finds an nvcc whose code runs on CUDA `cuda_major`: pip's, the system's or conda-forge's."""
    if not (shutil.which("g++") or os.environ.get("NVCC_CCBIN")):
        raise FusedetError("There is no C++ compiler. Install g++, as with `apt install g++`.")
    for nvcc in filter(None, map(Nvcc.at, _installed())):
        if _OLDEST_CUDA <= nvcc.major <= cuda_major:
            return nvcc
    if importlib.util.find_spec("rattler") and (fetched := Nvcc.at(_from_conda_forge())):
        return fetched
    extra = "compiler" if cuda_major >= NEWEST_CUDA else "compiler-cu12"
    raise FusedetError(
        f'There is no nvcc for CUDA {cuda_major}. Install it: pip install "fusedet[{extra}]".'
    )


def _installed() -> Iterator[Path]:
    for package in importlib.metadata.distributions(name="nvidia-cuda-nvcc"):
        files = (each for each in package.files or () if each.name == "nvcc")
        yield from (Path(each.locate()) for each in files)
    if home := os.environ.get("CUDA_HOME"):
        yield Path(home, "bin/nvcc")
    if on_path := shutil.which("nvcc"):
        yield Path(on_path)
    yield from sorted(Path("/usr/local").glob("cuda*/bin/nvcc"), reverse=True)


def _from_conda_forge() -> Path:
    folder = cache_folder() / "nvcc-12.9"
    with build_lock(folder):
        if not (done := folder / "installed").exists():
            _log.info("Downloading nvcc 12.9 from conda-forge: about 100 MB.")
            try:
                with ThreadPoolExecutor(1) as thread:  # The caller may run an event loop.
                    thread.submit(asyncio.run, _install_from_conda_forge(folder)).result()
            except Exception as error:  # rattler's errors have no common base class.
                raise DownloadError(
                    f"Cannot download nvcc 12 from conda-forge ({error}). Install a CUDA 12 "
                    "toolkit, and set CUDA_HOME to its folder."
                ) from error
            done.touch()
    return folder / "bin/nvcc"


async def _install_from_conda_forge(folder: Path) -> None:
    import rattler

    platform, packages = rattler.Platform.current(), folder.with_name("conda-packages")
    records = await rattler.solve(
        ["conda-forge"],
        [f"{each.format(platform=platform)} 12.9.*" for each in _CONDA_PACKAGES],
        gateway=rattler.Gateway(cache_dir=packages),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, folder, cache_dir=packages, show_progress=False)
