"""What fusedet 0.1.0 stored still opens, and means the same.

Commit 1c25a98 wrote the samples, which never change. Each `*.onnx.xz.base64` is the output of its
`fusedet optimize` for a small detector with random weights, rounded so that they compress well.
`detections.json` is what its `Detector` found with either file, and `plan_names.json` has the
folder names that it gave to variations of `manifest.json`.
"""

import base64
import json
import lzma
from pathlib import Path

import numpy as np
import pytest

import fusedet
from fusedet.repository.plans import Manifest, plan_name

FORMAT_1 = Path(__file__).with_name("format_1")


def sample(name):
    return json.loads((FORMAT_1 / name).read_text())


def chequered_image():
    """By a formula, since NumPy's random numbers may change between its versions."""
    y, x, channel = np.indices((60, 80, 3))
    return ((x // 10 * 67 + y // 10 * 101) * (channel + 1) % 256).astype(np.uint8)


@pytest.mark.parametrize("recipe", ["standard", "tuned"])
def test_an_optimised_file_gives_the_same_detections(recipe, tmp_path, monkeypatch):
    monkeypatch.setenv("FUSEDET_CACHE_DIR", str(tmp_path / "cache"))
    packed = base64.b64decode((FORMAT_1 / f"{recipe}.onnx.xz.base64").read_text())
    (path := tmp_path / "optimised.onnx").write_bytes(lzma.decompress(packed))
    with fusedet.Detector(path, backend="cpu") as detector:
        assert detector.class_names == ("cat", "dog", "sea lion")
        for case in sample("detections.json"):
            found = detector.detect(chequered_image(), **case["options"])
            for actual, expected in zip(found, case["detections"], strict=True):
                assert (actual.class_id, actual.name) == (expected["class_id"], expected["name"])
                assert actual.confidence == pytest.approx(expected["confidence"], abs=0.001)
                assert actual.box == pytest.approx(expected["box"], abs=0.1)


@pytest.mark.parametrize("case", sample("plan_names.json"))
def test_a_plan_keeps_its_folder_name(case):
    """The name hashes the options' `repr`, so a new or reordered field would change it."""
    stored, expected = sample("manifest.json"), sample("plan_names.json")[case]
    for key, value in expected["changes"].items():
        stored[key] = stored.get(key, {}) | value if isinstance(value, dict) else value
    plan = Manifest.model_validate(stored)
    name = plan_name(plan.model, plan.target, plan.options, plan.image_size, plan.graph_options)
    assert name == expected["name"]
