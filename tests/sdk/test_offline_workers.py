"""The processes that `fusedet detect` starts for a large folder."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest

import fusedet
from fusedet.core.errors import GpuError
from fusedet.offline.failures import Failures
from fusedet.offline.formats import FORMATS
from fusedet.offline.handlers import KeepDetections
from fusedet.offline.progress import run_with_progress
from fusedet.offline.runner import Runner, start_workers
from fusedet.offline.sources import Item, find_sources
from tests.support import data
from tests.support.images import blank, encode, opened
from tests.support.server import eventually


def running(workers):
    return [worker for worker in workers if worker.process.poll() is None]


def batching(detector, monkeypatch, **changes):
    changed = detector._batching()._replace(**changes)
    monkeypatch.setattr(detector, "_batching", lambda: changed)


@pytest.fixture
def workers(monkeypatch):
    monkeypatch.setattr("fusedet.offline.runner.usable_cores", lambda: 4)
    with start_workers(5000) as workers:
        assert len(running(workers)) == 4
        yield workers
    assert not running(workers)


@pytest.fixture
def with_workers(either, workers, monkeypatch, request):
    """Makes a runner in which only workers can answer."""

    def runner_for(task, **options):
        batching(either, monkeypatch, chunk_size=3, concurrent_chunks=2, on_gpu=True)
        runner = Runner(task, either, options, workers)
        request.addfinalizer(runner.close)
        assert len(running(workers)) == (4 if task.draws else 2)
        eventually(lambda: all(worker.is_ready() for worker in running(workers)))
        monkeypatch.setattr(either, "_detect_chunk", None)
        return runner

    return runner_for


def outcomes(runner, files):
    return [outcome for chunk in runner.run(map(Item, files)) for _, outcome in chunk]


@pytest.fixture
def files(tmp_path):
    bus = data.bus()
    small = encode(np.asarray(opened(bus).resize((240, 320))))
    contents = [bus, b"text", blank(810, 1080)[:700] + b"\xff\xd9", small, blank(), b"", bus]
    (folder := tmp_path / "given" / "inner").mkdir(parents=True)
    for index, content in enumerate(contents):
        (folder / f"{index}.jpg").write_bytes(content)
    return find_sources([str(folder.parent), str(folder / "none.jpg")], print)


@pytest.mark.parametrize("options", [{}, {"classes": "bus", "tile": True}])
def test_workers_give_what_one_process_gives(either, with_workers, files, options):
    expected = outcomes(Runner(KeepDetections(), either, options, []), files)
    found = outcomes(with_workers(KeepDetections(), **options), files * 2)
    assert sum(isinstance(each, fusedet.Refusal) for each in expected) == 3
    assert "bus" in expected[0].names and "bus" in expected[3].names
    for ours, theirs in zip(found, expected * 2, strict=True):
        if isinstance(theirs, fusedet.Refusal):
            assert (ours.code, str(ours)) == (theirs.code, str(theirs))
        else:
            assert (ours.names, ours.shape) == (theirs.names, theirs.shape)
            assert ours.class_ids.tolist() == theirs.class_ids.tolist()
            np.testing.assert_allclose(ours.boxes, theirs.boxes, atol=1)
            np.testing.assert_allclose(ours.confidences, theirs.confidences, atol=0.02)


def written(kind, output):
    """By name: a picture's pixels, or a text's numbers and all that stands between them."""
    contents = {}
    for file in filter(lambda each: each.is_file(), [output, *output.rglob("*")]):
        if kind == "annotated":
            numbers, words = np.asarray(opened(file.read_bytes()), float), []
        else:
            parts = re.split(r" *(\d+(?:\.\d+)?)", file.read_text())
            numbers, words = np.array(parts[1::2], float), parts[::2]
        contents[str(file.relative_to(output))] = numbers, words
    return contents


@pytest.mark.parametrize("kind", [each for each in FORMATS if each != "mot"])  # One process tracks.
def test_workers_write_what_one_process_writes(either, with_workers, files, tmp_path, kind):
    found = []
    for name in "alone", "with_workers":
        task, failures = FORMATS[kind](either.class_names, tmp_path / name), Failures()
        options = {"conf": 0.55}  # far from any score, which FP16 moves a little
        runner = (
            with_workers(task, **options)
            if name == "with_workers"
            else Runner(task, either, options, [])
        )
        task.write(run_with_progress(files * 2, runner, failures))
        found.append(written(kind, tmp_path / name))
        assert failures.count == 6
    expected, ours = found
    assert ours.keys() == expected.keys() and len(ours) == (
        10 if kind in ("yolo", "annotated") else 1
    )
    assert any(numbers.size for numbers, _ in ours.values())
    for name, (numbers, words) in ours.items():
        assert words == expected[name][1]
        if kind == "annotated":
            assert (abs(numbers - expected[name][0]) > 40).mean() < 0.005
        else:
            slack = np.where((numbers > 1) | (numbers == 0), 1, 0.02)  # for pixels, and for shares
            assert (abs(numbers - expected[name][0]) <= slack).all()
    if kind == "coco":
        assert json.loads((tmp_path / "with_workers").read_text())[0]["image_id"] == "inner/0"


def test_a_file_that_a_worker_cannot_write_ends_the_run(either, with_workers, files, tmp_path):
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner" / "3.txt").symlink_to("/dev/full")
    task = FORMATS["yolo"](either.class_names, tmp_path)
    with pytest.raises(fusedet.FusedetError, match=r"No space left on device\. Free some space"):
        task.write(run_with_progress(files, with_workers(task), Failures()))


def test_a_refusal_or_a_lost_worker_ends_the_run(with_workers, workers, files):
    runner = with_workers(KeepDetections(), classes="buss")
    with pytest.raises(fusedet.Refusal, match="no class 'buss'"):
        outcomes(runner, files)
    for worker in workers:
        worker.process.kill()
    with pytest.raises(fusedet.FusedetError, match="reads the files was killed"):
        outcomes(runner, files)


def test_a_worker_lost_while_the_model_loads_ends_the_run(either, workers, files, monkeypatch):
    for worker in workers:
        worker.process.kill()
        worker.process.wait()
    batching(either, monkeypatch, on_gpu=True)
    with pytest.raises(fusedet.FusedetError, match="reads the files was killed"):
        outcomes(Runner(KeepDetections(), either, {}, workers), files)


def test_few_files_and_the_cpu_backend_get_no_workers(either, workers, files, monkeypatch):
    with start_workers(4999) as none:
        assert none == []
    batching(either, monkeypatch, on_gpu=False)
    runner = Runner(KeepDetections(), either, {}, workers)
    assert not running(workers) and "bus" in outcomes(runner, files[:1])[0].names


def test_a_failed_batch_ends_the_run_with_its_own_error(pair, workers, files, monkeypatch):
    def fail(_jobs):
        raise GpuError("The GPU has failed.")

    detector = pair["detector"]
    batching(detector, monkeypatch, concurrent_chunks=1, on_gpu=True)
    monkeypatch.setattr(detector._executor, "run", fail)
    with (
        pytest.raises(GpuError, match="The GPU has failed"),
        Runner(KeepDetections(), detector, {}, workers) as runner,
    ):
        eventually(workers[0].is_ready)
        outcomes(runner, files)


def test_a_worker_for_a_server_loads_no_large_library_that_it_does_not_use():
    """No model is loaded to hide its start, so each of these would lower `detect --url`'s rate."""
    modules = "offline.worker", "sdk.client", "offline.listings", "offline.folders"
    script = "".join(f"import fusedet.{each};" for each in modules) + "print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", f"import sys;{script}"], text=True)
    assert "httpx" in loaded.split()
    assert not {"av", "cv2", "filelock", "onnx", "PIL", "pydantic"} & set(loaded.split())
