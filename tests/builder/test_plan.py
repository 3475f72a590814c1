import onnx
import pytest

from fusedet.builder.plan import assemble_plan, build_plan
from fusedet.graph.exporting import export_plain
from fusedet.graph.for_tensorrt import for_tensorrt, tensor_precisions
from fusedet.graph.network import import_network
from fusedet.graph.recipes import optimize
from fusedet.repository.weights import read_weights
from fusedet.runtime.gpu.tensorrt_api import TensorRt
from fusedet.spec.model import BuildOptions
from tests.support.data import resnet18, weights


def test_tensorrt_rtx_builds_the_typed_network():
    """Without NMS, which it parses but cannot build."""
    api = TensorRt(pytest.importorskip("tensorrt_rtx"))
    network, steps = import_network(onnx.load(weights())), []
    typed = for_tensorrt(export_plain(network.graph), "fp16")
    inputs = {"images": network.layout.profile(4)["images"]}
    plan = build_plan(api, typed, inputs, BuildOptions(max_batch=4), steps.append)
    assert 4e6 < len(plan) < weights().stat().st_size  # FP32 weights would not fit.
    assert steps


@pytest.mark.parametrize(("precision", "megabytes"), [("fp16", 23), ("fp32", 47)])
def test_tensorrt_rtx_assembles_resnet18(precision, megabytes):
    api, profile = TensorRt(pytest.importorskip("tensorrt_rtx")), {"images": [(1, 3, 224, 224)] * 3}
    options = BuildOptions(precision=precision)
    plan = assemble_plan(api, "resnet18", read_weights(resnet18()), profile, options, print)
    assert len(plan) / 1e6 == pytest.approx(megabytes, rel=0.15)


def test_tensorrt_rtx_parses_the_native_recipe():
    api = TensorRt(trt := pytest.importorskip("tensorrt_rtx"))
    builder = trt.Builder(api.logger)
    parser = trt.OnnxParser(network := api.create_network(builder), api.logger)
    assert parser.parse(
        for_tensorrt(optimize(weights(), "native").model, "fp16").SerializeToString()
    )
    assert [network.get_output(index).dtype for index in range(3)] == [
        trt.int64,
        trt.float32,
        trt.float32,
    ]


@pytest.mark.parametrize("recipe", ["native", "standard", "tuned"])
def test_the_body_is_fp16_and_boxes_are_fp32(recipe):
    typed = for_tensorrt(optimize(weights(), recipe).model, "fp16")
    types = tensor_precisions(typed)
    layers = [
        node
        for node in typed.graph.node
        if node.op_type in ("Conv", "FusedConv_TRT", "SigmoidMul_TRT")
    ]
    assert sum(types[node.output[0]] != "fp16" for node in layers) <= 1  # DFL's
    assert len(layers) > 80 and types["boxes"] == types["scores"] == "fp32"
    assert not typed.functions
