"""Real exports with masks, keypoints and oriented boxes give what Ultralytics' `predict` gives."""

import json

import cv2
import numpy as np
import pytest

import fusedet
from fusedet.graph.optimize import optimize
from fusedet.graph.passes.tuned.convolutions import MAX_TERMS
from fusedet.tasks.detections import from_json, select
from tests.support import data
from tests.support.backends import plugin_library
from tests.support.server import Server, run_fusedet
from tests.support.task_networks import TASKS, overlap

# Each export, the one whose results it must match, and a recipe.
CASES = [
    ("yolo11-{}", "yolo11-{}", "tuned"),
    ("yolo11-{}-nms", "yolo11-{}", "native"),
    ("yolo11-{}-dynamic", "yolo11-{}", "native"),
    ("yolov8-{}", "yolov8-{}", "standard"),
    ("yolo26-{}", "yolo26-{}", "tuned"),
    ("yolo26-{}-one2many", "yolo26-{}-one2many", "native"),
]


@pytest.fixture(scope="module")
def made():
    return data.made_by_pytorch(
        "tasks", data.data("models/yolo11n.onnx"), data.data("images/bus.jpg")
    )


def in_photo(mask):
    """Ultralytics' masks are in the network's pixels, with the letterbox's margins."""
    margin = len(mask) // 8
    inside = mask[:, margin:-margin].astype(np.uint8)
    return cv2.resize(inside, (810, 1080), interpolation=cv2.INTER_NEAREST_EXACT) > 0


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize(("export", "reference", "recipe"), CASES)
def test_an_export(made, task, export, reference, recipe):
    path = made / f"{export.format(task)}.onnx"
    with fusedet.Detector(path, backend="cpu", recipe=recipe) as ours:
        assert_like(made / reference.format(task), ours, task, pixels=1, confidence=2e-3)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("export", ["yolo11-{}", "yolov8-{}", "yolo26-{}", "yolo26-{}-one2many"])
def test_the_tuned_recipe_leaves_tensorrt_only_the_largest_convolutions(made, task, export):
    tuned = optimize(made / f"{export.format(task)}.onnx", "tuned")
    graph = tuned.model.graph
    terms = {each.name: np.prod(each.dims[1:]) for each in graph.initializer}
    assert min(terms[node.input[1]] for node in graph.node if node.op_type == "Conv") > MAX_TERMS
    is_nms_free = export == "yolo26-{}"
    assert any("Head" in name for name in tuned.spec.plugins) != is_nms_free
    assert tuned.spec.layout.selection != "anchors"  # which would rule out CUDA graphs


def test_the_seeded_masks_are_like_real_ones(made):
    with fusedet.Detector(made / "yolo11-segment.onnx", backend="cpu") as detector:
        found, outlined = (detector.detect(data.bus(), masks=form) for form in ("rle", "outline"))
    areas = (found.boxes[:, 2:] - found.boxes[:, :2]).prod(axis=1)
    filled = found.to_masks().sum(axis=(1, 2)) / areas
    assert ((filled > 0.2) & (filled < 0.8)).all(), filled
    assert 50 < np.mean(list(map(len, outlined.segments))) < 1000


@pytest.mark.gpu
@pytest.mark.parametrize("task", TASKS)
def test_a_tuned_engine(made, task):
    path, library = made / f"yolo11-{task}.onnx", plugin_library()
    options = ["--task", "detect", "--recipe", "tuned", "--plugin-library", library]
    done = run_fusedet("build", path, "--optimization-level", 0, *options)
    assert done.returncode == 0, done.stderr
    # nvJPEG's pixels differ a little from those that Ultralytics saw.
    with (
        Server("--model", path, "--no-build", "--decoder", "cpu", *options) as server,
        fusedet.Client(server.url) as ours,
    ):
        assert_like(path, ours, task, pixels=2, confidence=0.02)


def assert_like(reference, ours, task, pixels, confidence):
    stored = json.loads(reference.with_suffix(".json").read_text())
    expected = from_json({"shape": (1080, 810), **stored})
    found = ours.detect(data.bus(), conf=stored["conf"])
    as_runs = ours.detect(data.bus(), conf=stored["conf"], masks="rle")
    assert len(found) == len(expected) > 2
    # Seeded scores lie so close together that their order is not certain.
    apart = np.abs(expected.boxes[:, None] - found.boxes).max(axis=2)
    apart += 100 * np.abs(expected.confidences[:, None] - found.confidences)
    order = (apart + 100 * (expected.class_ids[:, None] != found.class_ids)).argmin(axis=1)
    found, as_runs = select(found, order), select(as_runs, order)
    np.testing.assert_array_equal(found.class_ids, expected.class_ids)
    np.testing.assert_allclose(found.confidences, expected.confidences, atol=confidence)
    np.testing.assert_allclose(found.boxes, expected.boxes, atol=pixels)
    if task == "pose":
        gaps = np.abs(found.keypoints - expected.keypoints)
        assert gaps[..., :2].max() <= pixels and gaps[..., 2].max() <= 0.01
    elif task == "obb":
        np.testing.assert_allclose(found.corners, expected.corners, atol=pixels)
    else:
        masks = np.load(reference.with_suffix(".npz"))["masks"][:10]
        for at, mask in enumerate(masks):
            assert overlap(select(as_runs, [at]).to_masks()[0], in_photo(mask)) > 0.95
            # The lines that join a mask's parts may differ, so the points are compared.
            gaps = np.abs(found.segments[at][:, None] - expected.segments[at]).max(axis=2)
            assert min((gaps.min(axis=axis) < pixels).mean() for axis in (0, 1)) > 0.95


def test_a_mask_at_a_rectangular_shape_is_in_the_same_place(made):
    masks = []
    for imgsz in (None, "rect"):
        with fusedet.Detector(
            made / "yolo11-segment-dynamic.onnx", backend="cpu", imgsz=imgsz
        ) as d:
            masks.append(d.detect(data.bus(), classes="c5", masks="rle").to_masks()[0])
    assert 0.7 < overlap(*masks) < 1
