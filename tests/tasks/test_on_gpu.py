"""Each way of selecting masks, keypoints and oriented boxes on a GPU gives what the CPU gives."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fusedet.tasks.detections import from_json
from tests.support.backends import model_folder, plugin_library
from tests.support.images import encode
from tests.support.server import Server, run_fusedet
from tests.support.task_networks import TASKS, overlap, smooth_picture, with_ultralytics_head

pytestmark = pytest.mark.gpu
CASES = [(task, recipe) for task in TASKS for recipe in ("tuned", "native")]
PICTURES = [encode(smooth_picture(192, 128, seed)) for seed in range(3)]


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    folder, library = tmp_path_factory.mktemp("engines"), ["--plugin-library", plugin_library()]

    def build(task, recipe):
        own = folder / f"{task}-{recipe}"
        model_folder(own, with_ultralytics_head(task), f'task = "{task}"')
        quick = "--optimization-level", 0, "--max-batch", 4
        done = run_fusedet("build", own, "--recipe", recipe, *quick, *library)
        assert done.returncode == 0, f"{own.name}: {done.stderr}"

    with ThreadPoolExecutor(len(CASES)) as threads:
        list(threads.map(build, *zip(*CASES, strict=True)))
    common = "--model", folder, "--http-processes", 1
    with (
        Server(*common, "--backend", "tensorrt", "--no-build", *library) as gpu,
        Server(*common, "--backend", "cpu") as cpu,
    ):
        yield gpu, cpu


def detect(server, model, files, **parameters):
    reply = server.client.post(
        f"/v1/models/{model}/detect", files=[("file", each) for each in files], params=parameters
    )
    return list(map(from_json, reply.raise_for_status().json()["images"]))


def count_alike(ours, theirs):
    """How many of their objects have one of ours with the same class, box and shape."""
    if not len(ours):
        return 0
    apart = np.abs(theirs.boxes[:, None] - ours.boxes).max(axis=2)
    apart += 100 * np.abs(theirs.confidences[:, None] - ours.confidences)
    apart += 100 * (theirs.class_ids[:, None] != ours.class_ids)
    # Many boxes are cut to the whole picture, so the nearest need not be the same object.
    other, own = np.nonzero(apart < 2)
    if theirs.rles:
        overlaps = map(overlap, ours.to_masks()[own], theirs.to_masks()[other])
        is_alike = np.array(list(overlaps)) > 0.95
    else:
        field = "keypoints" if theirs.corners is None else "corners"
        errors = np.abs(getattr(ours, field)[own] - getattr(theirs, field)[other])
        is_alike = errors.max(axis=(1, 2), initial=0) < 2
    return len(set(other[is_alike]))


@pytest.mark.parametrize(("task", "recipe"), CASES)
@pytest.mark.parametrize("options", [{"iou": 1}, {"agnostic_nms": True}, {"classes": "dog"}])
def test_a_batch_gets_what_the_cpu_gives(servers, task, recipe, options):
    options = {"conf": 0.1, "iou": 0.9, "max_det": 30, "masks": "rle", **options}
    ours, theirs = (detect(each, f"{task}-{recipe}", PICTURES, **options) for each in servers)
    counts = [sum(map(len, each)) for each in (ours, theirs)]
    # This model's scores nearly tie, so rounding decides which boxes NMS keeps.
    share = 0.95 if options["iou"] == 1 else 0.7
    assert sum(map(count_alike, ours, theirs)) >= share * max(counts) > 0


@pytest.mark.parametrize(("task", "recipe"), CASES)
def test_a_jpeg_that_the_gpu_cannot_decode_leaves_the_others_their_shapes(servers, task, recipe):
    whole = [encode(smooth_picture(192, 128, seed), "JPEG") for seed in (0, 1)]
    spoilt = whole[0][:-200] + b"\xff\x00" * 99 + whole[0][-2:]
    gpu, model, options = servers[0], f"{task}-{recipe}", {"conf": 0.1, "iou": 1, "masks": "rle"}
    (alone,), (_, after) = (
        detect(gpu, model, files, **options) for files in ([whole[1]], [spoilt, whole[1]])
    )
    assert count_alike(after, alone) >= 0.9 * len(alone) > 0
    assert not len(detect(gpu, model, whole, conf=1)[0])
