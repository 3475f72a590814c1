"""From an optimised graph to a TensorRT plan."""

from collections.abc import Mapping
from typing import Any

import onnx

from fusedet.contract import BuildOptions, TensorSpec
from fusedet.errors import GpuError, ModelError
from fusedet.graph.for_tensorrt import tensor_precisions
from fusedet.ops import OPERATORS
from fusedet.runtime.gpu.tensorrt_api import Progress, TensorRt

_WORKSPACE_BYTES = 1 << 30


def build_plan(
    api: TensorRt,
    typed: onnx.ModelProto,
    inputs: Mapping[str, TensorSpec],
    options: BuildOptions,
    progress: Progress,
) -> bytes:
    """`typed` comes from `for_tensorrt`."""
    builder = api.trt.Builder(api.logger)
    network = api.create_network(builder)
    parser = api.trt.OnnxParser(network, api.logger)  # It owns the weights until the build ends.
    if not parser.parse(typed.SerializeToString()):
        errors = "; ".join(str(parser.get_error(index)) for index in range(parser.num_errors))
        raise ModelError(
            f"TensorRT {api.version} cannot read the model: {errors}. Try another opset."
        )
    wanted = sum(node.op_type in OPERATORS for node in typed.graph.node)
    if (found := api.count_plugin_layers(network)) != wanted:
        raise GpuError(
            f"The graph has {wanted} custom nodes, but TensorRT made {found} plugin layers. "
            "Rebuild the plugin library, or use --recipe native."
        )
    config = builder.create_builder_config()
    config.builder_optimization_level = options.optimization_level
    config.set_memory_pool_limit(api.trt.MemoryPoolType.WORKSPACE, _WORKSPACE_BYTES)
    config.add_optimization_profile(_profile(builder, inputs, options.max_batch))
    api.configure(config, network, tensor_precisions(typed), progress)
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise api.failure("cannot build the engine", "Try a lower --max-batch, or --recipe native.")
    return bytes(plan)


def _profile(builder: Any, inputs: Mapping[str, TensorSpec], max_batch: int) -> Any:
    profile = builder.create_optimization_profile()
    for name, spec in inputs.items():
        batches = (1, (max_batch + 1) // 2, max_batch)
        profile.set_shape(name, *(spec.shape_for(batch) for batch in batches))
    return profile
