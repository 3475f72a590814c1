"""The processes that `fusedet detect` starts for a large folder."""

import json
import re

import numpy as np
import pytest

import fusedet
from fusedet.offline.failures import Failures
from fusedet.offline.formats import FORMATS
from fusedet.offline.handlers import KeepDetections
from fusedet.offline.progress import detect_in
from fusedet.offline.runner import Runner, helpers_for
from fusedet.offline.sources import Item, find_sources
from tests.support import data
from tests.support.images import blank, encode, opened
from tests.support.server import eventually


def running(helpers):
    return [helper for helper in helpers if helper.process.poll() is None]


def pace(detecting, monkeypatch, **changes):
    changed = detecting._pace()._replace(**changes)
    monkeypatch.setattr(detecting, "_pace", lambda: changed)


@pytest.fixture
def helpers(monkeypatch):
    monkeypatch.setattr("fusedet.offline.runner.usable_cores", lambda: 4)
    with helpers_for(5000) as helpers:
        assert len(running(helpers)) == 4
        yield helpers
    assert not running(helpers)


@pytest.fixture
def helped(either, helpers, monkeypatch):
    """Makes a crew in which only helpers can answer."""

    def crew_for(task, **options):
        pace(either, monkeypatch, chunk=3, at_once=2, on_gpu=True)
        crew = Runner(task, either, options, helpers)
        assert len(running(helpers)) == (4 if task.draws else 2)
        eventually(lambda: all(helper.is_ready() for helper in running(helpers)))
        monkeypatch.setattr(either, "_detect_chunk", None)
        return crew

    return crew_for


def outcomes(crew, files):
    return [outcome for chunk in crew.run(map(Item, files)) for _, outcome in chunk]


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
def test_helpers_give_what_one_process_gives(either, helped, files, options):
    expected = outcomes(Runner(KeepDetections(), either, options, []), files)
    found = outcomes(helped(KeepDetections(), **options), files * 2)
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


@pytest.mark.parametrize("kind", FORMATS)
def test_helpers_write_what_one_process_writes(either, helped, files, tmp_path, kind):
    found = []
    for name in "alone", "helped":
        task, failures = FORMATS[kind](either.class_names, tmp_path / name), Failures()
        options = {"conf": 0.55}  # far from any score, which FP16 moves a little
        crew = helped(task, **options) if name == "helped" else Runner(task, either, options, [])
        task.write(detect_in(files * 2, crew, failures))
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
        assert json.loads((tmp_path / "helped").read_text())[0]["image_id"] == "inner/0"


def test_a_file_that_a_helper_cannot_write_ends_the_run(either, helped, files, tmp_path):
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner" / "3.txt").symlink_to("/dev/full")
    task = FORMATS["yolo"](either.class_names, tmp_path)
    with pytest.raises(fusedet.FusedetError, match=r"No space left on device\. Free some space"):
        task.write(detect_in(files, helped(task), Failures()))


def test_a_refusal_or_a_lost_helper_ends_the_run(helped, helpers, files):
    crew = helped(KeepDetections(), classes="buss")
    with pytest.raises(fusedet.Refusal, match="no class 'buss'"):
        outcomes(crew, files)
    for helper in helpers:
        helper.process.kill()
    with pytest.raises(fusedet.FusedetError, match="reads the files was killed"):
        outcomes(crew, files)


def test_a_helper_lost_while_the_model_loads_ends_the_run(either, helpers, files, monkeypatch):
    for helper in helpers:
        helper.process.kill()
        helper.process.wait()
    pace(either, monkeypatch, on_gpu=True)
    with pytest.raises(fusedet.FusedetError, match="reads the files was killed"):
        outcomes(Runner(KeepDetections(), either, {}, helpers), files)


def test_few_files_and_the_cpu_backend_get_no_helpers(either, helpers, files, monkeypatch):
    with helpers_for(4999) as none:
        assert none == []
    pace(either, monkeypatch, on_gpu=False)
    crew = Runner(KeepDetections(), either, {}, helpers)
    assert not running(helpers) and "bus" in outcomes(crew, files[:1])[0].names
