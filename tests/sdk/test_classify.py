"""Classifiers in `Detector`, `Client` and `fusedet detect`."""

import csv
import json

import pytest

import fusedet
from tests.support.backends import model_folder
from tests.support.images import encode, noise
from tests.support.networks import classifier
from tests.support.server import Server, run_fusedet

PNG = encode(noise())


@pytest.fixture(scope="module")
def folder(tmp_path_factory, tiny):
    folder = tmp_path_factory.mktemp("engines")
    model_folder(folder / "boxes", tiny)
    model_folder(folder / "kinds", classifier())
    return folder


@pytest.fixture(scope="module")
def server(folder):
    with Server("--model", folder, "--backend", "cpu", "--http-processes", 1) as running:
        yield running


@pytest.fixture(scope="module")
def expected(server):
    reply = server.client.post("/v1/models/kinds/classify?top_k=2", content=PNG)
    return reply.json()["images"][0]["results"]


def test_both_classes_give_the_routes_answer(server, folder, expected):
    with (
        fusedet.Detector(folder / "kinds", backend="cpu") as own,
        fusedet.Client(server.url, model="kinds") as named,
        fusedet.Client(server.url) as unnamed,
    ):
        for found in (each.classify(PNG, top_k=2) for each in (own, named, unnamed)):
            rows = zip(found.class_ids, found.names, found.confidences, strict=True)
            assert list(rows) == [tuple(each.values()) for each in expected]
        assert own.class_names == named.class_names != unnamed.class_names
        for each in (own, named):
            with pytest.raises(fusedet.Refusal, match=r"a classifier|not a detector") as refused:
                each.detect(PNG)
            assert refused.value.code == "wrong_task"


def test_a_detector_cannot_classify(folder):
    with (
        fusedet.Detector(folder / "boxes", backend="cpu") as own,
        pytest.raises(fusedet.Refusal, match="cannot classify"),
    ):
        own.classify(PNG)


@pytest.mark.parametrize("kind", ["table", "jsonl", "csv"])
def test_detect_lists_the_labels_and_resumes(server, expected, kind, tmp_path):
    (photos := tmp_path / "photos").mkdir()
    command = ["detect", photos, "--url", server.url, "--model", "kinds", "--top-k", 2]
    command += ["--format", kind, "-o", output := tmp_path / "out", "--resume"]
    for name in ("a.png", "b.png"):
        (photos / name).write_bytes(PNG)
        assert "1 done" in run_fusedet(*command).stderr
    lines = output.read_text().splitlines()
    if kind == "jsonl":
        assert [json.loads(line)["results"] for line in lines] == [expected] * 2
    else:
        column = 6 if kind == "csv" else 0
        rows = csv.reader(lines[1:]) if kind == "csv" else map(str.split, lines[1:])
        assert [row[column] for row in rows] == [each["name"] for each in expected] * 2


def test_detect_refuses_a_format_that_needs_boxes(folder, tmp_path):
    (tmp_path / "a.png").write_bytes(PNG)
    flags = "--model", folder / "kinds", "--backend", "cpu", "--format", "coco"
    done = run_fusedet("detect", tmp_path, *flags)
    assert done.returncode == 1 and "Use --format table, jsonl or csv" in done.stderr
