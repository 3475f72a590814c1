"""The report of `fusedet inspect`, line by line."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from fusedet.builder.plan import parse_into
from fusedet.core.errors import FusedetError, GpuError, ModelError
from fusedet.graph.changes import Changes
from fusedet.graph.for_tensorrt import for_tensorrt
from fusedet.graph.importing import EFFICIENT_NMS, normalize, opset_of
from fusedet.graph.loading import is_dynamically_quantised, is_plan, load_model
from fusedet.graph.optimize import OptimizedModel, optimize, stored_spec
from fusedet.graph.passes.custom_nodes import (
    WRITE_AN_OPERATOR,
    all_nodes,
    is_standard,
    unimplemented,
)
from fusedet.ops.library import BUILD_HINT
from fusedet.ops.operator import DOMAIN
from fusedet.repository.files import read_bytes
from fusedet.repository.models import Model
from fusedet.repository.plans import PLAN_FILE, StoredPlan, list_plans, open_plan
from fusedet.repository.weights import is_weights_file, read_weights
from fusedet.runtime.gpu.plugin_libraries import load_plugin_libraries, registered
from fusedet.runtime.gpu.tensorrt_api import TensorRt, installed_tensorrt
from fusedet.spec.options import Recipe
from fusedet.tasks.registry import task_of
from fusedet.toolchain.libraries import load_libraries

Line = tuple[str, str]


def plan_file(given: str) -> Path | None:
    """The plan file that `given` names, directly or by its folder. None if it is not a plan."""
    path = Path(given)
    if (path / PLAN_FILE).is_file():
        return path / PLAN_FILE
    is_plan_file = path.is_file() and (path.name == PLAN_FILE or is_plan(read_bytes(path, 8)))
    return path if is_plan_file else None


def inspect_model(model: Model, recipe: Recipe, libraries: Sequence[Path]) -> Iterator[Line]:
    """Yields the report's titles and texts, and raises if the model cannot be served."""
    plugins = {n: v for each in load_libraries(libraries) for n, v in each.versions.items()}
    yield "Model", f"{model.name}, from {model.source}"
    if model.graph_options.arch or is_weights_file(read_bytes(model.source, 64)):
        tensors = read_weights(model.source).tensors
        values = sum(each.size for each in tensors.values())
        yield "File", f"weights alone: {len(tensors)} tensors, {values:,} values"
    else:
        yield from _inspect_onnx(load_model(model.source))
    optimized = optimize(model.source, recipe, model.image_size, options=model.graph_options)
    spec = model.customise(optimized.spec)
    yield from task_of(spec).report()
    for title, counts in optimized.changes.items():
        largest = sorted(counts.items(), key=lambda item: -abs(item[1]))
        shown = ", ".join(f"{count:+} {op}" for op, count in largest[:4])
        yield "Pass", f"{title}: {shown}{', and more' * (len(largest) > 4)}"
    if missing := spec.plugins_lacking_from(plugins):
        yield "Not loaded", f"{', '.join(missing)}, which only a GPU needs. {BUILD_HINT}."
    yield from _tensorrt_support(model, optimized, libraries)
    for plan in list_plans(model.plan_folders()):
        yield "Plan", f"{plan.folder}: {_describe_build(plan)}"


def _inspect_onnx(model: onnx.ModelProto) -> Iterator[Line]:
    kind = "ONNX, already optimised" if stored_spec(model) else "ONNX"
    producer = f"{model.producer_name} {model.producer_version}".strip() or "an unnamed program"
    yield "File", f"{kind}, opset {opset_of(model)}, {len(model.graph.node)} nodes, by {producer}"
    if is_dynamically_quantised(model):
        yield "Quantised", "dynamically, which only the CPU runs, and only as plain tensors"
    if stored_spec(model):
        return
    missing = unimplemented(normalize(model, Changes()))
    del missing[EFFICIENT_NMS]
    for op, count in sorted(missing.items()):
        yield "Unimplemented", f"{op} ({count} of the nodes). {WRITE_AN_OPERATOR}."
    if missing:
        raise ModelError(f"It cannot be served until it has {', '.join(sorted(missing))}.")


