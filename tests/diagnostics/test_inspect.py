import shutil

import pytest

from tests.support.data import ROOT
from tests.support.networks import classifier, detector, from_text, myplugin, saved
from tests.support.server import run_fusedet

GELU = from_text("m (float[n, k] x) => (float[n, k] y) { y = com.microsoft.Gelu (x) }")


@pytest.mark.parametrize(
    ("model", "status", "mentions"),
    [
        (
            detector(),
            0,
            ["opset 17", "a detector: tuned", "Fuse convolutions", "+1 PixelStem_TRT"],
        ),
        (detector(ending="nms_free"), 0, ["NMS-free", "Keep the best rows"]),
        (detector(ending="pose"), 0, ["plain tensors", "poses", "images: float32 [1, 3, 64, 64]"]),
        (classifier(), 0, ["a classifier, 32 x 32, 10 classes", "crop = 0.875"]),
        (myplugin(), 1, ["Unimplemented  MYPLUGIN (1 of", "--plugin-library"]),
        (GELU, 0, ["CPU only       Gelu", "--use-plugin Gelu", "--shape x=1-8,32-512"]),
    ],
    ids=["detector", "NMS-free", "pose", "classifier", "custom", "CPU only"],
)
def test_a_model(model, status, mentions, tmp_path):
    done = run_fusedet("inspect", saved(model, tmp_path))
    assert done.returncode == status, done.stderr
    assert not [each for each in mentions if each not in done.stdout], done.stdout


@pytest.mark.parametrize(
    ("content", "mentions"),
    [
        (b"1\nw 1 3f800000\n", ["weights alone: 1 tensors", "--arch resnet18"]),
        (b"ptrt" + bytes(99), ["a TensorRT plan of 103 bytes", "Give it the ONNX file"]),
        (b"PK\x03\x04" + bytes(99), ["PyTorch checkpoint", "yolo export"]),
    ],
)
def test_another_file(content, mentions, tmp_path):
    (path := tmp_path / "model").write_bytes(content)
    done = run_fusedet("inspect", path)
    assert done.returncode == 1 and all(each in done.stdout for each in mentions), done.stdout


@pytest.mark.gpu
def test_tensorrt_names_the_standard_operator_that_it_lacks(tiny, tmp_path):
    model = from_text("m (float[2, 3, 3] x) => (float[2] y) { a = Relu (x)  y = Det (a) }")
    report = run_fusedet("inspect", saved(model, tmp_path)).stdout
    assert "cannot read it" in report and "Write Det_TRT" in report, report
    assert "reads it" in run_fusedet("inspect", tiny).stdout


def test_a_stored_plan(tmp_path):
    shutil.copy(ROOT / "tests/repository/format_1/manifest.json", tmp_path)
    (tmp_path / "engine.plan").write_bytes(b"plan")
    report = run_fusedet("inspect", tmp_path).stdout
    assert "tuned, fp16, batches to 32" in report and "Not loaded" in report
