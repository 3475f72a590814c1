import numpy as np
import pytest

from fusedet.builder.plan import parse_into
from fusedet.graph.exporting import attributes_of, evaluate
from fusedet.graph.for_tensorrt import for_tensorrt
from fusedet.graph.writer import Writer
from fusedet.runtime.gpu.tensorrt_api import TensorRt


@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_gelu_becomes_operators_that_tensorrt_8_has(approximate):
    w, feeds = Writer(20), {"x": np.linspace(-6, 6, 99, dtype=np.float32)}
    model = w.model({"x": [99]}, {w.op("Gelu", "x", approximate=approximate): [99]})
    lowered = for_tensorrt(model, "fp32")
    assert all(node.op_type != "Gelu" for node in lowered.graph.node)
    np.testing.assert_allclose(evaluate(lowered, feeds), evaluate(model, feeds), atol=2e-6)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_grid_samples_mode_gets_a_name_that_old_and_new_parsers_know(mode):
    w, inputs = Writer(20), {"x": [1, 1, 4, 4], "grid": [1, 2, 2, 2]}
    typed = for_tensorrt(w.model(inputs, {w.op("GridSample", *inputs, mode=mode): None}), "fp32")
    assert attributes_of(typed.graph.node[0])["mode"].decode() == f"bi{mode}"
    api = TensorRt(trt := pytest.importorskip("tensorrt_rtx"))
    network = api.create_network(_builder := trt.Builder(api.logger))
    assert not parse_into(_parser := trt.OnnxParser(network, api.logger), typed)
    (layer,) = (each for each in network if each.type == trt.LayerType.GRID_SAMPLE)
    layer.__class__ = trt.IGridSampleLayer
    assert layer.interpolation_mode.name == mode.upper()


@pytest.mark.parametrize("kind", ["ReduceMax", "ReduceMean"])
def test_a_reductions_axes_become_an_attribute_which_new_parsers_read_too(kind):
    w = Writer(18)
    typed = for_tensorrt(
        w.model({"x": [2, 3, 4]}, {w.op(kind, "x", [-1], keepdims=0): None}), "fp32"
    )
    (node,) = typed.graph.node
    assert (node.input, attributes_of(node)["axes"]) == (["x"], [-1])
    api = TensorRt(trt := pytest.importorskip("tensorrt_rtx"))
    network = api.create_network(_builder := trt.Builder(api.logger))
    assert not parse_into(_parser := trt.OnnxParser(network, api.logger), typed)
    assert tuple(network.get_output(0).shape) == (2, 3)