def _tensorrt_support(
    model: Model, optimized: OptimizedModel, libraries: Sequence[Path]
) -> Iterator[Line]:
    """Reports whether TensorRT can parse the model, and which operators it lacks."""
    nodes = (node for node in all_nodes(optimized.model.graph) if node.domain != DOMAIN)
    unsupported = {
        node.op_type: "TensorRT has no such operator" for node in nodes if not is_standard(node)
    }
    try:
        api = _open_tensorrt()
        if optimized.spec.plugins_lacking_from(load_plugin_libraries(api, libraries)):
            optimized = optimize(
                model.source, "native", model.image_size, None, model.graph_options
            )
    except GpuError as error:
        yield "TensorRT", f"has not tried to read it. {error}"
    else:
        builder = api.trt.Builder(api.logger)
        parser = api.trt.OnnxParser(_network := api.create_network(builder), api.logger)
        refused = parse_into(parser, for_tensorrt(optimized.model, "fp32"))
        unsupported = dict(refused) | unsupported
        yield "TensorRT", f"{api.version} {'cannot read' if refused else 'reads'} it"
    for op, reason in sorted(unsupported.items()):
        step = (
            f"Write {op}_TRT (docs/operators.md) and pass --use-plugin {op}"
            if op
            else "Change the export"
        )
        yield "CPU only", f"{op or 'The model'}: {reason}. {step}, or use --backend cpu."


def inspect_plan(path: Path, libraries: Sequence[Path]) -> Iterator[Line]:
    try:
        stored = open_plan(path.parent) if path.name == PLAN_FILE else None
    except (OSError, ValueError):
        stored = None
    if stored is None:
        yield "File", f"a TensorRT plan of {path.stat().st_size:,} bytes, with no fusedet manifest"
        raise ModelError("fusedet serves only the plans that it built. Give it the ONNX file.")
    yield "File", f"a TensorRT plan of {len(stored.content):,} bytes: {_describe_build(stored)}"
    yield from task_of(stored.manifest.model).report()
    yield "Check", f"{stored.manifest.agreement_with_cpu:.0%} of its results agreed with the CPU's"
    restored: list[tuple[str, dict[str, Any]]] = []
    try:
        api = _open_tensorrt()
        if missing := stored.manifest.model.plugins_lacking_from(
            load_plugin_libraries(api, libraries)
        ):
            raise GpuError(
                f"It needs {', '.join(missing)}. Name the library with --plugin-library."
            )
        with ExitStack() as watches:
            for library in registered:
                watches.enter_context(library.record_deserialized(restored))
            _runtime, _engine = api.load_plan(stored.content)
            del _engine  # before its runtime
    except FusedetError as error:
        yield "Not loaded", str(error)
        return
    yield "Loaded", f"by TensorRT {api.version}, which read these plugins from it"
    counts = Counter(name for name, _ in restored)
    for name, attributes in dict(restored).items():
        shown = ", ".join(f"{key} = {_formatted(value)}" for key, value in attributes.items())
        yield (
            "Plugin",
            f"{name}: {counts[name]} of them" if counts[name] > 1 else f"{name}({shown})",
        )


def _formatted(value: str | np.ndarray) -> str:
    if isinstance(value, str):
        return repr(value)
    return f"[{', '.join(map(str, value))}]" if len(value) <= 8 else f"{len(value)} values"


def _describe_build(plan: StoredPlan) -> str:
    target, options = plan.manifest.target, plan.manifest.options
    return (
        f"{options.recipe}, {options.precision}, batches to {options.max_batch}, "
        f"TensorRT {target.tensorrt_version} on {target.gpu}"
    )


def _open_tensorrt() -> TensorRt:
    from fusedet.runtime.gpu.cuda import current_gpu

    current_gpu()
    return installed_tensorrt()
