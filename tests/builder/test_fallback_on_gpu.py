"""Real builds that crash, disagree with the CPU and fail, on a model that builds in seconds."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.backends import model_folder, plugin_library
from tests.support.data import ROOT
from tests.support.images import encode, noise
from tests.support.networks import detector, saved
from tests.support.server import Server, run_fusedet

pytestmark = pytest.mark.gpu
QUICK = ["--optimization-level", 0, "--max-batch", 4, "--http-processes", 1]
GIVEN_UP = [("tuned", "build_crashed"), ("standard", "wrong_results"), ("native", "build_failed")]


@pytest.mark.parametrize(
    ("count", "served"), [(1, "standard fp16"), (2, "native fp16"), (3, "native fp32")]
)
def test_each_step_is_reached_reported_and_remembered(count, served, tiny, tmp_path):
    model_folder(folder := tmp_path / "pets", tiny)
    library = plugin_library("mutant" if count > 1 else "plugins")
    faults = {"PYTHONPATH": ROOT / "tests/support/faults", "CRASHING_BUILD": "tuned fp16"}
    faults |= {"FAILING_BUILD": "native fp16"} if count > 2 else {}
    for is_first in (True, False):
        with Server("--model", folder, "--plugin-library", library, *QUICK, **faults) as server:
            (model,) = server.client.get("/v1/models").json()["models"]
            assert f"{model['recipe']} {model['precision']}" == served
            assert [(each["recipe"], each["cause"]) for each in model["fallbacks"]] == GIVEN_UP[
                :count
            ]
            for recipe, cause in GIVEN_UP[:count]:
                assert server.metric("model_fallback", recipe=recipe, cause=cause) == 1
                assert server.logged(f"Giving up {recipe} fp16 for pets")
            assert "Segmentation fault" in model["fallbacks"][0]["reason"]
            assert bool(server.logged("Building a")) == is_first
            assert server.detect(encode(noise(), "JPEG"))


def test_nms_has_room_for_large_batches_many_classes_and_large_images(tmp_path):
    def build(name, form, batch):
        options = ["--recipe", "native", "--optimization-level", 0, "--max-batch", batch]
        model = saved(detector(**form), tmp_path, name)
        return run_fusedet("build", model, *options, FUSEDET_CACHE_DIR=tmp_path)

    # Each has more than the 45 million scores whose NMS fills 1 GiB.
    cases = [
        ("batch", {"classes": 80, "size": (640, 640)}, 128),
        ("classes", {"classes": 200, "size": (640, 640)}, 32),
        ("pixels", {"classes": 80, "size": (1280, 1280)}, 32),
    ]
    with ThreadPoolExecutor(len(cases)) as threads:
        for done in threads.map(build, *zip(*cases, strict=True)):
            assert done.returncode == 0, done.stderr
