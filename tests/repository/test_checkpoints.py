"""`--model best.pt`"""

import os
import shutil
import sys
import zipfile
from pathlib import Path

import pytest

import fusedet
from fusedet.repository.models import open_model
from tests.support import data


@pytest.fixture
def checkpoint(tmp_path, monkeypatch):
    monkeypatch.setenv("FUSEDET_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    with zipfile.ZipFile(path := tmp_path / "my best.pt", "w") as archive:
        archive.writestr("best/data.pkl", b"\x80\x02cultralytics.nn.tasks\nDetectionModel\n")
    return path


def install_yolo(folder, script):
    (folder / "yolo").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "yolo").chmod(0o755)


def test_it_is_exported_once_and_nothing_is_written_beside_it(checkpoint, tiny, tmp_path):
    install_yolo(tmp_path, f"/bin/cp {tiny} model.onnx")
    model = open_model(str(checkpoint))
    assert model.name == "my best" and model.source.read_bytes() == tiny.read_bytes()
    (tmp_path / "yolo").unlink()
    (tmp_path / "model.toml").write_text('format_version = 1\nsource = "my best.pt"')
    assert open_model(str(tmp_path)).source == model.source and not list(tmp_path.glob("*.onnx"))


def test_a_missing_or_failing_ultralytics_is_named(checkpoint, tmp_path):
    with pytest.raises(fusedet.FusedetError, match="pip install ultralytics"):
        open_model(str(checkpoint))
    install_yolo(tmp_path, "echo Traceback; echo 'No module named onnx.' >&2; exit 1")
    with pytest.raises(fusedet.FusedetError, match=r"cannot export .*: No module named onnx\."):
        open_model(str(checkpoint))


def test_another_pytorch_file_is_left_alone(checkpoint):
    with zipfile.ZipFile(checkpoint, "w") as archive:
        archive.writestr("weights/data.pkl", b"\x80\x02ccollections\nOrderedDict\n")
    assert open_model(str(checkpoint)).source == checkpoint


def test_a_real_checkpoint(tmp_path, monkeypatch):
    made = data.made_by_pytorch("yolo_versions", data.data("images/bus.jpg"))
    monkeypatch.setenv("FUSEDET_CACHE_DIR", str(tmp_path))
    python = os.getenv("FUSEDET_TEST_TORCH", sys.executable)
    monkeypatch.setenv("PATH", str(Path(python).parent), prepend=os.pathsep)
    if not shutil.which("yolo"):
        pytest.skip("there is no yolo command: set FUSEDET_TEST_TORCH to a Python with Ultralytics")
    results = []
    for name in ("yolo12n.pt", "yolo12n.onnx"):
        with fusedet.Detector(made / name, backend="cpu", imgsz=320) as detector:
            results.append(detector.detect(data.bus(), conf=0.01, max_det=10))
    assert len(results[0]) == 10 and results[0].boxes == pytest.approx(results[1].boxes, abs=0.1)
