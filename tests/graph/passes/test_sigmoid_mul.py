import numpy as np
import onnx
import onnx_graphsurgeon as gs
import pytest

from fusedet.graph.exporting import evaluate, export_model
from fusedet.graph.passes.sigmoid_mul import fuse_sigmoid_mul
from fusedet.graph.writer import Writer

SHAPE = [2, 3, 5]


def operators_after_fusing(write, b_shape=SHAPE):
    writer = Writer()
    outputs = write(writer.op, writer.op("Sigmoid", "a"))
    shapes = {"a": SHAPE, "b": b_shape}
    model = onnx.shape_inference.infer_shapes(writer.model(shapes, dict.fromkeys(outputs, SHAPE)))
    graph = gs.import_onnx(model)
    fuse_sigmoid_mul(graph)
    random = np.random.default_rng(0)
    feeds = {name: random.normal(0, 3, shape).astype("f4") for name, shape in shapes.items()}
    np.testing.assert_allclose(
        evaluate(export_model(graph), feeds), evaluate(model, feeds), atol=1e-5
    )
    return sorted(node.op for node in graph.nodes)


@pytest.mark.parametrize("other", ["a", "b"])
@pytest.mark.parametrize("order", [1, -1])
def test_either_operand_order_is_fused(other, order):
    assert operators_after_fusing(lambda op, gate: [op("Mul", *[gate, other][::order])]) == [
        "SigmoidMul_TRT"
    ]


def test_a_sigmoid_with_another_consumer_stays():
    found = operators_after_fusing(lambda op, gate: [op("Mul", gate, "b"), op("Relu", gate)])
    assert found == ["Mul", "Relu", "Sigmoid"]


def test_a_sigmoid_that_is_an_output_stays():
    assert operators_after_fusing(lambda op, gate: [op("Mul", gate, "b"), gate]) == [
        "Mul",
        "Sigmoid",
    ]


def test_a_squared_sigmoid_stays():
    assert operators_after_fusing(lambda op, gate: [op("Mul", gate, gate)]) == ["Mul", "Sigmoid"]


@pytest.mark.parametrize("b_shape", [[2, 3, 1], [5], []])
def test_a_mul_that_broadcasts_stays(b_shape):
    assert operators_after_fusing(lambda op, gate: [op("Mul", gate, "b")], b_shape) == [
        "Mul",
        "Sigmoid",
    ]
