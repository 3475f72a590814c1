"""Puts the compiled plugin library into the wheel, when `make wheel` names one."""

import os
import platform
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class PluginLibraryHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if not (library := os.environ.get("FUSEDET_WHEEL_LIBRARY")):
            return
        build_data["force_include"][library] = "fusedet/lib/libfusedet_plugins.so"
        build_data["pure_python"] = False
        # The library uses nothing of Python's, but needs a C library as new as this machine's.
        glibc = platform.libc_ver()[1].replace(".", "_")
        build_data["tag"] = f"py3-none-manylinux_{glibc}_{platform.machine()}"
