"""Every kind of export, through every recipe, gives what the export itself gives."""

from collections import Counter

import numpy as np
import onnx
import pytest

from fusedet.core.errors import ModelError
from fusedet.graph.exporting import evaluate, operator_name
from fusedet.graph.optimize import optimize
from fusedet.graph.recipes import RECIPES
from fusedet.runtime.cpu.session import CpuModel
from fusedet.runtime.cpu.worker import CpuWorker
from fusedet.runtime.local import run_images
from fusedet.spec.options import GraphOptions
from fusedet.spec.params import NmsParams
from fusedet.vision.boxes import Boxes
from fusedet.vision.decoding import decode, open_image
from fusedet.vision.geometry import place_image
from tests.support import data
from tests.support.images import noise
from tests.support.networks import classifier, detector, saved
from tests.support.references import as_table, select

FORMS = {
    "plain": {},
    "batch 4": {"batch": 4},
    "opset 12": {"opset": 12},
    "opset 20": {"opset": 20},
    "not square": {"size": (32, 96)},
    "one class": {"classes": 1},
    "as many classes as bins": {"classes": 64},
    "no DFL": {"bins": 1},
    "no DFL, 4 classes": {"bins": 1, "classes": 4},
    "odd width": {"width": 12},
    "half": {"half": True},
    "EfficientNMS": {"ending": "efficient_nms"},
}


def run(optimized, pictures, **parameters):
    layout = optimized.spec.layout
    worker = CpuWorker({0: CpuModel(optimized.model.SerializeToString(), layout, 1)})
    return list(map(as_table, run_images(worker, layout, pictures, NmsParams(**parameters))))


def counts(optimized):
    return Counter(operator_name(node.op_type) for node in optimized.model.graph.node)


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_a_small_detector(form, recipe, tmp_path):
    optimized = optimize(saved(detector(**form), tmp_path), recipe)
    onnx.checker.check_model(optimized.model)
    height, width = form.get("size", (64, 64))
    pictures = [noise(width, height, seed) for seed in range(3)]
    plain = detector(**form | {"batch": 1, "half": False, "ending": "plain"})
    for picture, rows in zip(pictures, run(optimized, pictures, max_det=5), strict=True):
        planes = picture.transpose(2, 0, 1)[None].astype("f4") / 255
        output = evaluate(plain, {"images": planes})[0][0].T
        boxes = np.hstack([output[:, :2] - output[:, 2:4] / 2, output[:, :2] + output[:, 2:4] / 2])
        scores = output[:, 4:]
        expected = np.column_stack([boxes, scores.max(1), scores.argmax(1)])[
            select(boxes, scores, max_det=5)
        ]
        assert len(expected)
        np.testing.assert_allclose(rows, expected, atol=0.3 if form.get("half") else 2e-3)
    assert bool(optimized.spec.plugins) == (recipe != "native")
    assert counts(optimized)["DetectHead_TRT"] == (recipe == "tuned")


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("name", ["yolo11n", "yolo11n-dynamic", "yolo11n-efficientnms", "nms=True"])
def test_real_exports_find_the_bus(name, recipe):
    path = data.export_with_nms() if name == "nms=True" else data.data(f"models/{name}.onnx")
    pixels = decode(open_image(data.bus()))
    rows = run(optimize(path, recipe), [pixels, pixels])[1]
    output, placement = rows.astype("f4").data.cast("B"), place_image(810, 1080, 640, 640)
    corners = Boxes.in_images([output], [placement]).corners
    np.testing.assert_allclose(corners, [row[2] for row in data.BUS_TABLE], atol=1)
    np.testing.assert_allclose(rows[:, 4], [row[1] for row in data.BUS_TABLE], atol=0.004)


def test_efficient_nms_gives_way_and_leaves_its_defaults():
    optimized = optimize(data.data("models/yolo11n-efficientnms.onnx"), "standard")
    found = counts(optimized)
    assert [
        found[op] for op in ("SigmoidMul_TRT", "Sigmoid", "NonMaxSuppression", "EfficientNMS_TRT")
    ] == [77, 1, 1, 0]
    assert [each.name for each in optimized.model.graph.output] == [
        "selected_indices",
        "boxes",
        "scores",
    ]
    assert (optimized.spec.defaults.iou, optimized.spec.defaults.max_det) == (
        0.45,
        100,
    )


def test_a_dynamic_export_takes_any_size():
    optimized = optimize(data.data("models/yolo11n-dynamic.onnx"), "standard", (640, 480))
    assert optimized.spec.layout.candidates == 6300
    assert 5 in run(optimized, [decode(open_image(data.bus()))])[0][:, 5]


def test_names_come_from_labels_or_else_the_metadata(tmp_path):
    path = saved(detector(classes=2, names={0: "cat", 1: "Löwe"}), tmp_path)
    assert optimize(path, "native").spec.class_names == ("cat", "Löwe")
    assert optimize(path, "native", labels=["a", "b"]).spec.class_names == ("a", "b")
    with pytest.raises(ModelError, match="2 classes, but 1 labels"):
        optimize(path, "native", labels=["a"])


def test_an_optimised_file_is_served_as_it_is(tmp_path):
    first = optimize(saved(detector(), tmp_path), "tuned")
    again = optimize(saved(first.model, tmp_path, "again"), "standard")
    assert again.spec.recipe == "tuned" and again.model.graph == first.model.graph


@pytest.mark.parametrize(
    ("model", "what"),
    [
        (detector(task="segment"), "a segmentation model"),
        (detector(ending="pose"), "poses"),
        (classifier(), "no YOLO head"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_detector_is_named(model, what, tmp_path):
    path = saved(model, tmp_path)
    assert what in optimize(path, "standard").spec.layout.why_no_detector
    with pytest.raises(ModelError, match=f"{what}.*yolo export"):
        optimize(path, "standard", options=GraphOptions(task="detect"))


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("batch", [1, 2])
def test_an_nms_free_export_keeps_its_own_rows(recipe, batch, tmp_path):
    model, pictures = detector(ending="nms_free", batch=batch), [noise(64, 64, n) for n in range(3)]
    optimized = optimize(saved(model, tmp_path), recipe)
    assert not {"NonMaxSuppression", "DetectHead_TRT"} & set(counts(optimized))
    for picture, rows in zip(pictures, run(optimized, pictures, conf=0, iou=0), strict=True):
        planes = np.stack([picture.transpose(2, 0, 1) / np.float32(255)] * batch)
        np.testing.assert_allclose(rows, evaluate(model, {"images": planes})[0][0], atol=2e-3)
    (agnostic,) = run(optimized, pictures[:1], conf=0, agnostic_nms=True)
    assert len(np.unique(agnostic[:, :4], axis=0)) == len(agnostic) == 40


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (detector().SerializeToString()[:5000], "cut short"),
        (b"PK\x03\x04" + bytes(99), "PyTorch checkpoint.*yolo export"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"", "is empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_served_is_named(content, message, tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(ModelError, match=message):
        optimize(path, "standard")
