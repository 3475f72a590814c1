"""Compiles the plugin library and builds engines, for the first visible GPU."""

import functools
import logging
import os
from collections.abc import Sequence
from pathlib import Path

from fusedet.builder.fallback import BuildConstraints
from fusedet.core.errors import FusedetError, GpuError
from fusedet.core.processes import call_in_child
from fusedet.core.version import __version__
from fusedet.ops import BUILT_IN_VERSIONS
from fusedet.ops.elementwise import SIGMOID_MUL
from fusedet.repository.files import sha256_of
from fusedet.repository.models import Model
from fusedet.repository.plans import StoredPlan
from fusedet.runtime.gpu import installed
from fusedet.runtime.gpu.cuda import compute_capability, current_gpu
from fusedet.runtime.gpu.plugin_libraries import load_plugin_libraries, registered
from fusedet.runtime.gpu.target import current_target
from fusedet.runtime.gpu.tensorrt_api import Progress, installed_tensorrt
from fusedet.spec.options import BuildOptions, TaskName
from fusedet.toolchain.compiling import compile_built_in

_log = logging.getLogger(__name__)


class GpuBuilder:
    """A `fallback.Builder`. Builds run in other processes, since TensorRT's builder may crash."""

    def __init__(
        self, libraries: Sequence[Path], progress: Progress = _log.debug, keeps_labels: bool = False
    ) -> None:
        self._libraries, self._progress, self._keeps_labels = libraries, progress, keeps_labels
        self.target, self._api = current_target(), installed_tensorrt()
        self.plugins = load_plugin_libraries(self._api, libraries)

    @functools.cached_property
    def library_problem(self) -> str | None:
        if SIGMOID_MUL.name in self.plugins:
            return None
        try:
            self._progress("Compiling the plugin library")
            self._compile_library()
        except FusedetError as error:
            return str(error)
        return None

    @property
    def software(self) -> str:
        libraries = (sha256_of(each.path)[:12] for each in registered)
        return " ".join([__version__, current_gpu().driver_version, *libraries])

    def constraints(self, model: Model) -> BuildConstraints:
        function = "fusedet.builder.engines:read_constraints"
        return call_in_child("reads the model", function, model, self._libraries)

    def second_task(self, model: Model) -> TaskName | None:
        """None also if the model cannot be read, which whatever needs the model reports."""
        try:
            return self.constraints(model).second_task
        except FusedetError:
            return None

    def build(self, model: Model, options: BuildOptions, may_time: bool = True) -> StoredPlan:
        function = "fusedet.builder.engines:build_engine"
        arguments = model, options, self._libraries, self._keeps_labels, may_time
        return call_in_child("builds the engine", function, *arguments, progress=self._progress)

    def _compile_library(self) -> None:
        root = os.environ.get("TensorRT_ROOT")  # noqa: SIM112
        path = compile_built_in(
            [compute_capability(0)],
            installed.cuda_major(),
            self._api.major,
            Path(root) if root else None,
        )
        # Passed explicitly, so that a failure to load it is raised, and builds load it too.
        libraries = [*self._libraries, path]
        self.plugins = load_plugin_libraries(self._api, libraries)
        self._libraries = libraries
        if not BUILT_IN_VERSIONS.keys() <= self.plugins.keys():
            raise GpuError(
                "Another library has one of fusedet's own operators. Rename that operator."
            )
