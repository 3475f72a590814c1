import json
import sys

import pytest
from click.testing import CliRunner

from fusedet import Detector
from fusedet.cli.main import main
from tests.support import data
from tests.support.backends import backend_arguments
from tests.support.datasets import coco, voc, write
from tests.support.images import blank, encode, noise
from tests.support.networks import detector, saved
from tests.support.server import run_fusedet

NAMES = ["cat", "dog", "sea lion"]
PICTURE = encode(noise(320, 240))


def test_coco():
    done = run_fusedet("eval", data.data("coco"), *backend_arguments("cpu"))
    *classes, overall = done.stdout.splitlines()[1:]
    assert overall.startswith("All, in 103 images") and classes[0].startswith("person")
    assert [*map(float, overall.split()[-2:])] == pytest.approx([0.5608, 0.4026], abs=0.002)


def test_yolo_labels_and_an_unreadable_image(tmp_path):
    images = {"bus": data.bus(), "empty": blank(), "broken": b"text"}
    write(tmp_path, {f"images/val/{name}.jpg": content for name, content in images.items()})
    # The bus, where it is, and a dog that is not there.
    write(tmp_path, {"labels/val/bus.txt": "5 0.501 0.446 0.972 0.469\n16 0.1 0.1 0.1 0.1\n"})
    done = run_fusedet("eval", tmp_path / "images", "--json", *backend_arguments("cpu"))
    report = json.loads(done.stdout)
    assert [(each["name"], each["map50_95"]) for each in report["classes"]] == [
        ("bus", pytest.approx(1)),
        ("dog", 0),
    ]
    assert (report["images"], report["map50_95"], done.returncode) == (2, pytest.approx(0.5), 1)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    network = detector(size=(384, 384), names=dict(enumerate(NAMES)))
    return saved(network, tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def objects(model):
    """What the model finds, so that it scores 1."""
    with Detector(model, backend="cpu") as loaded:
        found = loaded.detect(PICTURE, conf=0.001, max_det=400)
    return [(name, (x1, y1, x2 - x1, y2 - y1)) for _, name, _, (x1, y1, x2, y2) in found if y2 > y1]


@pytest.fixture
def evaluate(model, tmp_path):
    def run(files, *options):
        folder = write(tmp_path / "dataset", {"a.png": PICTURE} | files)
        arguments = ["eval", folder, "--model", model, "--backend", "cpu", "--max-det", 400]
        done = CliRunner().invoke(main, [*map(str, (*arguments, *options))], catch_exceptions=False)
        return done, json.loads(done.stdout) if "--json" in options else None

    return run


def as_yolo(objects):
    """With the classes in reverse."""
    rows = [
        f"{NAMES[::-1].index(name)} {(x + w / 2) / 320} {(y + h / 2) / 240} {w / 320} {h / 240}\n"
        for name, (x, y, w, h) in objects
    ]
    return {"a.txt": "".join(rows), "data.yaml": f"names: {NAMES[::-1]}"}


def as_coco(objects, size=(320, 240)):
    return {"annotations.json": coco("a.png", objects, width=size[0], height=size[1])}


def as_voc(objects, size=(320, 240)):
    return {"a.xml": voc(objects, size)}


@pytest.mark.parametrize("labels", [as_yolo, as_coco, as_voc])
def test_a_crowded_image_scores_alike_in_each_format(labels, objects, evaluate):
    done, report = evaluate(labels(objects + objects[:2]), "--json", "--min-map", 1)
    assert max(each["objects"] for each in report["classes"]) > 100
    figures = [report[key] for key in ("objects", "map50_95", "precision", "recall")]
    assert (figures, done.exit_code) == ([len(objects), 1, 1, 1], 0)
    assert report["dataset"]["repeats"] == 2 and "repeats dropped: 2" in done.stderr
    assert "Images:  1 from" in done.stderr and "warning" not in done.stderr


def test_too_few_boxes_get_a_warning_and_fail_min_map(objects, evaluate):
    done, _ = evaluate(as_coco(objects), "--max-det", 50, "--min-map", 0.9)
    assert "Raise --max-det" in done.stderr and "below --min-map 0.9" in done.stderr
    assert done.exit_code == 1 and "All, in 1 image " in done.stdout


def test_only_the_chosen_classes_are_scored(objects, evaluate):
    name = objects[0][0]
    unfound = next(each for each in NAMES if each != name), (1, 1, 2, 2)
    own = [each for each in objects if each[0] == name]
    _, report = evaluate(as_coco([*own, unfound]), "--json", "--classes", name)
    assert ([each["name"] for each in report["classes"]], report["map50"]) == ([name], 1)


def test_the_best_confidence_gives_its_precision_and_recall(objects, evaluate):
    files = as_coco(objects[:100:2])
    _, best = evaluate(files, "--json")
    _, again = evaluate(files, "--json", "--conf", best["confidence"])
    assert best["confidence"] > 0.001 and 0 < best["precision"] < 1
    assert (again["precision"], again["recall"]) == (best["precision"], best["recall"])


@pytest.mark.parametrize("labels", [as_coco, as_voc])
def test_labels_follow_a_resized_image(labels, objects, evaluate):
    doubled = [(name, [2 * value for value in box]) for name, box in objects]
    done, report = evaluate(labels(doubled, (640, 480)), "--json")
    assert report["map50_95"] == 1
    assert "320 x 240, but was labelled at 640 x 480" in done.stderr
    assert "well outside" in evaluate(labels(doubled, (0, 0)))[0].stderr


@pytest.mark.parametrize(("size", "cause"), [((240, 320), "turned"), ((320, 320), "cropped")])
def test_an_image_of_another_shape_is_refused(size, cause, objects, evaluate):
    done, _ = evaluate(as_coco(objects, size))
    assert "320 x 240, but was labelled at {} x {}".format(*size) in done.stderr
    assert cause in done.stderr and (done.exit_code, done.stdout) == (1, "")


def test_plots(objects, evaluate, tmp_path, monkeypatch):
    pytest.importorskip("matplotlib")
    files, folder = as_voc(objects), tmp_path / "plots"
    assert evaluate(files, "--plots", folder)[0].exit_code == 0
    assert {each.name for each in folder.iterdir()} == {"confusion_matrix.png", "pr_curves.png"}
    assert "a folder outside" in evaluate(files, "--plots", tmp_path / "dataset/plots")[0].stderr
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "fusedet[plots]" in evaluate(files, "--plots", folder)[0].stderr
