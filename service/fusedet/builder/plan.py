"""Builds a TensorRT plan from an optimised graph, or from a file of weights."""

from collections.abc import Mapping
from typing import Any

import onnx

from fusedet.builder.layers import assemble
from fusedet.core.errors import GpuError, ModelError
from fusedet.graph.for_tensorrt import tensor_precisions
from fusedet.ops import OPERATORS
from fusedet.repository.weights import Weights
from fusedet.runtime.gpu.tensorrt_api import Progress, TensorRt
from fusedet.spec.model import ModelIO
from fusedet.spec.options import Architecture, BuildOptions, Precision
from fusedet.spec.tensor_io import Profile

_WORKSPACE_BYTES = 1 << 30
_BYTES_PER_PIXEL = 80  # about 1 GiB for 32 images of 640 x 640
_NMS_BYTES_PER_SCORE = 32  # TensorRT 8.6 needs 24.


def workspace_bytes(layout: ModelIO, max_batch: int) -> int:
    """The limit on a layer's scratch memory. Without a limit, engines would use more."""
    pixels, scores = max_batch * layout.workspace_pixels, max_batch * layout.nms_scores
    return max(_WORKSPACE_BYTES, pixels * _BYTES_PER_PIXEL) + scores * _NMS_BYTES_PER_SCORE


def build_plan(
    api: TensorRt,
    typed: onnx.ModelProto,
    profile: Profile,
    options: BuildOptions,
    progress: Progress,
    workspace: int = _WORKSPACE_BYTES,
    channels_last: bool = False,
) -> bytes:
    """Builds a plan from `typed`, a model that `for_tensorrt` has prepared.

    With `channels_last`, its inputs and outputs are laid out as the plugins' feature maps are.
    """
    builder = api.trt.Builder(api.logger)
    network = api.create_network(builder)
    parser = api.trt.OnnxParser(network, api.logger)  # It owns the weights until the build ends.
    if errors := "; ".join(text for _, text in parse_into(parser, typed)):
        raise ModelError(
            f"TensorRT {api.version} cannot read the model: {errors}. "
            "`fusedet inspect` names what it lacks."
        )
    expected = sum(node.op_type in OPERATORS for node in typed.graph.node)
    if (found := api.count_plugin_layers(network)) != expected:
        raise GpuError(
            f"The graph has {expected} custom nodes, but TensorRT made {found} plugin layers. "
            "Rebuild the plugin library, or use --recipe native."
        )
    inputs = list(map(network.get_input, range(network.num_inputs)))
    if channels_last:
        for tensor in [*inputs, *map(network.get_output, range(network.num_outputs))]:
            tensor.allowed_formats = 1 << int(api.trt.TensorFormat.HWC8)
    for tensor in inputs:
        if tensor.is_shape_tensor:
            raise ModelError(
                f"The values of the input {tensor.name} decide a shape, which fusedet cannot serve "
                "on TensorRT. Make it a constant, or use --backend cpu."
            )
    types = tensor_precisions(typed)
    return _build(api, builder, network, profile, types, options, progress, workspace)


def parse_into(parser: Any, typed: onnx.ModelProto) -> list[tuple[str, str]]:
    """Parses the model. Returns each error as its node's operator (or "") and its message."""
    if parser.parse(typed.SerializeToString()):
        return []
    errors, nodes = map(parser.get_error, range(parser.num_errors)), typed.graph.node
    found = [
        (
            nodes[each.node()].op_type if 0 <= each.node() < len(nodes) else "",
            " ".join(str(each).split()),
        )
        for each in errors
    ]
    return found or [("", "no reason given")]


def assemble_plan(
    api: TensorRt,
    arch: Architecture,
    weights: Weights,
    profile: Profile,
    options: BuildOptions,
    progress: Progress,
) -> bytes:
    """Builds a plan with TensorRT's layer API, without ONNX."""
    builder, precision = api.trt.Builder(api.logger), options.precision or "fp16"
    network = api.create_network(builder)
    ((_, _, largest),) = profile.values()
    _keep_alive = assemble(api.trt, network, arch, weights, largest[1:], precision)
    return _build(api, builder, network, profile, {"the layers": precision}, options, progress)


def _build(
    api: TensorRt,
    builder: Any,
    network: Any,
    profile: Profile,
    types: Mapping[str, Precision],
    options: BuildOptions,
    progress: Progress,
    workspace: int = _WORKSPACE_BYTES,
) -> bytes:
    config, ranges = builder.create_builder_config(), builder.create_optimization_profile()
    config.builder_optimization_level = options.optimization_level
    config.set_memory_pool_limit(api.trt.MemoryPoolType.WORKSPACE, workspace)
    for name, shapes in profile.items():
        if shapes[0]:
            ranges.set_shape(name, *shapes)
    config.add_optimization_profile(ranges)
    api.configure(config, network, types, progress)
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise api.failure("cannot build the engine", "Try a lower --max-batch, or --recipe native.")
    return bytes(plan)
