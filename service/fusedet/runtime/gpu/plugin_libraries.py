"""Registers compiled plugin libraries with TensorRT."""

import logging
from collections.abc import Sequence
from pathlib import Path

from fusedet.errors import GpuError
from fusedet.ops.library import BUILD_HINT, load_libraries
from fusedet.runtime.gpu.tensorrt_api import TensorRt

_log = logging.getLogger(__name__)
_loaded: dict[str, str] = {}  # TensorRT's registry belongs to the process, so this does too.


def load_plugin_libraries(api: TensorRt, given: Sequence[Path]) -> dict[str, str]:
    """Gives the version of each plugin that TensorRT now has."""
    for library in load_libraries(given):
        path, major = library.path, library.tensorrt_major
        if library.versions.keys() & _loaded.keys():
            continue
        # 10 and 11 have the same plugin interface.
        if not major or (major < 10) != api.is_legacy:
            raise GpuError(
                f"{path} was compiled {f'for TensorRT {major}' if major else 'without TensorRT'}, "
                f"and {api.version} is installed. Compile it again with TensorRT_ROOT set to "
                "this version's folder."
            )
        if not api.trt.get_plugin_registry().load_library(str(path.resolve())):
            raise api.failure(f"cannot register {path}", f"{BUILD_HINT} again.")
        _log.info("Loaded the plugin library %s", path)
        _loaded.update(library.versions)
    return dict(_loaded)
