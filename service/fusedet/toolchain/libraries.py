"""Finds the plugin library: beside the system's libraries, in the wheel, or in the cache."""

import functools
import hashlib
import logging
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from fusedet.core.errors import GpuError
from fusedet.core.package_data import package_path
from fusedet.ops.library import Library, load_library
from fusedet.repository.files import cache_folder

_log = logging.getLogger(__name__)
LIBRARY_FILE = "libfusedet_plugins.so"
_PACKAGE = Path(__file__).parents[1]
_INSTALLED = (
    Path(sys.prefix, "lib"),
    Path("/usr/local/lib"),
    _PACKAGE.parents[1] / "build/plugins",  # from `make plugins`
    _PACKAGE / "lib",  # from `make wheel`
)


def compiled_folder() -> Path:
    """The cache's libraries for these very sources."""
    return cache_folder() / "plugins" / _sources_digest()


@functools.cache
def _sources_digest() -> str:
    digest = hashlib.sha256()
    for path in sorted([*package_path("kernels").rglob("*"), *package_path("plugins").rglob("*")]):
        if path.suffix in (".cu", ".cuh", ".cpp", ".h"):
            digest.update(path.name.encode() + path.read_bytes())
    return digest.hexdigest()[:12]


def installed_libraries() -> list[Path]:
    folders = [*_INSTALLED, *sorted(compiled_folder().glob("[!.]*"))]
    return [folder / LIBRARY_FILE for folder in folders if (folder / LIBRARY_FILE).exists()]


def load_libraries(
    given: Sequence[Path], require_fit: Callable[[Library], None] = lambda _: None
) -> list[Library]:
    """Those given, then the first installed one that fits.

    One that repeats an operator is left out. `require_fit` raises GpuError, which ends the call
    only for a library that was given.
    """
    libraries: list[Library] = []

    def add(library: Library) -> None:
        if not any(library.versions.keys() & each.versions.keys() for each in libraries):
            require_fit(library)
            libraries.append(library)

    for path in given:
        add(load_library(path))
    for path in installed_libraries():
        try:
            add(load_library(path))
            break
        except GpuError as error:
            _note_once(str(error))
    return libraries


@functools.cache
def _note_once(problem: str) -> None:
    _log.info("Passing over a plugin library: %s", problem)
