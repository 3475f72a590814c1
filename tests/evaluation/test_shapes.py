"""Mask, keypoint and rotated mAP."""

import json

import numpy as np
import pytest
from click.testing import CliRunner
from faster_coco_eval import COCO, COCOeval_faster

import fusedet
from fusedet.cli.eval import evaluate
from fusedet.cli.main import main
from fusedet.evaluation.dataset import Shape
from fusedet.evaluation.shapes import compare
from fusedet.offline.folders import _yolo_shape
from fusedet.tasks import registry
from fusedet.tasks.detections import from_json
from tests.support.datasets import as_objects
from tests.support.images import encode
from tests.support.networks import saved
from tests.support.task_networks import NAMES, TASKS, smooth_picture, with_extras

OPTIONS = {"conf": 0.001, "max_det": 20}


def prepared(task, folder, **options):
    """Saves the model and six images, and returns its results for them."""
    pictures = [smooth_picture(128, 96, seed) for seed in range(6)]
    for number, picture in enumerate(pictures):
        (folder / f"{number}.png").write_bytes(encode(picture))
    with fusedet.Detector(saved(with_extras(task), folder, "model"), backend="cpu") as own:
        return list(own.detect_many(pictures, **OPTIONS, **options))


def run(folder, *flags):
    flags = "--model", folder / "model.onnx", "--backend", "cpu", "--max-det", 20, *flags
    arguments = [str(folder), *map(str, flags)]
    return CliRunner().invoke(evaluate, arguments, catch_exceptions=False, **main.context_settings)


def write_coco(folder, annotations, scale=1):
    size = {"width": 128 * scale, "height": 96 * scale}
    annotations = {str([e["image_id"], e["bbox"]]): e for e in annotations}.values()  # no repeats
    content = {
        "images": [{"id": n, "file_name": f"{n}.png", **size} for n in range(6)],
        "categories": [{"id": key, "name": name} for key, name in NAMES.items()],
        "annotations": [{"id": at, **each} for at, each in enumerate(annotations, 1)],
    }
    (folder / "annotations.json").write_text(json.dumps(content))
    return content


def entries(results):
    for number, found in enumerate(results):
        for at, (kind, _, score, (x1, y1, x2, y2)) in enumerate(found):
            entry = {"image_id": number, "category_id": kind, "score": score}
            yield found, at, entry | {"bbox": [x1, y1, x2 - x1, y2 - y1]}


def cocos_map(content, results, kind):
    reference = COCOeval_faster(truth := COCO(content), truth.loadRes(results), kind)
    reference.evaluate()
    reference.accumulate()
    precision = reference.eval["precision"][..., 0, -1]
    return precision[precision >= 0].mean()


def test_masks_agree_with_cocos_evaluator(tmp_path):
    runs, outlined = prepared("segment", tmp_path, masks="rle"), prepared("segment", tmp_path)
    results = [entry | {"segmentation": found.rles[at]} for found, at, entry in entries(runs)]
    truths = []
    for number, (found, at, entry) in enumerate(entries(outlined)):
        is_crowd, polygon = number % 7 == 0, found.segments[at].ravel().tolist()
        if number % 3 and len(polygon) > 4:
            mask = results[number]["segmentation"] if is_crowd or number % 2 else [polygon]
            truths.append(entry | {"segmentation": mask, "iscrowd": int(is_crowd), "area": 9})
    expected = cocos_map(write_coco(tmp_path, truths), results, "segm")
    write_coco(tmp_path, truths)
    assert 0.1 < expected < 0.9
    scores = json.loads(run(tmp_path, "--json").stdout)
    assert scores["masks"]["map50_95"] == pytest.approx(expected, abs=1e-9)
    assert "masks" not in json.loads(run(tmp_path, "--json", "--masks", "none").stdout)


def test_keypoints_agree_with_cocos_evaluator_even_for_resized_images(tmp_path):
    random, results, truths = np.random.default_rng(0), [], []
    for number, (found, at, entry) in enumerate(entries(prepared("pose", tmp_path))):
        points, entry["bbox"] = found.keypoints[at] * 2, [2 * each for each in entry["bbox"]]
        results.append(entry | {"keypoints": points.ravel().tolist()})
        points[:, :2] += random.normal(0, 1, (17, 2))
        points[:, 2] = random.integers(0, 3, 17) * (number % 11 > 0)
        own = {"keypoints": points.ravel().tolist(), "num_keypoints": int((points[:, 2] > 0).sum())}
        truths += [entry | own | {"area": 900, "iscrowd": 0}] if number % 3 else []
    expected = cocos_map(write_coco(tmp_path, truths, scale=2), results, "keypoints")
    assert 0.1 < expected < 0.9
    scores = json.loads(run(tmp_path, "--json").stdout)
    assert scores["keypoints"]["map50_95"] == pytest.approx(expected, abs=1e-9)


def test_oriented_boxes_are_compared_as_polygons():
    diamond = {"x1": 5, "y1": 0, "x2": 10, "y2": 5, "x3": 5, "y3": 10, "x4": 0, "y4": 5}
    entry = {"class": 0, "name": "a", "confidence": 1, "box": diamond}
    found = from_json({"shape": (20, 20), "results": [entry]})
    square = Shape([np.array([(0, 0), (0.5, 0), (0.5, 0.5), (0, 0.5)])])
    labelled = as_objects([(0, (0, 0, 10, 10)), (0, (0, 0, 10, 20))])
    objects, ious = compare(
        "oriented_boxes", found, labelled, [square, Shape()], np.array([20, 20])
    )
    assert ious[0, 0] == pytest.approx(0.5) and objects["is_ignored"].tolist() == [False, True]


@pytest.mark.parametrize("task", TASKS)
def test_yolo_labels_score_by_their_shapes(task, tmp_path):
    results = prepared(task, tmp_path)

    def table(shift):
        """Each object gets the shape of the one `shift` places before it, within its own box."""
        for number, found in enumerate(results):
            rows = (f"{e.class_id} {_yolo_shape(found, at, e.box)}" for at, e in enumerate(found))
            numbers = [row.split() for row in rows]
            if task == "pose":
                numbers = [own[:5] + numbers[at - shift][5:] for at, own in enumerate(numbers)]
            elif shift:
                numbers = [[own[0], *own[:0:-1]] for own in numbers]
            (tmp_path / f"{number}.txt").write_text("\n".join(map(" ".join, numbers)))
        return run(tmp_path).stdout

    right, wrong = table(0), table(1)
    heading = registry.TASKS[task].shapes.replace("_", " ").capitalize()
    assert right.startswith("Boxes\n") and heading in right
    assert float(right.split()[-2]) > 0.2 + float(wrong.split()[-2])


def test_labels_with_only_boxes_and_bad_shapes(tmp_path, caplog):
    (_, _, entry), *_ = entries(prepared("segment", tmp_path))
    write_coco(tmp_path, [entry])
    assert run(tmp_path).stdout.startswith("Class ") and "have no masks" in caplog.text
    for mask in ([[1, 2, 3, 4, 5]], {"size": [9, 9], "counts": [5]}, "x"):
        write_coco(tmp_path, [entry | {"segmentation": mask}])
        with pytest.raises(fusedet.FusedetError, match="annotation 1 has an invalid segmentation"):
            run(tmp_path)
