import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks.accuracy import mean_average_precision, unmatched
from benchmarks.load import is_same_image
from tests.support.backends import GPU_ENGINES, backend_arguments
from tests.support.data import assert_bus_table, data
from tests.support.images import blank
from tests.support.server import Server


@pytest.fixture(scope="module", params=["cpu", *GPU_ENGINES])
def served(request):
    with Server(
        *backend_arguments(request.param), "--max-batch", 8, "--http-processes", 2
    ) as running:
        running.on_gpu = request.param != "cpu"
        yield running


def photos(count):
    return [path.read_bytes() for path in sorted(data("coco/images").glob("*.jpg"))[:count]]


def same(ours, theirs):
    return is_same_image({"shape": 0, "results": ours}, {"shape": 0, "results": theirs})


def test_bus_gives_the_published_table(served, bus):
    tolerances = {} if served.on_gpu else {"confidence": 0.004, "pixels": 1}
    assert_bus_table(served.detect(bus), **tolerances)


def test_coco_matches_ultralytics(served):
    reference = json.loads(data("coco/reference.json").read_text())
    missing = extra = 0
    for name, expected in reference.items():
        results = served.detect(data(f"coco/images/{name}").read_bytes())
        missing += len(unmatched(expected, results))
        extra += len(unmatched(results, expected))
    total, allowed = sum(map(len, reference.values())), 0.05 if served.on_gpu else 0.01
    print(f"{missing} missing and {extra} extra of {total}")
    assert total == 652 and max(missing, extra) <= allowed * total


def test_mean_average_precision(served):
    measured = mean_average_precision(served.url, data("coco"))
    print(f"mAP50-95 {measured:.4f}")
    assert measured == pytest.approx(0.4026, abs=0.005 if served.on_gpu else 0.002)


def test_an_image_gets_the_same_alone_and_in_a_mixed_batch(served, bus):
    images = [blank(), bus, blank(kind="PNG"), *photos(8), blank()]
    alone = [served.detect(image) for image in images]
    batches, jobs = served.metric("batch_size_count"), served.metric("batch_size_sum")
    together = served.detect_all(images)
    assert served.metric("batch_size_count") - batches < served.metric("batch_size_sum") - jobs
    assert all(map(same, alone, together))
    assert not same(alone[1], alone[3])


def test_a_batch_may_be_all_empty(served, bus):
    assert len(served.detect_all([bus] * 8)[7]) == 5
    assert served.detect_all([blank()] * 8) == [[]] * 8


def test_requests_that_share_a_batch_keep_their_own_parameters(served, bus):
    choices = [
        {},
        {"conf": 0.88},
        {"classes": "bus"},
        {"max_det": 3},
        {"iou": 1},
        {"iou": 0.01, "agnostic_nms": True},
        {"conf": 1},
    ]
    alone = [served.detect(bus, **each) for each in choices]
    counts = list(map(len, alone))
    assert counts[:4] == [5, 2, 1, 3] and counts[4] > 20 and counts[5] < 3 and counts[6] == 0
    with ThreadPoolExecutor(21) as threads:
        together = list(threads.map(lambda each: served.detect(bus, **each), choices * 3))
    assert all(map(same, alone * 3, together))
