"""Who draws an annotated image, on a backend that draws on JPEGs as a GPU does."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import fusedet
from fusedet.core.errors import Refusal
from fusedet.offline.annotating import AnnotatedCopies
from fusedet.offline.runner import Runner, start_workers
from fusedet.offline.sources import Item, find_sources
from fusedet.offline.tracks import TrackingRunner
from fusedet.vision.drawing import class_colour
from tests.support import fake_gpu
from tests.support.backends import model_folder
from tests.support.faults import sitecustomize as faults
from tests.support.images import encode, noise, opened
from tests.support.server import Server, eventually
from tests.support.task_networks import with_ultralytics_head

FILES = {
    "good.jpg": encode(noise(96, 64), "JPEG"),
    "undecodable.jpg": encode(noise(fake_gpu.UNDECODABLE_WIDTH, 64), "JPEG"),
    "plain.png": encode(noise(80, 64), "PNG"),
    "progressive.jpg": encode(noise(88, 64), "JPEG", progressive=True),
    "wider.jpg": encode(noise(160, 64), "JPEG"),
}
ON_GPU = [True, False, False, False, True]


def is_from_gpu(file):
    return opened(file).info.get("comment") == fake_gpu.DRAWN_BY


@pytest.fixture(scope="module")
def server(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("engines")
    model_folder(folder / "boxes", tiny)
    model_folder(folder / "pose", with_ultralytics_head("pose"), 'task = "pose"')
    arguments = "--model", folder, "--backend", "cpu", "--http-processes", 1, "--max-queue", 99
    with Server(*arguments, PYTHONPATH=Path(faults.__file__).parent) as server:
        yield server


def test_each_of_many_requests_gets_its_own_picture(server):
    def post(file):
        assert server.detect(file)
        return server.post(file, format="jpeg").raise_for_status().content

    with ThreadPoolExecutor(10) as threads:
        replies = list(threads.map(post, [*FILES.values()] * 4))
    assert list(map(is_from_gpu, replies)) == ON_GPU * 4
    assert [opened(e).size for e in replies] == [opened(e).size for e in FILES.values()] * 4


def test_the_gpu_is_given_the_results_marks(server):
    file = encode(noise(640, 480), "JPEG")
    (found,), reply = server.detect(file, max_det=1), server.post(file, max_det=1, format="jpeg")
    pixels = np.asarray(opened(reply.content), int)
    has_its_colour = np.abs(pixels - class_colour(found["class"])).max(2) < 25
    assert is_from_gpu(reply.content) and has_its_colour.sum() > 150


def test_pngs_and_keypoints_are_drawn_on_the_cpu(server):
    assert opened(server.post(FILES["good.jpg"], format="png").content).format == "PNG"
    reply = server.client.post("/v1/models/pose/detect?format=jpeg", content=FILES["good.jpg"])
    assert not is_from_gpu(reply.raise_for_status().content)


@pytest.mark.parametrize("way", ["alone", "workers", "tracking"])
def test_detect_writes_every_copy(tiny, tmp_path, monkeypatch, way):
    monkeypatch.setattr("fusedet.loader.cpu.load_backend", fake_gpu.load_backend)
    monkeypatch.setattr("fusedet.offline.runner.usable_cores", lambda: 4)
    for name, content in {**FILES, "text.jpg": b"text"}.items():
        (tmp_path / name).write_bytes(content)
    items = list(map(Item, find_sources([str(tmp_path)], print)))
    with (
        start_workers(5000 * (way == "workers")) as workers,
        fusedet.Detector(tiny, backend="cpu") as detector,
    ):
        batching = detector._batching()._replace(chunk_size=4, on_gpu=True)
        monkeypatch.setattr(detector, "_batching", lambda: batching)
        given = AnnotatedCopies(detector.class_names, tmp_path / "drawn"), detector, {}
        with TrackingRunner(*given) if way == "tracking" else Runner(*given, workers) as runner:
            eventually(lambda: all(each.is_ready() for each in workers))
            outcomes = [each for chunk in runner.run(items) for each in chunk]
    assert [i.source.name for i, each in outcomes if isinstance(each, Refusal)] == ["text.jpg"]
    assert [is_from_gpu((tmp_path / "drawn" / name).read_bytes()) for name in FILES] == ON_GPU
