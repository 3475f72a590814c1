"""Chooses among stored plans, and says why the others do not match."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import get_args

from fusedet.core.errors import ModelError
from fusedet.repository.models import Model
from fusedet.repository.plans import Manifest, StoredPlan, Target, list_plans
from fusedet.spec.options import BuildOptions, Precision, Recipe
from fusedet.tasks.registry import task_of


@dataclass(frozen=True)
class PlanQuery:
    """What a plan must have. A field that is None accepts any stored plan."""

    recipe: Recipe | None = None
    precision: Precision | None = None
    max_batch: int | None = None
    optimization_level: int | None = None

    def as_options(self) -> BuildOptions:
        return BuildOptions(
            **{key: value for key, value in vars(self).items() if value is not None}
        )


def choose_plan(
    model: Model, wanted: PlanQuery, target: Target, plugins: Mapping[str, str]
) -> tuple[StoredPlan | None, list[str]]:
    """Returns the fastest matching plan, or else None and the reason why each was rejected."""
    reasons = []
    for plan in sorted(list_plans(model.plan_folders()), key=lambda each: _rank(each.manifest)):
        if differences := _differences(plan.manifest, model, wanted, target, plugins):
            reasons.append(f"{plan.folder} {', and '.join(differences)}")
            continue
        try:
            _ = plan.content
        except ModelError as error:
            reasons.append(str(error))
        else:
            return plan, []
    return None, reasons


def _rank(manifest: Manifest) -> tuple[int, ...]:
    options = manifest.options
    return (
        (options.precision or "fp32") != task_of(manifest.model).default_precision,
        get_args(Recipe).index(manifest.model.recipe),
        not manifest.kernels_timed,
        -options.optimization_level,
        -options.max_batch,
    )


def _differences(
    manifest: Manifest, model: Model, wanted: PlanQuery, target: Target, plugins: Mapping[str, str]
) -> list[str]:
    spec, options = manifest.model, manifest.options
    size = spec.layout.image_size
    task, settings = task_of(spec), manifest.graph_options
    if model.graph_options.task in (task.name, task.route()):  # however the plan came by that task
        settings = settings.model_copy(update={"task": model.graph_options.task})
    pairs = [
        ("the source", spec.source_sha256[:12], model.source_sha256[:12]),
        ("TensorRT", manifest.target.tensorrt_version, target.tensorrt_version),
        ("the GPU", manifest.target.gpu, target.gpu),
        ("the recipe", spec.recipe, model.recipe_for(spec, wanted.recipe)),
        ("the precision", options.precision, wanted.precision),
        ("optimization level", options.optimization_level, wanted.optimization_level),
        (
            "the size",
            size or manifest.image_size,
            model.image_size or (manifest.image_size and "the export's own"),
        ),
        ("the settings", settings.chosen(), model.graph_options.chosen()),
    ]
    found = [
        f"was built for {what} {built}, not {needed}"
        for what, built, needed in pairs
        if needed is not None and built != needed
    ]
    if options.max_batch < (wanted.max_batch or 1):
        found.append(f"takes batches of {options.max_batch}, not {wanted.max_batch}")
    missing = spec.plugins_lacking_from(plugins)
    if missing:
        found.append(f"needs a plugin library with {', '.join(missing)} (see --plugin-library)")
    return found
