from pathlib import Path

import pytest

from fusedet.core.errors import FusedetError
from fusedet.evaluation.classes import use_model_ids
from fusedet.evaluation.layouts import read_dataset
from tests.support.datasets import coco, voc, write

ROW, NAMES = "0 .5 .5 .2 .2", "names: [dog]\n"


def yolo(images="{}/images", labels="{}/labels", val="valid"):
    """a.jpg is to be scored, and b.jpg is for training."""
    return {
        f"{folder.format(split)}/{stem}{suffix}": ROW
        for split, stem in ((val, "a"), ("train", "b"))
        for folder, suffix in ((images, ".jpg"), (labels, ".txt"))
    }


ROBOFLOW = yolo() | {"data.yaml": f"{NAMES}train: ../train/images\nval: ../valid/images"}
ULTRALYTICS = yolo("images/{}", "labels/{}", "val")
COCO_ROOT = {
    "annotations/instances_val2017.json": coco(),
    "annotations/instances_train2017.json": coco("b.jpg"),
    "annotations/captions_val2017.json": {},
}
VOC_ROOT = {
    **{f"JPEGImages/{stem}.jpg": "" for stem in "ab"},
    **{f"Annotations/{stem}.xml": voc() for stem in "ab"},
    "ImageSets/Main/val.txt": "a\r\n",
    "ImageSets/Main/train.txt": "b\n",
    "ImageSets/Main/dog_val.txt": "a  1\n",
}
LAYOUTS = {
    "Roboflow": ROBOFLOW,
    "Ultralytics": ULTRALYTICS
    | {"data.yaml": f"{NAMES}train: images/train\nval: images/val\ntest:"},
    "own name": ULTRALYTICS
    | {"pets.YML": "val: [images/val]\nnames:\n  0: dog", "hyp.yaml": "a: 1"},
    "path": yolo("x/{}/images", "x/{}/labels")
    | {"data.yaml": f"{NAMES}path: x\nval: valid/images"},
    "old path": ULTRALYTICS | {"data.yaml": f"{NAMES}path: /gone/pets\nval: images/val"},
    "moved": yolo() | {"data.yaml": f"{NAMES}val: C:\\Users\\me\\pets\\valid\\images"},
    "list": ULTRALYTICS | {"data.yaml": f"{NAMES}val: v.txt", "v.txt": "./images/val/a.jpg\n" * 2},
    "names alone": ULTRALYTICS | {"data.yaml": NAMES},
    "classes.txt": yolo() | {"classes.txt": "dog\n"},
    "labelImg": {"a.jpg": "", "a.TXT": ROW, "classes.txt": "dog\n"},
    "capitals": {"Images/a.JPG": "", "Labels/a.Txt": ROW, "Data.YAML": NAMES},
    "COCO": COCO_ROOT | {"val2017/a.jpg": "", "train2017/b.jpg": ""},
    "COCO in images": COCO_ROOT | {"images/val2017/a.jpg": ""},
    "COCO from CVAT": {"annotations/instances_default.json": coco(), "images/default/a.jpg": ""},
    "COCO from Roboflow": {
        "valid/_annotations.coco.json": coco(),
        "valid/a.jpg": "",
        "train/_annotations.coco.json": coco("b.jpg"),
    },
    "COCO from Windows": {"Annotations.JSON": coco("day\\a.jpg"), "images/day/a.JPG": ""},
    "COCO moved": {"annotations.json": coco("D:\\photos\\a.jpg"), "images/a.jpg": ""},
    "VOC": VOC_ROOT,
    "VOCdevkit": {f"VOCdevkit/VOC2012/{name}": content for name, content in VOC_ROOT.items()},
    "VOC beside": {"valid/a.jpg": "", "valid/a.XML": voc(), "train/b.jpg": ""},
    "VOC apart": {"images/a.png": "", "annotations/a.xml": voc()},
}


