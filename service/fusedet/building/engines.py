"""From a model to a checked plan in the repository."""

import hashlib
import logging
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from fusedet import __version__
from fusedet.building.checking import CHECKED_BATCH, check_against_cpu
from fusedet.building.plan import assemble_plan, build_plan
from fusedet.contract import BuildOptions, Description, Layout, Precision, Recipe
from fusedet.errors import GpuError
from fusedet.graph.for_tensorrt import for_tensorrt
from fusedet.graph.recipes import Optimized, optimize
from fusedet.ops.elementwise import SIGMOID_MUL
from fusedet.ops.library import BUILD_HINT
from fusedet.repository import plans
from fusedet.repository.models import Model
from fusedet.repository.weights import read_weights
from fusedet.runtime.cpu import CpuModel, CpuWorker
from fusedet.runtime.gpu.engine import Engine
from fusedet.runtime.gpu.plugin_libraries import load_plugin_libraries
from fusedet.runtime.gpu.target import current_target
from fusedet.runtime.gpu.tensorrt_api import Progress, installed_tensorrt
from fusedet.runtime.gpu.worker import GpuWorker
from fusedet.signature import Signature

_log = logging.getLogger(__name__)


def build_engine(
    model: Model,
    options: BuildOptions,
    libraries: Sequence[Path],
    progress: Progress = _log.debug,
) -> plans.StoredPlan:
    """Returns at once if this very plan is already stored."""
    target, api = current_target(), installed_tensorrt()
    plugins = load_plugin_libraries(api, libraries)
    progress("Optimising the graph")
    recipe = options.recipe or _default_recipe(options, plugins)
    optimized = optimize(model.source, recipe, model.image_size, model.labels, model.graph_options)
    description = optimized.description
    if isinstance(description.layout, Signature):
        layout = description.layout.bounded(options.max_batch)
        description = description.model_copy(update={"layout": layout})
    precision: Precision = options.precision or (
        "fp32" if description.task == "tensors" else "fp16"
    )
    _check_recipe(model, options, description, plugins)
    model.customise(description)  # Bad settings are better found before a long build.
    options = options.model_copy(update={"recipe": description.recipe, "precision": precision})
    folder = model.plan_folders()[0] / plans.plan_name(
        description, target, options, model.image_size, model.graph_options
    )
    with plans.sole_builder(folder):
        if stored := plans.whole_plan(folder):
            return stored
        _log.info(
            "Building a %s engine for %s. This can take ten minutes or more.",
            options.recipe,
            model.name,
        )
        progress(f"Building with TensorRT {api.version}")
        start, profile = time.monotonic(), description.layout.profile(options.max_batch)
        if arch := model.graph_options.arch:
            plan = assemble_plan(api, arch, read_weights(model.source), profile, options, progress)
        else:
            typed = for_tensorrt(optimized.model, precision, description.task == "detect")
            plan = build_plan(api, typed, profile, options, progress)
        progress("Checking the engine against ONNX Runtime")
        manifest = plans.Manifest(
            fusedet_version=__version__,
            target=target,
            options=options,
            image_size=model.image_size,
            graph_options=model.graph_options,
            model=description,
            plan_sha256=hashlib.sha256(plan).hexdigest(),
            agreement_with_cpu=check_plan(plan, description.layout, options, optimized),
        )
        _log.info("Built and checked the engine in %.0f s", time.monotonic() - start)
        return plans.store_plan(folder, plan, manifest)


def check_plan(
    plan: bytes, layout: Layout | Signature, options: BuildOptions, reference: Optimized
) -> float:
    """The share of its results that agree with the CPU's on `reference`. Raises if it is low."""
    batch = min(options.max_batch, CHECKED_BATCH)
    worker = GpuWorker([Engine(installed_tensorrt(), plan, layout, batch)])
    on_cpu = CpuModel(reference.model.SerializeToString(), reference.description.layout, threads=2)
    return check_against_cpu(
        worker, CpuWorker([on_cpu]), layout, batch, options.precision or "fp16"
    )


def _default_recipe(options: BuildOptions, plugins: Mapping[str, str]) -> Recipe:
    if SIGMOID_MUL.name not in plugins:
        return "native"
    return "standard" if options.precision == "fp32" else "tuned"


def _check_recipe(
    model: Model, options: BuildOptions, description: Description, plugins: Mapping[str, str]
) -> None:
    detects = description.task == "detect"
    if detects and options.recipe and options.recipe != description.recipe:
        raise GpuError(
            f"{model.source} is already optimised with the {description.recipe} recipe. "
            "Give the original export, or leave out --recipe."
        )
    if description.recipe == "tuned" and options.precision == "fp32":
        raise GpuError("The tuned recipe is FP16 only. Use --recipe standard for FP32.")
    if missing := description.plugins_lacking_from(plugins):
        raise GpuError(
            f"{model.name} needs the plugins {', '.join(missing)}, which no loaded library has. "
            f"{BUILD_HINT}, or name it with --plugin-library."
            f"{' Or use --recipe native.' * (description.recipe != 'native')}"
        )
