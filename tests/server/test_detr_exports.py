"""Detectors with deformable attention give on a GPU, in FP16, what they give on the CPU."""

import numpy as np
import pytest

from fusedet.tasks.detections import from_json
from tests.support.backends import model_folder, serving_arguments
from tests.support.deformable_network import deformable_detr
from tests.support.images import encode, noise
from tests.support.server import Server
from tests.support.task_networks import smooth_picture

pytestmark = pytest.mark.gpu
MODELS = {
    "small": {},
    "large": {"size": 384, "attends": True},  # Every pass of `tuned` applies to it.
    "roboflow": {"roboflow": True},  # It resizes with OpenCV's filter, not Pillow's.
}


@pytest.fixture(scope="module", params=["tuned", "native"])
def recipe(request):
    return request.param


@pytest.fixture(scope="module")
def servers(tmp_path_factory, recipe):
    folder = tmp_path_factory.mktemp("engines")
    for name, options in MODELS.items():
        model_folder(folder / name, deformable_detr(**options), 'task = "detect"')
    with (
        Server(*serving_arguments("tensorrt", folder, recipe=recipe)) as gpu,
        Server(*serving_arguments("cpu", folder)) as cpu,
    ):
        yield gpu, cpu


def grainy_jpeg(seed):
    """Shrunk, its grain shows which filter was used. Without subsampling, decoders agree on it."""
    pixels = smooth_picture(500, 400, seed) // 2 + noise(500, 400, seed) // 2
    return encode(pixels, "JPEG", quality=95, subsampling=0)


def test_none_fell_back(servers, recipe):
    models = servers[0].client.get("/v1/models").json()["models"]
    built = [(each["recipe"], each["precision"], each["fallbacks"]) for each in models]
    assert built == [(recipe, "fp16", [])] * 3


@pytest.mark.parametrize("name", MODELS)
def test_a_batch_of_jpegs_gets_what_the_cpu_gives(servers, name):
    files = [("file", grainy_jpeg(seed)) for seed in range(3)]
    replies = (e.client.post(f"/v1/models/{name}/detect?conf=0", files=files) for e in servers)
    images = (map(from_json, each.raise_for_status().json()["images"]) for each in replies)
    slack = 2.5 if name == "roboflow" else 1  # Its filter does not even out the decoders' rounding.
    for ours, theirs in zip(*images, strict=True):
        is_alike = np.abs(theirs.boxes[:, None] - ours.boxes).max(axis=2) < 5 * slack
        is_alike &= np.abs(theirs.confidences[:, None] - ours.confidences) < 0.02 * slack
        is_alike &= theirs.class_ids[:, None] == ours.class_ids
        assert len(theirs) == 40 and is_alike.any(axis=1).mean() >= 0.6
