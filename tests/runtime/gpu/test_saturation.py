import shutil

import pytest

from benchmarks.image_sets import write_set
from benchmarks.load import answers_at_rest, run_load
from tests.support.backends import backend_arguments
from tests.support.data import data
from tests.support.server import Server

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("pictures", ["coco", "12mp"])
def test_every_reply_is_its_own_images(pictures, tmp_path):
    if not shutil.which("wrk"):
        pytest.skip("wrk is not installed")
    folder = write_set(pictures, data("coco/images"), tmp_path)
    with Server(*backend_arguments("timed")) as server:
        url = f"{server.url}/v1/detect"
        load = run_load(url, folder, answers_at_rest(url, folder), 128, seconds=3, check_every=1)
        assert server.metric("gpu_memory_used_bytes") > 0
    print(load)
    assert load.checked > 200 and (load.wrong, load.refused, load.lost) == (0, 0, 0)
