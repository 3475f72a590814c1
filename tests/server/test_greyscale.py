"""Models with a one-channel input."""

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest

from fusedet.graph.optimize import optimize
from fusedet.graph.writer import Writer
from fusedet.spec.options import GraphOptions
from fusedet.tasks.registry import task_of
from tests.support import references
from tests.support.backends import RUNTIMES, model_folder, plugin_library
from tests.support.images import encode
from tests.support.networks import detector, saved
from tests.support.server import Server

PICTURE = cv2.resize(np.random.default_rng(0).integers(0, 256, (6, 6, 3), np.uint8), (64, 64))
GREY = cv2.cvtColor(PICTURE.astype(np.float32), cv2.COLOR_RGB2GRAY)[None, None] / 255


def grey_detector():
    model = detector()
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_value = 1
    first = next(node for node in model.graph.node if node.op_type == "Conv")
    stored = next(each for each in model.graph.initializer if each.name == first.input[1])
    summed = onnx.numpy_helper.to_array(stored).sum(1, keepdims=True)
    stored.CopyFrom(onnx.numpy_helper.from_array(summed, stored.name))
    return model


def run(model, **inputs):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)[0]


@pytest.fixture(scope="module", params=RUNTIMES)
def server(request, tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("engines")
    model_folder(folder / "grey", grey_detector(), 'labels = ["a", "b", "c"]')
    model_folder(folder / "rgb", tiny)
    options = ["--backend", request.param, "--optimization-level", 0, "--max-batch", 2]
    options += ["--plugin-library", plugin_library()] if request.param == "tensorrt" else []
    with Server("--model", folder, "--http-processes", 1, *options) as server:
        yield server


def test_a_colour_image_gives_the_exports_boxes_for_its_grey(server):
    (output,) = run(grey_detector(), images=GREY)
    centres, sizes, scores = output[:2].T, output[2:4].T, output[4:].T
    boxes = np.hstack([centres - sizes / 2, centres + sizes / 2])
    best = references.select(boxes, scores, conf=0, max_det=1)[0]
    reply = server.client.post("/v1/models/grey/detect?conf=0", content=encode(PICTURE))
    found = reply.json()["images"][0]["results"][0]
    assert found["name"] == "abc"[scores[best].argmax()]
    assert found["confidence"] == pytest.approx(scores[best].max(), abs=0.003)
    assert list(found["box"].values()) == pytest.approx(boxes[best].clip(0, 64), abs=0.5)


def test_its_tensors_and_the_first_detector_stay(server):
    tensor = {"name": "images", "datatype": "FP32", "shape": GREY.shape, "data": GREY.tolist()}
    (output,) = server.client.post("/v2/models/grey/infer", json={"inputs": [tensor]}).json()[
        "outputs"
    ]
    expected = run(grey_detector(), images=GREY)
    np.testing.assert_allclose(output["data"], expected.ravel(), atol=0.01)
    assert server.post(encode(PICTURE)).json()["metadata"]["model"] == "rgb"
    listed = [(m["name"], m["task"]) for m in server.client.get("/v1/models").json()["models"]]
    assert listed == [("grey", "tensors"), ("rgb", "detect"), ("grey", "detect")]


def test_the_tuned_recipe_still_reads_pixels(tmp_path):
    assert optimize(saved(grey_detector(), tmp_path), "tuned").spec.layout.pixels == "packed"


def test_a_classifier_is_one_when_asked(tmp_path):
    w = Writer()
    flat = w.op("Reshape", w.op("Sub", "images", 0.5), [1, 64 * 64])
    scores = w.op("Gemm", flat, np.random.default_rng(0).normal(0, 0.1, (64 * 64, 10)))
    path = saved(model := w.model({"images": [1, 1, 64, 64]}, {scores: None}), tmp_path)
    assert task_of(optimize(path, "native").spec).name == "tensors"
    optimized = optimize(path, "native", options=GraphOptions(task="classify"))
    planes = PICTURE.transpose(2, 0, 1)[None].astype(np.float32) / 255
    np.testing.assert_allclose(
        run(optimized.model, images=planes), run(model, images=GREY), atol=1e-3
    )
    assert optimized.spec.layout.preprocessing.mean == (0, 0, 0)
