"""Each pass alone leaves the boxes and scores of every anchor as they were."""

import numpy as np
import onnx
import pytest

from fusedet.graph.exporting import evaluate, export_model
from fusedet.graph.for_onnxruntime import for_onnxruntime
from fusedet.graph.network import import_network
from fusedet.graph.passes.sigmoid_mul import fuse_sigmoid_mul
from fusedet.graph.passes.tuned.attention import fuse_attention
from fusedet.graph.passes.tuned.convolutions import fuse_convolutions
from fusedet.graph.passes.tuned.stem import fuse_stem
from fusedet.graph.writer import Writer
from fusedet.vision.geometry import Placement
from fusedet.vision.letterbox import letterbox
from tests.support.data import weights
from tests.support.images import noise
from tests.support.networks import detector

PASSES = {
    "PixelStem_TRT": fuse_stem,
    "PixelAttention_TRT": lambda network: fuse_attention(network.graph),
    "FusedConv_TRT": lambda network: fuse_convolutions(network.graph),
}


def outputs(network):
    layout = network.layout
    spec, sides = layout.inputs()["images"], (layout.width, layout.height)
    images = np.empty(spec.shape_for(2), spec.dtype)
    for seed, image in enumerate(images):
        letterbox(noise(*sides, seed), Placement(*sides, *sides, 0, 0), image)
    return evaluate(export_model(network.graph), {"images": images})


@pytest.mark.parametrize("operator", PASSES)
@pytest.mark.parametrize("width", ["yolo11n", 8, 12, 40])
def test_a_pass_changes_no_result(operator, width):
    network = import_network(onnx.load(weights()) if width == "yolo11n" else detector(width=width))
    boxes, scores = outputs(network)
    fuse_sigmoid_mul(network.graph)
    PASSES[operator](network)
    assert any(node.op == operator for node in network.graph.nodes) or width == 12
    after = outputs(network)
    np.testing.assert_allclose(after[0], boxes, atol=0.02)
    np.testing.assert_allclose(after[1], scores, rtol=2e-3, atol=1e-6)


@pytest.mark.parametrize("opset", [17, 18])
def test_the_cpus_softmax_gives_the_same(opset):
    writer, feeds = (
        Writer(opset),
        {"x": np.random.default_rng(0).normal(0, 60, (2, 16, 4, 9)).astype("f4")},
    )
    model = writer.model({"x": feeds["x"].shape}, {writer.op("Softmax", "x", axis=1): None})
    assert "Softmax" not in {node.op_type for node in for_onnxruntime(model).graph.node}
    np.testing.assert_allclose(
        evaluate(for_onnxruntime(model), feeds), evaluate(model, feeds), atol=1e-6
    )
