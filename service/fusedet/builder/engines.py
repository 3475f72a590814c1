"""Builds a model's TensorRT plan, checks it and stores it in the repository."""

import hashlib
import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import cast

import onnx

from fusedet.builder.fallback import BuildConstraints
from fusedet.builder.plan import assemble_plan, build_plan, workspace_bytes
from fusedet.builder.tuning.eligibility import has_kernels_to_time
from fusedet.builder.tuning.measuring import gpu_timer
from fusedet.builder.tuning.tuner import tune
from fusedet.builder.verify import check_against_cpu, check_sparse_head
from fusedet.core.errors import BuildFailed, FusedetError, GpuError, ModelError
from fusedet.core.version import __version__
from fusedet.graph.families.architectures import CLASSIFIERS
from fusedet.graph.for_tensorrt import for_tensorrt
from fusedet.graph.loading import is_dynamically_quantised
from fusedet.graph.optimize import OptimizedModel, optimize, plugins_in
from fusedet.ops import BUILT_IN_VERSIONS
from fusedet.ops.library import BUILD_HINT
from fusedet.ops.passing_anchors import PASSING_ANCHORS
from fusedet.repository import plans
from fusedet.repository.files import build_lock
from fusedet.repository.models import Model
from fusedet.repository.weights import read_weights
from fusedet.runtime.cpu.session import CpuModel
from fusedet.runtime.cpu.worker import CpuWorker
from fusedet.runtime.gpu.engine import Engine
from fusedet.runtime.gpu.plugin_libraries import load_plugin_libraries
from fusedet.runtime.gpu.target import current_target
from fusedet.runtime.gpu.tensorrt_api import Progress, TensorRt, installed_tensorrt
from fusedet.runtime.gpu.worker import GpuWorker
from fusedet.spec.detector_io import DetectorIO
from fusedet.spec.model import ModelIO, ModelSpec
from fusedet.spec.options import BuildOptions
from fusedet.tasks.registry import task_of
from fusedet.toolchain.libraries import load_libraries

_log = logging.getLogger(__name__)


def read_constraints(model: Model, libraries: Sequence[Path]) -> BuildConstraints:
    """Reads the model to learn which recipes and precision it can use. Needs no GPU."""
    load_libraries(libraries)
    optimized = optimize(model.source, "native", model.image_size, None, model.graph_options)
    spec = optimized.spec
    model.customise(spec)  # Bad settings are better found before anything is compiled.
    return BuildConstraints(
        recipe=None if optimized.has_recipes else spec.recipe,
        precision=task_of(spec).default_precision,
        needs_library=bool(spec.plugins.keys() & BUILT_IN_VERSIONS.keys()),
        second_task=None if model.graph_options.task else task_of(spec).also_serves_as,
        has_standard=model.recipe_for(spec, "standard") != "native",
    )


