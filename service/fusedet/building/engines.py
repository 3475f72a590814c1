"""From a model to a checked plan in the repository."""

import hashlib
import logging
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from fusedet import __version__
from fusedet.building.checking import check_against_cpu
from fusedet.building.plan import build_plan
from fusedet.contract import BuildOptions, Description, Recipe
from fusedet.errors import GpuError
from fusedet.graph.for_tensorrt import for_tensorrt
from fusedet.graph.recipes import optimize
from fusedet.repository import plans
from fusedet.repository.models import Model
from fusedet.runtime.cpu import CpuModel, CpuWorker
from fusedet.runtime.gpu.engine import Engine
from fusedet.runtime.gpu.plugin_libraries import BUILD_HINT, load_plugin_libraries
from fusedet.runtime.gpu.target import current_target
from fusedet.runtime.gpu.tensorrt_api import Progress, installed_tensorrt
from fusedet.runtime.gpu.worker import GpuWorker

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
    optimized = optimize(model.source, recipe, model.image_size, model.labels)
    description, layout = optimized.description, optimized.description.layout
    _check_recipe(model, options, description, plugins)
    model.customise(description)  # Bad settings are better found before a long build.
    options = options.model_copy(update={"recipe": description.recipe})
    folder = model.plan_folders()[0] / plans.plan_name(
        description, target, options, model.image_size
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
        start, typed = time.monotonic(), for_tensorrt(optimized.model, options.precision)
        plan = build_plan(api, typed, layout.inputs(), options, progress)
        progress("Checking the engine against ONNX Runtime")
        worker = GpuWorker([Engine(api, plan, layout, min(options.max_batch, 3))])
        reference = CpuWorker([CpuModel(optimized.model.SerializeToString(), layout, threads=2)])
        manifest = plans.Manifest(
            fusedet_version=__version__,
            target=target,
            options=options,
            image_size=model.image_size,
            model=description,
            plan_sha256=hashlib.sha256(plan).hexdigest(),
            agreement_with_cpu=check_against_cpu(worker, reference, layout, options.max_batch),
        )
        _log.info("Built and checked the engine in %.0f s", time.monotonic() - start)
        return plans.store_plan(folder, plan, manifest)


def _default_recipe(options: BuildOptions, plugins: Mapping[str, str]) -> Recipe:
    if not plugins:
        _log.warning(
            "There is no plugin library, so the slower native recipe is used. %s.", BUILD_HINT
        )
        return "native"
    return "tuned" if options.precision == "fp16" else "standard"


def _check_recipe(
    model: Model, options: BuildOptions, description: Description, plugins: Mapping[str, str]
) -> None:
    if options.recipe and options.recipe != description.recipe:
        raise GpuError(
            f"{model.source} is already optimised with the {description.recipe} recipe. "
            "Give the original export, or leave out --recipe."
        )
    if description.recipe == "tuned" and options.precision != "fp16":
        raise GpuError("The tuned recipe is FP16 only. Use --recipe standard for FP32.")
    if missing := [op for op, version in description.plugins.items() if plugins.get(op) != version]:
        raise GpuError(
            f"The {description.recipe} recipe needs the plugins {', '.join(missing)}, which no "
            f"loaded library has. {BUILD_HINT}, name it with --plugin-library, "
            "or use --recipe native."
        )
