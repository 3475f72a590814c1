"""What PyTorch and Ultralytics really export, served on both backends."""

import json

import numpy as np
import pytest
import tritonclient.http as triton

from benchmarks.accuracy import unmatched
from tests.server.protocols.test_oip import infer
from tests.support import data
from tests.support.backends import RUNTIMES, example_library, model_folder, serving_arguments
from tests.support.server import Server, run_fusedet


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_pads_and_the_custom_operator(runtime, tmp_path):
    exports, library = data.made_by_pytorch("exports"), example_library(runtime)
    model_folder(tmp_path / "myplugin", exports / "myplugin.onnx")
    for opset in (11, 17):
        model_folder(
            tmp_path / f"pads{opset}", exports / f"pads{opset}.onnx", 'shapes.x = "1-2,3,4-16,4-16"'
        )
    given = np.load(exports / "pads.npz")
    with (
        Server(*serving_arguments(runtime, tmp_path, library)) as server,
        triton.InferenceServerClient(f"127.0.0.1:{server.port}") as client,
    ):
        result = infer(
            client, "myplugin", {"x": np.ones((1, 1, 3, 3), "f4"), "a": np.array(2, "i4")}
        )
        assert result.as_numpy("y")[0, 0].tolist() == [[6, 8, 6], [8, 11, 8], [6, 8, 6]]
        for model in ("pads11", "pads17"):
            result = infer(client, model, {"x": given["x"]})
            for name in set(given) - {"x"}:
                np.testing.assert_allclose(result.as_numpy(name), given[name], atol=1e-5)
    if runtime == "tensorrt":
        report = run_fusedet(
            "inspect", *tmp_path.glob("myplugin/plans/native*"), "--plugin-library", library
        )
        print(report.stdout)
        assert "MYPLUGIN(attr1 = 'größer, 更大', attr2 = [1, 2], attr3 = [0.25])" in report.stdout


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_nms_free_yolo26_gives_ultralytics_results(runtime, tmp_path):
    made = data.made_by_pytorch("yolo26", data.data("images/bus.jpg"))
    model_folder(tmp_path / "yolo26", made / "yolo26.onnx")
    photo = (made / "photo.png").read_bytes()
    with Server(*serving_arguments(runtime, tmp_path)) as server:
        for asked, expected in json.loads((made / "results.json").read_text()):
            # At iou 0, any NMS would leave few of these overlapping boxes.
            for actual in server.detect_all([photo] * 3, iou=0, **asked):
                missed = len(unmatched(expected, actual, least_iou=0.98, tolerance=0.01))
                print(runtime, asked, f"{missed} of {len(expected)} missed; {len(actual)} found")
                allowed = len(expected) // 20 + 1 if runtime == "tensorrt" else 0
                assert (
                    len(expected) >= 7 and max(missed, abs(len(actual) - len(expected))) <= allowed
                )
