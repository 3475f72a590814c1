"""The pipeline, on a backend that takes JPEGs as a GPU does."""

from pathlib import Path

import numpy as np
import pytest

from fusedet.loader import cpu
from fusedet.loader.options import LoadOptions
from fusedet.pipeline.decoder import BlockingDecoder
from fusedet.pipeline.pipeline import Pipeline, run_blocking
from fusedet.pipeline.registry import ModelRegistry
from fusedet.repository.matching import PlanQuery
from fusedet.repository.models import open_model, open_models
from fusedet.scheduler.local import LocalExecutor
from fusedet.tasks.detect import DetectTask
from fusedet.vision.decoding import decode_file
from tests.support import fake_gpu
from tests.support.faults import sitecustomize as faults
from tests.support.images import encode, noise
from tests.support.networks import detector, saved
from tests.support.server import Server

GOOD = encode(noise(96, 64), "JPEG")
UNDECODABLE = encode(noise(fake_gpu.UNDECODABLE_WIDTH, 64), "JPEG")
PNG = encode(noise(80, 64), "PNG")


def predictor(backend):
    pipeline = Pipeline(LocalExecutor(backend), BlockingDecoder(2))
    model = ModelRegistry(backend.info).find(None, DetectTask)
    return lambda *images: run_blocking(pipeline.predict(model, images, model.default_params))


@pytest.fixture(scope="module")
def options(tiny):
    return LoadOptions([open_model(str(tiny))], PlanQuery(max_batch=3))


def test_each_image_of_a_mixed_batch_gets_its_own_outcome(options):
    images = GOOD, UNDECODABLE, b"text", PNG, UNDECODABLE, GOOD
    found = predictor(fake_gpu.load_backend(options))(*images)
    alone = [
        predictor(backend)(each)[0] for backend in [cpu.load_backend(options)] for each in images
    ]
    assert found.pop(2).code == alone.pop(2).code == "not_an_image"
    assert [each.decoded_on_gpu for each in found] == [True, False, False, False, True]
    for ours, expected in zip(found, alone, strict=True):
        assert ours.result.shape == expected.result.shape and len(expected.result)
        np.testing.assert_allclose(ours.result.boxes, expected.result.boxes, atol=0.02)


def test_a_model_is_found_by_its_key_and_not_its_position(tiny, tmp_path):
    other = saved(detector(classes=1, names={0: "only"}), tmp_path, "other")
    backend = cpu.load_backend(LoadOptions(open_models([str(tiny), str(other)]), PlanQuery()))
    backend.info.models.reverse()
    assert set(predictor(backend)(PNG)[0].result.names) == {"only"}


def test_a_server_decodes_on_the_cpu_what_the_gpu_could_not(tiny):
    with Server(
        "--model", tiny, "--backend", "cpu", PYTHONPATH=Path(faults.__file__).parent
    ) as server:
        found = server.detect_all([GOOD, UNDECODABLE])
        assert [server.metric("images_total", decoder=each) for each in ("nvjpeg", "cpu")] == [1, 1]
        assert found[1] == server.detect(encode(decode_file(UNDECODABLE), "PNG")) != []
