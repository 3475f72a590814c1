import pytest

from fusedet.core.errors import FusedetError
from fusedet.evaluation.classes import use_model_ids
from fusedet.evaluation.data_yaml import read_data_yaml
from fusedet.evaluation.layouts import read_dataset
from tests.support.datasets import coco, voc, write

DETR = ["N/A", "cat", "N/A", "dog"]


def read(folder, files, names=("cat", "dog"), classes=None):
    dataset = read_dataset(write(folder, {"a.jpg": ""} | files), None, None, print)
    use_model_ids(dataset, names, classes)
    (labels,) = dataset.labels.values()
    return labels.objects, dataset


@pytest.mark.parametrize(
    ("text", "config"),
    [
        ("\ufeff1\t.5 .5  .5 .25\r\n\r\n", ""),
        ("1.0 .25 .375 .75 .375 .75 .625", ""),
        ("1 .5 .5 .5 .25 .3 .4 2 .6 .6 1", ""),
        ("1 .5 .5 .5 .25 .3 .4 1 0 0 0", ""),
        ("1 .5 .5 .5 .25 .3 .4 .6 .6", "kpt_shape: [2, 2]"),
    ],
)
def test_a_box_a_polygon_or_a_pose(text, config, tmp_path):
    objects, _ = read(tmp_path, {"a.txt": text, "data.yaml": f"names: [cat, dog]\n{config}"})
    assert objects["class_id"].tolist() == [1]
    assert objects["box"].tolist() == [[0.25, 0.375, 0.5, 0.25]]


def test_a_pose_that_could_be_a_polygon_is_refused_until_data_yaml_says(tmp_path):
    files = {"a.txt": "1 .7 .7 .2 .2 .65 .65 .75 .75"}
    with pytest.raises(FusedetError, match=r"a\.txt, line 1.*kpt_shape: \[2, 2\].*task: segment"):
        read(tmp_path, files)
    objects, _ = read(tmp_path, files | {"data.yaml": "names: [cat, dog]\ntask: segment"})
    assert objects["box"][0] == pytest.approx([0.2, 0.2, 0.55, 0.55])


def test_a_small_rectangle_is_no_pose(tmp_path):
    objects, _ = read(tmp_path, {"a.txt": "1 .3 .3 .4 .3 .4 .4 .3 .4"})
    assert objects["box"][0] == pytest.approx([0.3, 0.3, 0.1, 0.1])


@pytest.mark.parametrize(
    "line",
    [
        "2 .5 .5 .1 .1",
        "-1 .5 .5 .1 .1",
        "0 120 80 30 30",
        "cat .5 .5 .1 .1",
        "0 .5 .5 .1",
        "0 .5 .5 .1 .1 .9",
        "0 .5 .5 -.01 .1",
        "0 nan .5 .1 .1",
    ],
)
@pytest.mark.parametrize("config", [{}, {"data.yaml": "names: [cat, dog]"}])
def test_a_bad_line_is_named(line, config, tmp_path):
    with pytest.raises(FusedetError, match=r"a\.txt, line 2"):
        read(tmp_path, {"a.txt": f"0 .5 .5 .1 .1\n{line}"} | config)


TWICE = [("dog", (10, 20, 30, 40))] * 2


@pytest.mark.parametrize(
    "files",
    [
        {"a.txt": "1 .5 .5 .2 .2\n1 0.50 0.5 0.2 0.2"},
        {"annotations.json": coco(objects=TWICE)},
        {"a.xml": voc(TWICE)},
    ],
)
def test_repeats_are_dropped_and_counted(files, tmp_path):
    objects, dataset = read(tmp_path, files)
    assert (len(objects), dataset.repeats) == (1, 1)


def test_voc_has_difficult_objects_and_parts(tmp_path):
    part = "<part><name>head</name><bndbox><xmin>1</xmin></bndbox></part><difficult>1</difficult>"
    (found,), _ = read(tmp_path, {"a.xml": voc([(" Dog\n", (1.5, 2, 3, 4))], inside=part)})
    assert (found["class_id"], found["box"].tolist()) == (1, [1.5, 2, 3, 4])
    assert found["is_ignored"] and not found["is_crowd"]


def test_coco_has_crowds_and_loosely_typed_values(tmp_path):
    truth = coco(objects=[(7, (1, 2, 3, 4))], width="8", height=None)
    truth["annotations"][0] |= {"image_id": "1", "iscrowd": 1, "segmentation": {"counts": "x"}}
    (found,), _ = read(tmp_path, {"annotations.json": truth}, ["6", "7"])
    assert (found["class_id"], found["is_crowd"], found["is_ignored"]) == (1, True, True)


