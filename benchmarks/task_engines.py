"""Builds and times the engines of `benchmarks.tasks`. Each function has a process to itself."""

from pathlib import Path

from benchmarks import engines
from benchmarks.stock import build_stock
from fusedet.builder.fallback import find_or_build
from fusedet.builder.gpu_builder import GpuBuilder
from fusedet.repository.files import write_atomically
from fusedet.repository.matching import PlanQuery
from fusedet.repository.models import Model
from fusedet.repository.plans import intact_plan
from fusedet.runtime.gpu.cuda import current_gpu, raise_max_connections
from fusedet.runtime.gpu.engine import Engine
from fusedet.runtime.gpu.plugin_libraries import load_plugin_libraries
from fusedet.runtime.gpu.tensorrt_api import installed_tensorrt
from fusedet.tasks.registry import task_of


def build(model: Model, query: PlanQuery, libraries: list[Path]) -> tuple[Path, str, bool]:
    """Returns the plan's folder, the model's task, and whether it is a YOLO."""
    plan, _ = find_or_build(model, query, GpuBuilder(libraries), may_build=True)
    spec = plan.manifest.model
    return plan.folder, task_of(spec).name, not spec.layout.stretches


def time_engine(folder: Path, libraries: list[Path], photos: Path) -> dict:
    raise_max_connections()
    current_gpu()
    load_plugin_libraries(api := installed_tensorrt(), libraries)
    plan = intact_plan(folder)
    sizes = max(engines.BATCHES), max(engines.STREAMS)
    engine = Engine(api, plan.content, plan.manifest.model.layout, *sizes)
    return vars(max(engines.time_ours(engine, photos)))


def time_stock(source: Path, ours: Path, output: Path, photos: Path) -> dict:
    """The stock engine is built with the options of the plan in `ours`, and kept in `output`."""
    raise_max_connections()
    current_gpu()
    manifest = intact_plan(ours).manifest
    name = f"stock-{manifest.model.source_sha256[:12]}-{manifest.options.optimization_level}.plan"
    if not (path := output / name).exists():
        write_atomically(path, build_stock(source, manifest.options))
    return vars(max(engines.time_stock(path, manifest.model.layout, photos)))
