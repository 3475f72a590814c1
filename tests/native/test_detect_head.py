import numpy as np
import onnx
import pytest

from fusedet.graph.exporting import evaluate
from fusedet.ops import OPERATORS
from fusedet.ops.library import FeatureMap
from tests.support import references

REQUESTS = [
    {},
    {"conf": 0.001, "max_det": 1000},
    {"conf": 0.001, "iou_limit": 0.1},
    {"conf": 0.05, "iou_limit": 0.4, "agnostic": True},
    {"conf": 0.01, "classes": [0, 2]},
    {"conf": 0.01, "max_det": 3},
    {"conf": 1.0},
]


def request_inputs(classes):
    def column(name, default, dtype):
        return np.array([each.get(name, default) for each in REQUESTS], dtype)

    masks = [np.isin(range(classes), each.get("classes", range(classes))) for each in REQUESTS]
    return [
        column("conf", 0.25, "f4"),
        column("iou_limit", 0.7, "f4"),
        column("max_det", 300, "i4"),
        column("agnostic", False, "i4"),
        np.array(masks, "i4"),
    ]


# The last has more candidates than fit in shared memory, and more survivors than slots.
@pytest.mark.parametrize(("classes", "bins", "side"), [(1, 16, 8), (5, 1, 12), (80, 16, 36)])
def test_matches_the_plain_reference(device, random, classes, bins, side):
    batch, strides, slots = len(REQUESTS), [8.0, 16.0], 1000
    maps = []
    for size in ((side, side + 4), (side // 2, side // 2 + 2)):
        maps.append(FeatureMap.of(random.uniform(0.5, 4, (batch, 4 * bins, *size))))
        maps.append(FeatureMap.of(random.normal(-4, 2, (batch, classes, *size))))
    selected = np.full((batch * slots, 3), 77, "i4")
    boxes, scores = (np.full((batch, slots, width), np.nan, "f4") for width in (4, classes))
    attributes = {"strides": strides, "classes": classes, "bins": bins, "slots": slots}
    inputs = [*maps, *request_inputs(classes)]
    device.run("DetectHead_TRT", inputs, [selected, boxes, scores], **attributes)

    levels = [(maps[i].values, maps[i + 1].values) for i in (0, 2)]
    all_boxes, all_scores = references.decode_head(levels, strides, bins)
    for image, request in enumerate(REQUESTS):
        kept = references.select(all_boxes[image], all_scores[image], **request)
        assert bool(kept) == (request.get("conf") != 1.0)
        rows = all_scores[image, kept].argmax(1) * (not request.get("agnostic"))
        expected = [[image, row, slot] for slot, row in enumerate(rows)]
        own = selected.reshape(batch, slots, 3)[image]
        assert own.tolist() == expected + [[-1] * 3] * (slots - len(kept))
        np.testing.assert_allclose(boxes[image, : len(kept)], all_boxes[image, kept], atol=0.01)
        np.testing.assert_allclose(scores[image, : len(kept)], all_scores[image, kept], atol=1e-6)


def with_third_branch(random, width):
    """Each level's distances, logits and extras, and the attributes that describe them."""
    maps = [
        FeatureMap.of(random.normal(mean, 2, (len(REQUESTS), channels, *size)))
        for size in ((8, 12), (4, 6))
        for mean, channels in ((2, 64), (-4, 5), (0, width))
    ]
    return maps, {"strides": [8.0, 16.0], "classes": 5, "bins": 16}


def by_its_definition(name, inputs, attributes):
    function = OPERATORS[name].define(attributes).to_function(name, 17)
    arrays = [each.values.astype("f4") if isinstance(each, FeatureMap) else each for each in inputs]
    feeds, helper = dict(zip(function.input, arrays, strict=True)), onnx.helper
    ins = [
        helper.make_tensor_value_info(key, helper.np_dtype_to_tensor_dtype(each.dtype), each.shape)
        for key, each in feeds.items()
    ]
    outs = list(map(helper.make_empty_tensor_value_info, function.output))
    graph = helper.make_graph(function.node, name, ins, outs)
    model = helper.make_model(graph, ir_version=8, opset_imports=function.opset_import)
    return evaluate(model, feeds)


def spoil_the_branches(maps, conf):
    """Distances and extras need not be computed at an anchor whose score is too low."""
    for distances, logits, extras in (maps[:3], maps[3:]):
        fails = references.sigmoid(logits.values.max(axis=1)) < conf[:, None, None] - 1e-6
        distances.stored[fails] = extras.stored[fails] = np.nan


@pytest.mark.parametrize(("width", "size", "direct"), [(32, 0, 0), (51, 3, 0), (10, 2, 1)])
def test_extras_are_those_of_the_kept_anchors(device, random, width, size, direct):
    maps, attributes = with_third_branch(random, width)
    attributes |= {"slots": 120, "width": width, "keypoint_size": size, "direct": direct}
    inputs = [*maps, *request_inputs(5)]
    expected = by_its_definition("ExtrasHead_TRT", inputs, attributes)
    spoil_the_branches(maps, inputs[6])
    actual = [np.full_like(each, 77) for each in expected]
    device.run("ExtrasHead_TRT", inputs, actual, **attributes)
    np.testing.assert_array_equal(actual[0], expected[0])
    used = expected[0][:, 0].reshape(len(REQUESTS), -1) >= 0
    assert used.sum() > 100
    for ours, theirs in zip(actual[1:], expected[1:], strict=True):
        np.testing.assert_allclose(ours[used], theirs[used], atol=1e-3)


@pytest.mark.parametrize("direct", [0, 1])
def test_oriented_boxes_are_decoded_where_they_pass(device, random, direct):
    maps, attributes = with_third_branch(random, 1)
    attributes |= {"anchors": 120, "direct": direct}
    conf, *_, class_mask = request_inputs(5)
    expected = by_its_definition("OrientedHead_TRT", [*maps, conf, class_mask], attributes)
    spoil_the_branches(maps, conf)
    actual = [np.full_like(each, 77) for each in expected]
    device.run("OrientedHead_TRT", [*maps, conf, class_mask], actual, **attributes)
    passes = expected[1][..., 0] >= 0
    assert 0.3 < passes.mean() < 0.8 and (actual[1][~passes, 0] == -1).all()
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours[passes], theirs[passes], atol=1e-3)
