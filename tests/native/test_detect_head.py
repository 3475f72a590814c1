import numpy as np
import pytest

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
