import numpy as np
import pytest
from faster_coco_eval import COCO, COCOeval_faster

from fusedet.evaluation.matching import BACKGROUND
from fusedet.evaluation.scoring import Scorer
from tests.support.datasets import as_detections, as_objects


def scored(*images):
    scorer = Scorer(0.001, 0.25)
    for found, objects in images:
        scorer.add(as_detections(found), as_objects(objects))
    return scorer.scores()


def cell(number):
    return number % 30 * 20, number // 30 * 20, 10, 10


def random_image(random):
    """On a coarse grid, so that overlaps and confidences often tie."""

    def box():
        return (*random.integers(0, 8, 2).tolist(), *random.integers(4, 10, 2).tolist())

    crowds = (random.random(random.integers(12)) < 0.15).tolist()
    objects = dict.fromkeys((int(random.integers(3)), box(), each, each) for each in crowds)
    found = [
        (int(random.integers(4)), box(), random.integers(1, 20) / 20)
        for _ in range(random.integers(400) if random.random() < 0.9 else 0)
    ]
    return sorted(found, key=lambda each: -each[2]), list(objects)


@pytest.mark.parametrize("seed", range(3))
def test_it_agrees_with_cocos_evaluator(seed):
    random = np.random.default_rng(seed)
    images = [random_image(random) for _ in range(25)]
    truths, results = [], []
    for number, (found, objects) in enumerate(images):
        for kind, box, is_crowd, _ in objects:
            place = {"image_id": number, "category_id": kind, "bbox": list(box)}
            truths.append(place | {"id": len(truths) + 1, "area": 1, "iscrowd": int(is_crowd)})
        for kind, box, score in found:
            place = {"image_id": number, "category_id": kind, "bbox": list(box)}
            results.append(place | {"score": score})
    ids = [{"id": number} for number in range(len(images))]
    truth = COCO({"images": ids, "annotations": truths, "categories": ids[:3]})
    reference = COCOeval_faster(truth, truth.loadRes(results), "bbox")
    reference.params.maxDets = [1000]
    reference.evaluate()
    reference.accumulate()
    precision, scores = reference.eval["precision"][..., 0, -1], scored(*images)
    assert scores.overall.map50_95 == pytest.approx(precision.mean(), abs=1e-12)
    for kind in range(3):
        assert scores.by_class[kind].map50 > 0
        assert scores.curves[kind] == pytest.approx(precision[0, :, kind], abs=1e-12)


def test_every_box_of_a_crowded_image_counts():
    found = [(0, cell(n), 0.9) for n in range(400)]
    assert scored((found, [each[:2] for each in found])).overall.map50_95 == 1


def test_precision_and_recall_are_at_the_confidence_with_the_best_f1():
    # Two hits, a miss, a hit, and two misses. The fourth object is never found.
    ranked = zip([0, 1, 10, 2, 11, 12], [0.9, 0.8, 0.7, 0.6, 0.4, 0.3], strict=True)
    found = [(0, cell(n), confidence) for n, confidence in ranked] + [(1, cell(20), 0.2)]
    objects = [(0, cell(n)) for n in range(4)] + [(1, cell(20)), (2, cell(21))]
    scores = scored((found, objects))
    figures = [(s.confidence, s.precision, s.recall) for s in scores.by_class.values()]
    assert figures == [(0.5, 0.75, 0.75), (0.1, 1, 1), (None, 0, 0)]
    overall = scores.overall  # One confidence for all.
    assert (overall.confidence, overall.precision) == (0.1, 0.5)
    assert overall.recall == pytest.approx(1.75 / 3)


def test_a_difficult_object_is_neither_found_nor_missed():
    objects = [(0, cell(0)), (0, cell(1), False, True), (0, cell(2), False, True)]
    scores = scored(([(0, cell(1), 0.9), (0, cell(0), 0.8)], objects))
    assert (scores.overall.objects, scores.overall.map50_95) == (1, 1)
    assert scores.confusion == {(0, 0): 1}


def test_confusions():
    objects = [(0, cell(0)), (0, cell(1)), (1, cell(2))]
    found = [(1, cell(0), 0.9), (0, cell(0), 0.8), (2, cell(1), 0.7), (1, cell(2), 0.2)]
    assert scored((found, objects)).confusion == {
        (0, 0): 1,
        (BACKGROUND, 1): 1,
        (0, 2): 1,
        (1, BACKGROUND): 1,
    }
