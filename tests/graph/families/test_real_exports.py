"""Seeded networks, as their own tools export them, give what those tools' postprocessing gives."""

import json

import numpy as np
import onnxruntime
import pytest

import fusedet
from fusedet.builder.plan import build_plan
from fusedet.builder.verify import check_against_cpu
from fusedet.core.errors import WrongResults
from fusedet.graph.for_tensorrt import for_tensorrt
from fusedet.graph.optimize import optimize
from fusedet.repository.models import open_model
from fusedet.runtime.cpu.session import CpuModel
from fusedet.runtime.cpu.worker import CpuWorker
from fusedet.runtime.gpu.tensorrt_api import TensorRt
from fusedet.spec.options import BuildOptions
from tests.support import data
from tests.support.backends import model_folder, plugin_library
from tests.support.half_precision import with_fp16_rounding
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


DETRS = [
    ("rtdetr_ultralytics", "static.onnx"),
    ("rf_detr", "static.onnx"),
    ("transformers_detectors", "rt_detr"),
    ("transformers_detectors", "d_fine"),
]


def optimized(script, name, recipe="native"):
    model = open_model(str(made(script) / name))
    return optimize(model.source, recipe, model.image_size, options=model.graph_options)


@pytest.mark.parametrize(("script", "name"), [each for each in DETRS if each[0] != "rf_detr"])
def test_each_familys_attention_fuses(script, name):
    nodes = {node.op_type for node in optimized(script, name, "tuned").model.graph.node}
    assert {"DeformableAttention_TRT", "MultiHeadAttention_TRT"} < nodes
    assert "GridSample" not in nodes
    path = made(script) / name
    assert_same(path, path.with_suffix(".npy"), recipe="tuned")


def test_rf_detr_is_left_to_tensorrt():
    tuned, native = (optimized("rf_detr", "static.onnx", each) for each in ("tuned", "native"))
    ours, theirs = ([node.op_type for node in each.model.graph.node] for each in (tuned, native))
    assert ours == theirs and "GridSample" in ours
    path = made("rf_detr") / "static.onnx"
    assert_same(path, path.with_suffix(".npy"), recipe="tuned")


@pytest.mark.parametrize(("script", "name"), DETRS)
def test_each_family_passes_the_engine_check_with_fp16s_rounding(script, name):
    exact = optimized(script, name)
    layout, models = exact.spec.layout, (with_fp16_rounding(exact.model), exact.model)
    workers = [CpuWorker({0: CpuModel(each.SerializeToString(), layout, 2)}) for each in models]
    agreement = check_against_cpu(*workers, layout, 1)
    if script == "rf_detr":  # Its queries go by rank, which only FP16 is forgiven for.
        assert agreement < 0.9
        with pytest.raises(WrongResults):
            check_against_cpu(*workers, layout, 1, "fp32")
    else:
        assert agreement > 0.95


@pytest.mark.parametrize(("script", "name"), DETRS)
def test_tensorrt_rtx_builds_each_family_in_fp16(script, name):
    api, exact = TensorRt(pytest.importorskip("tensorrt_rtx")), optimized(script, name)
    typed, options = for_tensorrt(exact.model, "fp16"), BuildOptions(optimization_level=0)
    plan = build_plan(api, typed, exact.spec.layout.profile(4), options, lambda _: None)
    assert 0.4 < len(plan) / exact.model.ByteSize() < 0.8


@pytest.mark.gpu
@pytest.mark.parametrize("recipe", ["tuned", "native"])
@pytest.mark.parametrize(("script", "name"), DETRS)
def test_each_family_builds_in_fp16_and_agrees_with_the_cpu(script, name, recipe, tmp_path):
    quick = "--optimization-level", 0, "--max-batch", 4, "--precision", "fp16", "--recipe", recipe
    quick += "--plugin-library", plugin_library()
    done = run_fusedet("build", made(script) / name, "--task", "detect", *quick, "-o", tmp_path)
    assert done.returncode == 0, done.stderr
    (manifest,) = tmp_path.glob("plans/*/manifest.json")
    assert json.loads(manifest.read_text())["agreement_with_cpu"] > 0.6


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
