"""Seeded networks, as their own tools export them, give what those tools' postprocessing gives."""

import numpy as np
import onnxruntime
import pytest

import fusedet
from fusedet.graph.optimize import optimize
from tests.support import data
from tests.support.backends import model_folder
from tests.support.server import run_fusedet


def made(script):
    return data.made_by_pytorch(script, data.data("images/bus.jpg"))


def assert_same(model, answer, spread=50, **options):
    """Each of the library's 30 best boxes has one of ours within a pixel, with the same score."""
    expected, own = np.load(answer), answer.with_name("photo.png")
    photo = own if own.exists() else data.bus()
    best = expected[np.argsort(-expected[:, 4])][:30]
    with fusedet.Detector(model, backend="cpu", **options) as detector:
        found, _ = detector.detect_many([photo, np.zeros((9, 9, 3), np.uint8)], conf=0)
    pixels = np.abs(best[:, None, :4].clip(0, found.shape[::-1] * 2) - found.boxes).max(axis=2)
    is_alike = np.abs(best[:, 4:5] - found.confidences) < 0.002
    is_alike &= (best[:, 5:] == found.class_ids) & (pixels < 1)
    assert len(best) == 30 and np.ptp(best[:, :4], axis=0).min() > spread
    assert is_alike.any(axis=1).all()


@pytest.mark.parametrize("recipe", ["native", "tuned"])
@pytest.mark.parametrize("name", ["yolov5nu", "yolov9t", "yolov10n", "yolo12n"])
def test_other_yolo_versions(name, recipe):
    path = made("yolo_versions") / name
    assert_same(path.with_suffix(".onnx"), path.with_suffix(".npy"), recipe=recipe)


@pytest.mark.parametrize("name", ["static", "dynamic"])
@pytest.mark.parametrize("script", ["rtdetr_ultralytics", "rf_detr"])
def test_ultralytics_and_roboflows_exports(script, name):
    assert_same(made(script) / f"{name}.onnx", made(script) / f"{name}.npy")


@pytest.mark.parametrize(
    "name", ["rt_detr.onnx", "rt_detr_v2.onnx", "d_fine.onnx", "rt_detr", "d_fine"]
)
def test_transformers_files_and_folders(name):
    path = made("transformers_detectors") / name
    assert_same(path, path.with_suffix(".npy"), imgsz=320 if path.suffix else None)


def test_inspect_says_what_was_assumed():
    report = run_fusedet("inspect", made("transformers_detectors") / "rt_detr.onnx").stdout
    assert "Assumed" in report and "mean = [0.0, 0.0, 0.0]" in report and "--imgsz" in report


def test_an_unknown_relative_is_not_guessed_at(tmp_path):
    source = made("transformers_detectors") / "detr.onnx"
    with pytest.raises(fusedet.FusedetError, match=r"set mean, std, scores under \[detr\]"):
        fusedet.Detector(source, backend="cpu", task="detect")
    table = "[detr]\nmean = [0.485, 0.456, 0.406]\nstd = [0.229, 0.224, 0.225]\nscores = 'softmax'"
    model_folder(tmp_path / "m", source, f"imgsz = 320\n{table}")
    assert_same(tmp_path / "m", source.with_suffix(".npy"), spread=0)  # Its queries are alike.


def test_a_vision_transformer_takes_batches():
    path, images = made("vit") / "vit.onnx", np.random.default_rng(0).random((3, 3, 64, 64), "f4")
    optimized = optimize(path, "native")
    ours, theirs = map(onnxruntime.InferenceSession, (optimized.model.SerializeToString(), path))
    expected = [theirs.run(None, {"x": each[None]})[0][0] for each in images]
    (actual,) = ours.run(None, {optimized.spec.layout.inputs[0].name: images})
    assert optimized.spec.layout.joins
    np.testing.assert_allclose(actual, expected, atol=1e-4)
