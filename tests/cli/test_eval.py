import json

import pytest

from fusedet.errors import FusedetError
from fusedet.offline.truth import read_dataset
from tests.support import data
from tests.support.backends import backend_arguments
from tests.support.pictures import blank
from tests.support.server import run_fusedet


def evaluate(*arguments):
    return run_fusedet("eval", *arguments, *backend_arguments("cpu"))


def test_coco():
    *classes, overall = evaluate(data.data("coco")).stdout.splitlines()[1:]
    assert overall.startswith("All, in 103 images") and classes[0].startswith("person")
    assert [*map(float, overall.split()[-2:])] == pytest.approx([0.5608, 0.4026], abs=0.002)


def test_yolo_labels_and_an_unreadable_image(tmp_path):
    for folder in ("images/val", "labels/val"):
        (tmp_path / folder).mkdir(parents=True)
    for name, content in {"bus": data.bus(), "empty": blank(), "broken": b"text"}.items():
        (tmp_path / f"images/val/{name}.jpg").write_bytes(content)
    # The bus, where it is, and a dog that is not there.
    (tmp_path / "labels/val/bus.txt").write_text("5 0.501 0.446 0.972 0.469\n16 0.1 0.1 0.1 0.1\n")
    done = evaluate(tmp_path / "images", "--json")
    report = json.loads(done.stdout)
    assert [(each["name"], each["map50_95"]) for each in report["classes"]] == [
        ("bus", pytest.approx(1)),
        ("dog", 0),
    ]
    assert (report["images"], report["map50_95"], done.returncode) == (2, pytest.approx(0.5), 1)


def yolo(text, folder):
    (folder / "a.jpg").touch()
    (folder / "a.txt").write_bytes(text.encode())
    return next(iter(read_dataset(folder, None, ["cat", "dog"], print).objects.values()))


@pytest.mark.parametrize(
    "text", ["\ufeff1\t.5 .5  .5 .25\r\n\r\n", "1.0 .25 .375 .75 .375 .75 .625"]
)
def test_a_box_or_a_polygon(text, tmp_path):
    assert [each[:2] for each in yolo(text, tmp_path)] == [(1, (0.25, 0.375, 0.5, 0.25))]


@pytest.mark.parametrize(
    "line", ["2 .5 .5 .1 .1", "0 120 80 30 30", "cat .5 .5 .1 .1", "0 .5 .5 .1", "0 nan .5 .1 .1"]
)
def test_a_bad_line_is_named(line, tmp_path):
    with pytest.raises(FusedetError, match=r"a\.txt, line 2"):
        yolo(f"0 .5 .5 .1 .1\n{line}", tmp_path)


@pytest.mark.parametrize(
    ("categories", "class_id"),
    [(["Dog", "cat"], 1), (["kitten", "dog"], 0), (["dog", "bird"], 1), (["dog", "a", "b"], 1)],
)
def test_categories_are_matched_by_name_or_else_in_order(categories, class_id, tmp_path):
    truth = {
        "images": [{"id": 1, "file_name": "a.jpg"}],
        "annotations": [{"image_id": 1, "category_id": 3, "bbox": [1, 2, 3, 4]}],
        "categories": [{"id": at, "name": name} for at, name in enumerate(categories, 3)],
    }
    (path := tmp_path / "truth.json").write_text(json.dumps(truth))
    ((found,),) = read_dataset(tmp_path, path, ["cat", "dog"], print).objects.values()
    assert found.class_id == class_id


def test_a_box_that_is_not_a_number_is_named(tmp_path):
    box = {"image_id": 1, "category_id": 1, "bbox": [1, 2, float("nan"), 4]}
    truth = {"images": [], "annotations": [box], "categories": []}
    (path := tmp_path / "truth.json").write_text(json.dumps(truth))
    with pytest.raises(FusedetError, match=r"annotations\.0\.bbox\.2"):
        read_dataset(tmp_path, path, ["cat"], print)