def read(path, truth=None, split=None):
    """Each image's stem, and its classes for a model of cats, dogs and birds."""
    dataset = read_dataset(path, truth, split, lambda *problem: pytest.fail(str(problem)))
    use_model_ids(dataset, ["cat", "dog", "bird"], None)
    assert all(Path(each.path).is_file() for each in dataset.labels)
    return {Path(s.path).stem: v.objects["class_id"].tolist() for s, v in dataset.labels.items()}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_val_is_found_and_matched_by_name(layout, tmp_path):
    assert read(write(tmp_path, LAYOUTS[layout])) == {"a": [1]}


@pytest.mark.parametrize("layout", ["Roboflow", "Ultralytics", "classes.txt", "COCO", "VOC"])
def test_another_split(layout, tmp_path):
    write(tmp_path, LAYOUTS[layout])
    assert read(tmp_path, split="train") == {"b": [1]}
    with pytest.raises(FusedetError, match=r"no split 'test'.*'train"):
        read(tmp_path, split="test")


@pytest.mark.parametrize(
    ("layout", "path", "truth", "stem"),
    [
        ("Roboflow", "data.yaml", None, "a"),
        ("Roboflow", "train", None, "b"),
        ("Roboflow", "valid/images", None, "a"),
        ("Roboflow", ".", "train/labels", "b"),
        ("Ultralytics", "images", None, "a"),
        ("names alone", "images/val", None, "a"),
        ("classes.txt", "train/images", None, "b"),
        ("Ultralytics", "images", "labels", "a"),
        ("Ultralytics", "images/train", "data.yaml", "b"),
        ("COCO", "annotations/instances_train2017.json", None, "b"),
        ("COCO", "val2017", "annotations/instances_val2017.json", "a"),
    ],
)
def test_a_part_keeps_its_datasets_names(layout, path, truth, stem, tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path, LAYOUTS[layout]))
    assert read(Path(path), truth and Path(truth)) == {stem: [1]}


@pytest.mark.parametrize("layout", ["Roboflow", "list", "classes.txt"])
def test_another_datasets_names_are_not_borrowed(layout, tmp_path):
    write(tmp_path, LAYOUTS[layout] | {"other/c.jpg": "", "other/c.txt": ROW})
    assert read(tmp_path / "other") == {"c": [0]}


def test_roboflows_dots_do_not_lead_to_a_neighbour(tmp_path):
    write(write(tmp_path, {"valid/images/z.jpg": ""}) / "pets", ROBOFLOW)
    assert read(tmp_path / "pets") == {"a": [1]}


def test_a_folder_named_train_may_be_a_class(tmp_path):
    write(tmp_path, {"train/a.jpg": "", "train/a.txt": ROW, "bus/b.jpg": ""})
    assert read(tmp_path) == {"a": [0], "b": []}


def test_labels_that_are_not_read_are_counted(tmp_path, caplog):
    read(write(tmp_path, {"a.jpg": "", "a.txt": ROW, "c.txt": ROW, "b.jpg": "", "b.xml": voc()}))
    assert "no image were left out: 1" in caplog.text and "XML files were not read" in caplog.text


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        ({"a.jpg": ""}, {}, "No labelled object"),
        ({"a.jpg": "", "a.txt": ROW}, {"split": "val"}, "has no splits"),
        ({"annotations.json": coco(), "a.jpg": ""}, {"split": "val"}, "has no splits"),
        ({"annotations.json": coco()}, {}, "None of the images.*a.jpg"),
        ({"annotations.json": "", "annotations2.json": ""}, {}, "Choose one with --truth"),
        ({"a.jpg": "", "a.txt": ROW, "classes.txt": ""}, {}, "classes.txt is empty"),
        ({"a.yaml": NAMES, "b.yaml": NAMES}, {}, "Name one of these"),
        (yolo(val="test"), {}, "no split 'val'"),
        ({"images/a.jpg": "", "data.yaml": "val: /gone/valid/images"}, {}, "val is '/gone"),
        ({"x/a.jpg": "", "y/a.jpg": "", "t/a.txt": ROW}, {"truth": Path("t")}, "could belong"),
    ],
)
def test_what_is_unclear_is_refused(files, options, message, tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path, files))
    with pytest.raises(FusedetError, match=message):
        read(tmp_path, **options)
