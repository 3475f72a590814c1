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
    """The cache folder for libraries compiled from the current sources."""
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
    given: Sequence[Path], check_compatible: Callable[[Library], None] = lambda _: None
) -> list[Library]:
    """Loads the `given` libraries, then the first installed one that is compatible.

    A library that repeats an operator is skipped. `check_compatible` raises GpuError for an
    incompatible library, which is fatal only if that library was given.
    """
    libraries: list[Library] = []

    def add(library: Library) -> None:
        if not any(library.versions.keys() & each.versions.keys() for each in libraries):
            check_compatible(library)
            libraries.append(library)

    for path in given:
        add(load_library(path))
    for path in installed_libraries():
        try:
            add(load_library(path))
            break
        except GpuError as error:
            _log_once(str(error))
    return libraries


@functools.cache
def _log_once(problem: str) -> None:
    _log.info("Skipping a plugin library: %s", problem)
