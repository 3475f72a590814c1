"""`imgsz = "rect"`: each image runs at the input shape that fits it best."""

import io
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from fusedet import Detector
from fusedet.core.errors import ModelError
from fusedet.loader import cpu
from fusedet.loader.options import LoadOptions
from fusedet.repository.matching import PlanQuery
from fusedet.repository.models import open_model
from fusedet.repository.shapes import at_other_shapes
from fusedet.scheduler.local import LocalExecutor
from fusedet.sdk.replica import serving_replicas
from fusedet.spec.detector_io import DetectorIO
from fusedet.spec.image_size import Rect
from fusedet.spec.options import GraphOptions
from fusedet.vision.geometry import best_input_size
from tests.pipeline.test_pipeline import predictor
from tests.support import data, fake_gpu
from tests.support.images import encode
from tests.support.networks import classifier, detector, saved
from tests.support.server import Server

SIZES = (640, 640), (384, 640), (480, 640), (640, 384), (640, 480)


def opened(path, imgsz=None):
    return open_model(str(path)).overridden(GraphOptions(), imgsz or Rect())


@pytest.mark.parametrize(
    ("image", "size"),
    [
        ((1080, 1920), (384, 640)),
        ((100, 4000), (384, 640)),
        ((427, 640), (480, 640)),
        ((3024, 4032), (480, 640)),
        ((481, 640), (640, 640)),
        ((1, 1), (640, 640)),
        ((1080, 810), (640, 480)),
        ((16, 9), (640, 384)),
    ],
)
def test_an_image_takes_the_smallest_shape_that_does_not_shrink_it_further(image, size):
    assert best_input_size(*image, SIZES) == size


@pytest.mark.parametrize(
    ("size", "anchors", "others"),
    [
        ((640, 640), 8400, SIZES[1:]),
        ((384, 640), 5040, [(480, 640), (640, 384), (640, 480), (640, 640)]),
        ((640, 640), 8500, [(384, 640), (512, 640), (640, 384), (640, 512)]),  # with a P6 level
        ((32, 32), 21, []),
    ],
)
def test_the_other_shapes_are_multiples_of_the_largest_stride(tiny, size, anchors, others):
    layout = DetectorIO(height=size[0], width=size[1], classes=1, candidates=anchors)
    assert [each.image_size for each in at_other_shapes(opened(tiny), layout)] == list(others)


def test_a_model_that_cannot_change_shape_is_refused(tmp_path):
    with pytest.raises(ModelError, match="not a YOLO model"):
        cpu.load_backend(LoadOptions([opened(saved(classifier(), tmp_path))], PlanQuery()))
    static = saved(detector(size=(128, 128)), tmp_path, "static")
    with pytest.raises(ModelError, match=r"needs 96,128 too.*exported for 128,128 alone"):
        Detector(static, backend="cpu", imgsz="rect")


@pytest.fixture(scope="module")
def photos():
    """By the shape that each needs at a longer side of 256, with two shapes twice."""
    bus = Image.open(io.BytesIO(data.bus()))
    sizes = (160, 256), (256, 192), (256, 256), (160, 256), (192, 256), (256, 160), (256, 192)
    crops = [bus.resize((3 * w, 3 * h)).rotate(at) for at, (h, w) in enumerate(sizes)]
    kinds = ["JPEG", "PNG"] * len(sizes)
    return list(zip(sizes, map(encode, crops, kinds), strict=True))


@pytest.fixture(scope="module")
def backend():
    model = opened(data.data("models/yolo11n-dynamic.onnx"), Rect(256))
    return fake_gpu.load_backend(LoadOptions([model], PlanQuery(), workers=1))


def test_a_mixed_batch_gives_each_image_the_result_of_its_own_shape(backend, photos):
    found = predictor(backend)(*(file for _, file in photos))
    engines = {each.spec.layout.image_size: each for each in backend.info.engines}
    for (size, file), ours in zip(photos, found, strict=True):
        alone = engines[size].model_copy(update={"other_shapes": []})
        fixed = replace(backend, info=backend.info.model_copy(update={"models": [alone]}))
        expected = predictor(fixed)(file)[0].result
        assert "person" in expected.names
        np.testing.assert_allclose(ours.result.boxes, expected.boxes, atol=0.02)


def test_the_queue_batches_each_shape_apart(backend, photos):
    files = [file for _, file in photos]
    with serving_replicas(LocalExecutor(backend), 1) as ((make, arguments),):
        found = make(*arguments)._detect_chunk(files, {})
    for ours, expected in zip(found, predictor(backend)(*files), strict=True):
        np.testing.assert_allclose(ours.boxes, expected.result.boxes, atol=0.02)


@pytest.mark.gpu
def test_a_server_lists_the_model_once_and_mixes_up_no_shapes(backend, photos):
    model, files = data.data("models/yolo11n-dynamic.onnx"), [file for _, file in photos]
    flags = "--imgsz", "rect:256", "--backend", "tensorrt", "--optimization-level", "0"
    with Server("--model", model, *flags) as server:
        (listed,) = server.client.get("/v1/models").json()["models"]
        assert listed["imageSize"] == [256, 256]
        replies = server.detect_all(files * 3)
    for results, expected in zip(replies, predictor(backend)(*files) * 3, strict=True):
        assert list(results[0]["box"].values()) == pytest.approx(expected.result.boxes[0], abs=3)
