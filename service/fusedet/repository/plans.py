"""Stores plans with their manifests. A plan's folder is created atomically and never changes."""

import functools
import hashlib
import logging
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from fusedet.core.errors import ModelError
from fusedet.repository.files import write_atomically, writing_to
from fusedet.spec.model import ModelSpec
from fusedet.spec.options import BuildOptions, GraphOptions

_log = logging.getLogger(__name__)
PLAN_FILE, _MANIFEST = "engine.plan", "manifest.json"


class Target(BaseModel):
    """A plan runs only with the TensorRT and on the GPU that built it."""

    model_config = ConfigDict(frozen=True)

    tensorrt_version: str
    gpu: str
    gpu_architecture: str


class Manifest(BaseModel):
    model_config = ConfigDict(frozen=True)

    format_version: Literal[1] = 1
    fusedet_version: str
    target: Target
    options: BuildOptions
    image_size: tuple[int, int] | None  # as requested; None means the export's own size
    graph_options: GraphOptions = GraphOptions()
    model: ModelSpec
    plan_sha256: str
    agreement_with_cpu: float
    kernels_timed: bool = False  # whether the build timed fusedet's kernels to choose among them


@dataclass(frozen=True)
class StoredPlan:
    folder: Path
    manifest: Manifest

    @functools.cached_property
    def content(self) -> bytes:
        try:
            plan = (self.folder / PLAN_FILE).read_bytes()
        except OSError as error:
            raise self._damaged(f"cannot be read ({error.strerror})") from error
        if hashlib.sha256(plan).hexdigest() != self.manifest.plan_sha256:
            raise self._damaged("is damaged or cut short")
        return plan

    def _damaged(self, how: str) -> ModelError:
        return ModelError(f"{self.folder / PLAN_FILE} {how}")


def plan_name(
    model: ModelSpec,
    target: Target,
    options: BuildOptions,
    image_size: tuple[int, int] | None,
    graph_options: GraphOptions | None = None,
    kernels_timed: bool = False,
) -> str:
    """The name of a plan's folder, which ends in a hash of the build's inputs."""
    key = (
        model.source_sha256,
        target.model_dump(),
        options.model_dump(),
        image_size,
        model.plugins,
        *(graph_options.chosen().items() if graph_options else ()),
        *["kernels timed"] * kernels_timed,
    )
    digest = hashlib.sha256(repr(key).encode()).hexdigest()[:12]
    words = f"{options.recipe}-{options.precision}-{target.gpu}-trt{target.tensorrt_version}"
    return f"{re.sub(r'[^a-z0-9.]+', '-', words.lower())}-{digest}"


def open_plan(folder: Path) -> StoredPlan:
    return StoredPlan(folder, Manifest.model_validate_json((folder / _MANIFEST).read_bytes()))


def list_plans(folders: Sequence[Path]) -> list[StoredPlan]:
    plans = []
    for path in (each for folder in folders for each in sorted(folder.glob(f"[!.]*/{_MANIFEST}"))):
        try:
            plans.append(open_plan(path.parent))
        except (OSError, ValidationError):
            _log.warning("Ignoring %s: it is damaged, or from a later fusedet.", path)
    return plans


def intact_plan(folder: Path) -> StoredPlan | None:
    """The plan in `folder`, or None if it is missing or damaged."""
    try:
        plan = open_plan(folder)
        _ = plan.content
    except (OSError, ValidationError, ModelError):
        return None
    return plan


def store_plan(folder: Path, plan: bytes, manifest: Manifest) -> StoredPlan:
    """Stores a plan, unless an intact one is there. The caller must hold `build_lock`."""
    partial = folder.with_name(f".{folder.name}.partial")
    with writing_to(folder.parent):
        try:
            write_atomically(partial / PLAN_FILE, plan)
            write_atomically(partial / _MANIFEST, manifest.model_dump_json(indent=2).encode())
            if stored := intact_plan(folder):  # Some network volumes ignore locks.
                return stored
            shutil.rmtree(folder, ignore_errors=True)
            partial.rename(folder)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    return StoredPlan(folder, manifest)
