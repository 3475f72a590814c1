"""Builds and times the engines of `benchmarks.tasks`. Each function has a process to itself."""

import sys
from pathlib import Path

from benchmarks import engines
from benchmarks.stock import build_stock, build_stock_transformer
from fusedet.builder.fallback import find_or_build
from fusedet.builder.gpu_builder import GpuBuilder
from fusedet.graph.optimize import optimize
from fusedet.repository.files import build_lock, write_atomically
from fusedet.repository.matching import PlanQuery
from fusedet.repository.models import Model
from fusedet.repository.plans import intact_plan
from fusedet.runtime.gpu.cuda import current_gpu, raise_max_connections
from fusedet.runtime.gpu.engine import Engine
from fusedet.runtime.gpu.plugin_libraries import load_plugin_libraries
from fusedet.runtime.gpu.tensorrt_api import installed_tensorrt
from fusedet.spec.options import BuildOptions
from fusedet.tasks.registry import task_of


def build(model: Model, query: PlanQuery, libraries: list[Path]) -> tuple[Path, dict]:
    """Returns the plan's folder, and what the plan is."""
    plan, _ = find_or_build(model, query, GpuBuilder(libraries), may_build=True)
    spec, manifest = plan.manifest.model, plan.manifest
    return plan.folder, {
        "task": task_of(spec).name,
        "is_transformer": spec.layout.stretches,
        "recipe": spec.recipe,
        "precision": manifest.options.precision,
        "plugins": sorted(spec.plugins),
        "agreement_with_cpu": manifest.agreement_with_cpu,
    }


def keep_stock(model: Model, options: BuildOptions, output: Path) -> Path:
    """Builds the stock engine, unless `output` has it."""
    current_gpu()
    parts = model.source_sha256[:12], *(model.image_size or ()), options.optimization_level
    path = output / f"stock-{'-'.join(map(str, parts))}.plan"
    with build_lock(path):  # Two of the models may have one source.
        if not path.exists():
            print(f"Building {path}. This can take ten minutes or more.", file=sys.stderr)
            read = optimize(model.source, "native", model.image_size, options=model.graph_options)
            if read.spec.layout.stretches:
                write_atomically(path, build_stock_transformer(model, options))
            else:
                write_atomically(path, build_stock(model.source, options))
    return path


def time_engine(folder: Path, libraries: list[Path], photos: Path) -> dict:
    raise_max_connections()
    current_gpu()
    load_plugin_libraries(api := installed_tensorrt(), libraries)
    plan = intact_plan(folder)
    sizes = max(engines.BATCHES), max(engines.STREAMS)
    engine = Engine(api, plan.content, plan.manifest.model.layout, *sizes)
    return vars(max(engines.time_ours(engine, photos)))


def time_stock(stock: Path, ours: Path, photos: Path) -> dict:
    raise_max_connections()
    return vars(max(engines.time_stock(stock, intact_plan(ours).manifest.model.layout, photos)))
