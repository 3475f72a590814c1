"""The NMS ending on synthetic boxes, against a plain reference."""

import numpy as np
import onnx_graphsurgeon as gs
import pytest

from fusedet.graph.editing import BATCH, add_node
from fusedet.graph.exporting import evaluate, export_model
from fusedet.graph.network import Network
from fusedet.graph.passes.nms import append_nms
from fusedet.runtime.cpu.gather import gather
from fusedet.spec.model import DetectorIO, NmsParams
from tests.support.references import select

HERE, NEARBY, AWAY = (0, 0, 10, 10), (1, 0, 11, 10), (50, 50, 60, 60)  # The first two: IoU 0.82.


def kept(boxes, scores, choices, iou=0.7):
    """One image for each choice of parameters, all in one batch. Returns their rows."""
    boxes, scores = (np.array([each] * len(choices), "f4") for each in (boxes, scores))
    _, anchors, classes = scores.shape
    graph = gs.Graph(opset=17)
    for name, width in (("boxes", 4), ("scores", classes)):
        graph.inputs.append(gs.Variable(f"given_{name}", np.dtype("f4"), [BATCH, anchors, width]))
        graph.outputs.append(
            output := add_node(graph, "Identity", graph.inputs[-1:], [BATCH, anchors, width])
        )
        output.name, output.dtype = name, np.dtype("f4")
    append_nms(
        Network(
            graph, DetectorIO(height=1, width=1, classes=classes, candidates=anchors), NmsParams()
        )
    )
    feeds = {
        "given_boxes": boxes,
        "given_scores": scores,
        "iou": np.array([iou], "f4"),
        "conf": np.array([each.get("conf", 0.25) for each in choices], "f4"),
        "agnostic": np.array([each.get("agnostic", 0) for each in choices], "i4"),
        "class_mask": np.array(
            [np.isin(range(classes), each.get("classes", range(classes))) for each in choices], "i4"
        ),
    }
    limits = np.array([each.get("max_det", 300) for each in choices])
    counts, rows = gather(*evaluate(export_model(graph), feeds), limits)
    return np.split(rows, counts.cumsum()[:-1])


def classes_kept(*arguments, **options):
    return [rows[:, 5].tolist() for rows in kept(*arguments, **options)]


def test_only_a_boxs_best_class_competes():
    assert classes_kept([HERE], [(0.8, 0.9)], [{}]) == [[1]]


def test_classes_filter_after_the_best_is_chosen():
    assert classes_kept([HERE], [(0.8, 0.9)], [{"classes": [0]}, {"classes": [1]}]) == [[], [1]]


def test_an_unwanted_class_suppresses_nothing():
    choices = [{"agnostic": True, "classes": [1]}]
    assert classes_kept([HERE, NEARBY], [(0.9, 0), (0, 0.8)], choices) == [[1]]


def test_each_image_has_its_own_conf_which_a_score_must_exceed():
    choices = [{"conf": 0}, {"conf": 0.5}, {"conf": 0.75}]
    assert classes_kept([HERE, AWAY], [(0.5, 0), (0, 0.75)], choices) == [[1, 0], [1], []]


def test_an_agnostic_image_competes_in_one_row_and_keeps_its_labels():
    scores = [(0, 0.8, 0), (0, 0, 0.9)]
    assert classes_kept([HERE, NEARBY], scores, [{}, {"agnostic": True}]) == [[2, 1], [2]]


@pytest.mark.parametrize(("iou", "count"), [(0.8, 1), (0.85, 2)])
def test_iou_is_an_input(iou, count):
    assert classes_kept([HERE, NEARBY], [(0.9,), (0.8,)], [{}], iou=iou) == [[0] * count]


def test_max_det_is_for_the_image_not_for_each_class():
    scores = [(0.5, 0), (0, 0.9), (0.7, 0)]
    boxes = [HERE, AWAY, (20, 20, 30, 30)]
    assert classes_kept(boxes, scores, [{"max_det": 1}, {"max_det": 2}]) == [[1], [1, 0]]


@pytest.mark.parametrize("seed", range(5))
def test_a_crowd_matches_the_reference(seed):
    random = np.random.default_rng(seed)
    starts = random.uniform(0, 60, (400, 2))
    boxes = np.hstack([starts, starts + random.uniform(15, 40, (400, 2))]).astype("f4")
    scores = (random.random((400, 5)) ** 4).astype("f4")
    choices = [
        {},
        {"conf": 0.001},
        {"agnostic": True},
        {"classes": [1, 4], "max_det": 7},
        {"conf": 1},
    ]
    for rows, choice in zip(kept(boxes, scores, choices, iou=0.5), choices, strict=True):
        chosen = select(boxes, scores, iou_limit=0.5, **choice)
        expected = np.column_stack([boxes, scores.max(1), scores.argmax(1)])[chosen]
        np.testing.assert_array_equal(rows, expected.astype("f4"))