def build_engine(
    model: Model,
    options: BuildOptions,
    libraries: Sequence[Path],
    keeps_labels: bool = False,
    may_time: bool = True,
    progress: Progress = _log.debug,
) -> plans.StoredPlan:
    """Builds, checks and stores a plan, unless the same plan is already stored.

    `options` must name a recipe. With `keeps_labels`, the model's labels are stored in the plan's
    manifest, and apply wherever the plan is used.
    """
    assert options.recipe
    target, api = current_target(), installed_tensorrt()
    plugins = load_plugin_libraries(api, libraries)
    progress("Optimising the graph")
    labels = model.labels if keeps_labels else None
    optimized = optimize(
        model.source, options.recipe, model.image_size, labels, model.graph_options
    )
    layout = optimized.spec.layout.bounded(options.max_batch)
    spec = optimized.spec.model_copy(update={"layout": layout})
    precision = options.precision or task_of(spec).default_precision
    _check_recipe(model, options, spec, plugins)
    model.customise(spec)  # Bad settings are better found before a long build.
    options = options.model_copy(update={"recipe": spec.recipe, "precision": precision})
    is_timed = may_time and has_kernels_to_time(spec, options, plugins)
    folder = model.plan_folders()[0] / plans.plan_name(
        spec, target, options, model.image_size, model.graph_options, is_timed
    )
    with build_lock(folder):
        if stored := plans.intact_plan(folder):
            return stored
        _log.info(
            "Building a %s %s engine for %s. This can take ten minutes or more.",
            options.recipe,
            precision,
            model.name,
        )
        start = time.monotonic()
        with _as_build_failure():
            graph = optimized.model
            if is_timed:
                progress("Timing each layer's kernels")
                graph = tune(graph, options.max_batch, gpu_timer(api, options))
                spec = spec.model_copy(update={"plugins": plugins_in(graph)})
            progress(f"Building with TensorRT {api.version}")
            plan = _make_plan(api, model, graph, spec.layout, options, progress)
            progress("Checking the engine against ONNX Runtime")
            agreement = check_plan(plan, spec, options, optimized)
        manifest = plans.Manifest(
            fusedet_version=__version__,
            target=target,
            options=options,
            image_size=model.image_size,
            graph_options=model.graph_options,
            model=spec,
            plan_sha256=hashlib.sha256(plan).hexdigest(),
            agreement_with_cpu=agreement,
            kernels_timed=is_timed,
        )
        _log.info("Built and checked the engine in %.0f s", time.monotonic() - start)
        return plans.store_plan(folder, plan, manifest)


def _make_plan(
    api: TensorRt,
    model: Model,
    graph: onnx.ModelProto,
    layout: ModelIO,
    options: BuildOptions,
    progress: Progress,
) -> bytes:
    assert options.precision
    profile, arch = layout.profile(options.max_batch), model.graph_options.arch
    if arch and arch in CLASSIFIERS:
        return assemble_plan(api, arch, read_weights(model.source), profile, options, progress)
    if is_dynamically_quantised(graph):
        raise ModelError(
            f"{model.source} is dynamically quantised, which TensorRT cannot run. Give the export "
            "that it was made from, or use --backend cpu."
        )
    typed = for_tensorrt(graph, options.precision, type(layout))
    workspace = workspace_bytes(layout, options.max_batch)
    return build_plan(api, typed, profile, options, progress, workspace)


@contextmanager
def _as_build_failure() -> Iterator[None]:
    try:
        yield
    except BuildFailed:
        raise
    except FusedetError as error:
        raise BuildFailed(str(error)) from error


def check_plan(
    plan: bytes, spec: ModelSpec, options: BuildOptions, reference: OptimizedModel
) -> float:
    """Returns the fraction of results that match ONNX Runtime's, or raises if it is too low."""
    layout = spec.layout
    worker = GpuWorker({0: Engine(installed_tensorrt(), plan, layout, options.max_batch)})
    if PASSING_ANCHORS.name in spec.plugins:
        check_sparse_head(worker, cast(DetectorIO, layout), options.max_batch)
    on_cpu = CpuModel(reference.model.SerializeToString(), reference.spec.layout, threads=2)
    return check_against_cpu(
        worker, CpuWorker({0: on_cpu}), layout, options.max_batch, options.precision or "fp16"
    )


def _check_recipe(
    model: Model, options: BuildOptions, spec: ModelSpec, plugins: Mapping[str, str]
) -> None:
    if model.recipe_for(spec, options.recipe) not in (None, spec.recipe):
        raise GpuError(
            f"{model.source} is already optimised with the {spec.recipe} recipe. "
            "Give the original export, or leave out --recipe."
        )
    if spec.recipe == "tuned" and options.precision == "fp32":
        raise GpuError("The tuned recipe is FP16 only. Use --recipe standard for FP32.")
    if missing := spec.plugins_lacking_from(plugins):
        raise GpuError(
            f"{model.name} needs the plugins {', '.join(missing)}, which no loaded library has. "
            f"{BUILD_HINT}, or name it with --plugin-library."
            f"{' Or use --recipe native.' * (spec.recipe != 'native')}"
        )
