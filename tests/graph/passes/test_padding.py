import numpy as np
import onnx_graphsurgeon as gs
import pytest

from fusedet.core.errors import ModelError
from fusedet.graph.exporting import evaluate, export_plain
from fusedet.graph.passes.padding import lower_padding_plugins, merge_zero_pads
from fusedet.graph.passes.shapes import freeze
from fusedet.graph.recipes import RECIPES, optimize
from fusedet.graph.writer import Writer
from tests.graph.families.test_yolo import counts, run
from tests.support.images import noise
from tests.support.networks import detector, saved

SHAPE = (1, 3, 6, 7)
FEEDS = {"images": np.random.default_rng(0).random(SHAPE, "f4")}
AROUND = [0, 0, 1, 2, 0, 0, 3, 0]


@pytest.mark.parametrize(
    ("pads", "fill", "mode", "merged"),
    [
        (AROUND, [], "constant", True),
        (AROUND, [0.0], "constant", True),
        (AROUND, [0.5], "constant", False),
        (AROUND, [], "reflect", False),
        (AROUND, [], "edge", False),
        ([0, 0, -1, 2, 0, 0, 3, 0], [], "constant", False),
        ([1, 0, 1, 2, 0, 0, 3, 0], [], "constant", False),
    ],
)
def test_computed_pads_become_constant_and_only_zeros_are_merged(pads, fill, mode, merged):
    writer = Writer()
    computed = writer.op("Reshape", writer.op("Transpose", np.reshape(pads, (2, 4)).T), [-1])
    padded = writer.op("Pad", "images", computed, *fill, mode=mode)
    model = writer.model({"images": SHAPE}, {writer.conv(padded, (3, 4), 3, stride=2): None})
    graph = gs.import_onnx(model)
    freeze(graph, SHAPE)
    merge_zero_pads(graph)
    assert [node.op for node in graph.nodes] == ["Pad"] * (not merged) + ["Conv", "Sigmoid", "Mul"]
    np.testing.assert_allclose(
        evaluate(export_plain(graph), FEEDS), evaluate(model, FEEDS), atol=1e-6
    )


def with_plugin(info):
    writer = Writer()
    model = writer.model({"images": SHAPE}, {writer.op("Plugin", "images", info=info): None})
    model.graph.node[0].attribute.add(name="name", s=b"Mpadding", type=3)
    return model


@pytest.mark.parametrize("padding", ['"(1, 2, 3, 4)"', "[1,2,3,4]"])
def test_mpadding_is_left_right_top_bottom(padding):
    lower_padding_plugins(model := with_plugin(f'{{"padding": {padding}}}'))
    expected = np.pad(FEEDS["images"], [(0, 0), (0, 0), (3, 4), (1, 2)])
    np.testing.assert_array_equal(evaluate(model, FEEDS)[0], expected)


@pytest.mark.parametrize("info", ["x", "[]", "{}", '{"padding": "(1, 2)"}'])
def test_unreadable_mpadding_is_explained(info):
    with pytest.raises(ModelError, match="left, right, top and bottom"):
        lower_padding_plugins(with_plugin(info))


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_detector_with_mpadding_is_served(recipe, tmp_path):
    """Its first convolution pads only after the picture, as ports from TensorFlow do."""
    plain, padded = detector(opset=12), detector(opset=12)
    for model, pads in ((plain, [0, 0, 1, 1]), (padded, [0, 0, 0, 0])):
        next(each for each in model.graph.node[0].attribute if each.name == "pads").ints[:] = pads
    (plugin,) = with_plugin('{"padding": "(0, 1, 0, 1)"}').graph.node
    plugin.output[0] = padded.graph.node[0].input[0] = "padded"
    padded.graph.node.insert(0, plugin)
    repaired = optimize(saved(padded, tmp_path), recipe)
    expected = optimize(saved(plain, tmp_path, "plain"), "native")
    assert not {"Plugin", "Pad", "PixelStem_TRT"} & set(counts(repaired))
    actual, wanted = (run(each, [noise(64, 64)], max_det=5)[0] for each in (repaired, expected))
    np.testing.assert_allclose(actual, wanted, atol=2e-3)
