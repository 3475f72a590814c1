"""Registers compiled plugin libraries with TensorRT."""

import logging
from collections.abc import Sequence
from pathlib import Path

from fusedet.ops.library import BUILD_HINT, Library
from fusedet.runtime.gpu.tensorrt_api import TensorRt
from fusedet.toolchain.libraries import load_libraries

_log = logging.getLogger(__name__)
registered: list[Library] = []  # global, as TensorRT's plugin registry is


def load_plugin_libraries(api: TensorRt, given: Sequence[Path]) -> dict[str, str]:
    """Registers the given and installed libraries, and returns each plugin's version."""

    def check_compatible(library: Library) -> None:
        library.require_tensorrt(api.major)
        library.require_gpu()

    for library in load_libraries(given, check_compatible):
        if not library.versions.keys() & _versions().keys():
            register(api, library)
    return _versions()


def register(api: TensorRt, library: Library) -> None:
    if not api.trt.get_plugin_registry().load_library(str(library.path.resolve())):
        raise api.failure(f"cannot register {library.path}", f"{BUILD_HINT} again.")
    library.report_errors_to(api.note_error)
    _log.info("Loaded the plugin library %s", library.path)
    registered.append(library)


def _versions() -> dict[str, str]:
    return {name: version for each in registered for name, version in each.versions.items()}