def changed(part, **values):
    truth = coco()
    truth[part].append(truth[part][0] | values)
    return {"annotations.json": truth}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (changed("annotations", bbox=[1, 2, float("nan"), 4]), r"annotations\.1\.bbox\.2"),
        (changed("annotations", bbox=[1, 2, -3, 4]), r"annotations\.1\.bbox\.2"),
        (changed("annotations", category_id=9), "annotation 1 names category 9"),
        (changed("annotations", image_id=9), "annotation 1 names image 9"),
        (changed("images", file_name="b.jpg"), "both have the id 1"),
        (changed("images", id=2, file_name="b\0"), r"images\.1\.file_name"),
        (changed("categories", name="cat"), "both have the id 3"),
        ({"annotations.json": coco(objects=[("dog", (0.1, 0.1, 0.5, 0.5))])}, "in pixels"),
        ({"annotations.json": "[" * 5000}, "not valid JSON"),
        ({"annotations.json": "[]"}, "not COCO annotations"),
        ({"a.xml": voc()[:-3]}, r"a\.xml is not valid XML.*line 1"),
        ({"a.xml": "<annotations/>"}, "Export it as Pascal VOC"),
        ({"a.xml": voc().replace(">10<", ">1,5<")}, "object 1: bndbox/xmin is '1,5'"),
        ({"a.xml": voc([("dog", (9, 9, -5, 5))])}, "object 1: xmax or ymax is less"),
        ({"data.yaml": "names: [cat\nval: x"}, r"data\.yaml, line 2 is not valid YAML"),
        ({"data.yaml": "names:\n  0: cat\n  0: dog"}, "line 3.*'0' is given twice"),
        ({"data.yaml": "names: cat, dog"}, "`names` must be a list"),
        ({"data.yaml": "nc: 3\nnames: [cat, dog]"}, "`nc` is 3, but `names` has 2"),
        ({"data.yaml": "val: {a: b}"}, "`val` must be a path"),
        ({"data.yaml": "- cat"}, "describes no dataset"),
        ({"data.yaml": "[" * 600}, "nested too deeply"),
        ({"data.yaml": "names: [a]\nkpt_shape: [2, 3]", "a.txt": "0" + " .5" * 8}, "needs 10"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(files, message, tmp_path):
    with pytest.raises(FusedetError, match=message):
        read(tmp_path, files)


def test_names_in_data_yaml_stay_text(tmp_path):
    write(tmp_path, {"data.yaml": "names: [no, 010, 1.50, null, 行人]"})
    names = read_data_yaml(tmp_path / "data.yaml").names
    assert list(names.values()) == ["no", "010", "1.50", "null", "行人"]


def test_nothing_in_data_yaml_is_run(tmp_path):
    mark = tmp_path / "ran"
    text = f"val: gone\nx: !!python/object/apply:os.mkdir [{mark}]\ndownload: mkdir {mark}"
    with pytest.raises(FusedetError, match="Nothing is downloaded"):
        read(tmp_path, {"data.yaml": text})
    assert not mark.exists()


@pytest.mark.parametrize("kind", ["COCO", "YOLO"])
@pytest.mark.parametrize(
    ("own", "model", "class_id"),
    [
        (["Dog", "cat"], ["cat", "dog"], 1),
        (["kitten", "dog"], ["cat", "dog"], 0),
        (["dog", "bird"], ["cat", "dog"], 1),
        (["dog", "a", "b"], ["cat", "dog"], 1),
        (["Sea_lion"], ["cat", "sea lion"], 1),
        (["a"], ["A", "a"], 1),
        (["1", "0"], ["0", "1"], 1),
        (["dog"], DETR, 3),
        (["kitten", "dog"], DETR, 1),
    ],
)
def test_classes_are_matched_by_name_or_else_in_order(kind, own, model, class_id, tmp_path):
    files = {
        "COCO": {"annotations.json": coco(objects=[(own[0], (1, 2, 3, 4))], categories=own)},
        "YOLO": {"a.txt": "0 .5 .5 .1 .1", "data.yaml": f"names: {own}"},
    }[kind]
    assert read(tmp_path, files, model)[0]["class_id"].tolist() == [class_id]


def test_classes_that_the_model_lacks_are_counted(tmp_path, caplog):
    files = {"a.txt": "0 .5 .5 .1 .1\n1 .5 .5 .1 .1", "data.yaml": "names: [fox, cat, unused]"}
    assert read(tmp_path, files)[0]["class_id"].tolist() == [0]
    assert "no class for 'fox', so those objects were left out: 1" in caplog.text


@pytest.mark.parametrize(
    ("files", "model", "classes", "message"),
    [
        ({"a.txt": "0 .5 .5 .1 .1"}, DETR, None, "no such id.*data.yaml"),
        ({"a.xml": voc()}, ["cat"], None, "classes are 'dog', and the model's are 'cat'"),
        ({"a.xml": voc()}, ["dog", "dog"], None, "several classes named 'dog'"),
        ({"a.xml": voc()}, DETR, "fox", "no class 'fox'.*'cat', 'dog'"),
        ({"a.xml": voc()}, DETR, "1", "No object is labelled '1'"),
    ],
)
def test_classes_that_cannot_be_scored(files, model, classes, message, tmp_path):
    with pytest.raises(FusedetError, match=message):
        read(tmp_path, files, model, classes)
