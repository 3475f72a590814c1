"""Finds compiled plugin libraries and registers them with TensorRT."""

import ctypes
import json
import logging
import sys
from collections.abc import Sequence
from pathlib import Path

from fusedet.errors import GpuError
from fusedet.runtime.gpu.tensorrt_api import TensorRt

_log = logging.getLogger(__name__)
_FILE = "libfusedet_plugins.so"
_FOLDERS = (
    Path(sys.prefix, "lib"),
    Path("/usr/local/lib"),
    Path(__file__).parents[4] / "build/plugins",
)
BUILD_HINT = "Build it with `make plugins TensorRT_ROOT=...`"

_loaded: dict[str, str] = {}  # TensorRT's registry belongs to the process, so this does too.


def installed_library() -> Path | None:
    return next((folder / _FILE for folder in _FOLDERS if (folder / _FILE).exists()), None)


def load_plugin_libraries(api: TensorRt, given: Sequence[Path]) -> dict[str, str]:
    """Loads those given, then the installed one unless they replace it. Gives each version."""
    for path in filter(None, [*given, installed_library()]):
        major, operators = _describe(path)
        if operators.keys() & _loaded.keys():
            continue
        # 10 and 11 have the same plugin interface.
        if (major < 10) != api.is_legacy:
            raise GpuError(
                f"{path} was compiled for TensorRT {major}, and {api.version} is installed. "
                f"{BUILD_HINT} against this version's headers."
            )
        if not api.trt.get_plugin_registry().load_library(str(path.resolve())):
            raise api.failure(f"cannot register {path}", f"{BUILD_HINT} again.")
        _log.info("Loaded the plugin library %s", path)
        _loaded.update(operators)
    return dict(_loaded)


def _describe(path: Path) -> tuple[int, dict[str, str]]:
    try:
        describe = ctypes.CDLL(str(path.resolve())).fusedetDescribe
    except (OSError, AttributeError) as error:
        raise GpuError(
            f"{path} is not a usable fusedet plugin library ({error}). {BUILD_HINT}."
        ) from error
    describe.restype = ctypes.c_char_p
    description = json.loads(describe())
    return description["tensorrt_major"], description["operators"]
