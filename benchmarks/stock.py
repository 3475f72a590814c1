"""TensorRT's own FP16 engine of a network, with no surgery and no NMS."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from fusedet.runtime.gpu.cuda import DeviceMemory, Stream
from fusedet.runtime.gpu.tensorrt_api import installed_tensorrt
from fusedet.spec.options import BuildOptions

if TYPE_CHECKING:
    import onnx

    from fusedet.repository.models import Model

_TRANSFORMER_WORKSPACE = 16 << 30  # TensorRT's own default is the whole GPU.


def build_stock(source: Path, options: BuildOptions) -> bytes:
    """From a plain export. Only the batch is freed, and the types set, as TensorRT 11 needs."""
    import onnx_graphsurgeon as gs

    from fusedet.graph.exporting import export_plain
    from fusedet.graph.for_tensorrt import for_tensorrt
    from fusedet.graph.loading import load_model
    from fusedet.graph.passes.shapes import freeze, make_batch_dynamic

    graph = gs.import_onnx(load_model(source))
    shape = graph.inputs[0].shape
    freeze(graph, shape)
    make_batch_dynamic(graph)
    return _build(for_tensorrt(export_plain(graph), "fp16"), shape[1:], options)


def build_stock_transformer(model: "Model", options: BuildOptions) -> bytes:
    """FP16 throughout, with no plugin, and ending at every query's box and scores.

    It starts from fusedet's graph, since DETR has no export and the others' batch is fixed.
    """
    import numpy as np
    import onnx
    import onnx_graphsurgeon as gs

    from fusedet.graph.editing import add_node, tidy
    from fusedet.graph.exporting import export_plain
    from fusedet.graph.for_tensorrt import for_tensorrt
    from fusedet.graph.optimize import optimize
    from fusedet.graph.passes.precision import FLOAT, nodes_to_fp16

    plain = model.graph_options.model_copy(update={"use_plugins": ()})
    optimized = optimize(model.source, "native", model.image_size, options=plain)
    graph = gs.import_onnx(onnx.shape_inference.infer_shapes(optimized.model))
    graph.outputs = [graph.tensors()[f"{name}/replaced"] for name in ("boxes", "scores")]
    graph.cleanup(remove_unused_graph_inputs=True)
    nodes_to_fp16(graph, set(map(id, graph.nodes)))
    graph.outputs = [add_node(graph, "Cast", [each], to=FLOAT) for each in graph.outputs]
    for index, output in enumerate(graph.outputs):
        output.name, output.dtype = f"output{index}", np.dtype(np.float32)
    tidy(graph)
    typed = for_tensorrt(export_plain(graph), "fp32")  # which leaves the types as they are
    return _build(typed, graph.inputs[0].shape[1:], options, _TRANSFORMER_WORKSPACE)


def _build(
    typed: "onnx.ModelProto", image_shape: Sequence[int], options: BuildOptions, *workspace: int
) -> bytes:
    from fusedet.builder.plan import build_plan

    sizes = 1, (options.max_batch + 1) // 2, options.max_batch
    profile = {"images": tuple((batch, *image_shape) for batch in sizes)}
    return build_plan(installed_tensorrt(), typed, profile, options, lambda _: None, *workspace)


class StockRunner:
    """With an engine of its own, since in TensorRT 8.6 a profile serves one context."""

    def __init__(self, plan: Path, batch: int) -> None:
        api, self.stream = installed_tensorrt(), Stream()
        self._runtime = api.trt.Runtime(api.logger)
        self._engine = engine = self._runtime.deserialize_cuda_engine(plan.read_bytes())
        self._context = context = engine.create_execution_context()
        shape = (batch, *tuple(engine.get_tensor_shape("images"))[1:])
        context.set_input_shape("images", shape)
        self.input, self._outputs = DeviceMemory(math.prod(shape) * 4), []
        context.set_tensor_address("images", self.input.address)
        for name in map(engine.get_tensor_name, range(1, engine.num_io_tensors)):
            values = math.prod(tuple(context.get_tensor_shape(name)))
            self._outputs.append(DeviceMemory(values * api.dtype_of(engine, name).itemsize))
            context.set_tensor_address(name, self._outputs[-1].address)
        self.output, self.output_type = self._outputs[0], api.dtype_of(engine, "output0")
        self.output_shape = tuple(context.get_tensor_shape("output0"))

    def enqueue(self) -> None:
        if not self._context.execute_async_v3(self.stream.address):
            raise RuntimeError("the stock engine refused to run")
