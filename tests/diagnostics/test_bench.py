import json
import re

import pytest

from tests.support.images import encode, noise
from tests.support.networks import classifier, saved
from tests.support.server import Server, run_fusedet

QUICK = ["--seconds", 0.5]


@pytest.fixture
def photos(tmp_path):
    (folder := tmp_path / "photos").mkdir()
    for name, kind in (("a.jpg", "JPEG"), ("b.png", "PNG")):
        (folder / name).write_bytes(encode(noise(), kind))
    return folder


@pytest.fixture(scope="module")
def server(tiny, tmp_path_factory):
    other = saved(classifier(), tmp_path_factory.mktemp("bench"), "kinds")
    models = ["--model", other, "--model", tiny, "--backend", "cpu", "--api-key", "k"]
    with Server(*models, "--max-connection-age", 0.2, "--max-queue", 4) as server:
        yield server


def bench(server, *arguments):
    return run_fusedet("bench", "--url", server.url, "--api-key", "k", *QUICK, *arguments)


def test_its_counts_are_the_servers(server, photos):
    server.client.headers["Authorization"] = "Bearer k"
    before = [server.metric("requests_total", model="tiny", status=s) for s in ("200", "429")]
    done = bench(server, photos, "--concurrency", "1,40", "--json")
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert (report["model"], report["recipe"], report["decoder"]) == ("tiny", "standard", "cpu")
    lone, crowd = report["levels"]
    answered = server.metric("requests_total", model="tiny", status="200") - before[0]
    assert lone["answered"] + crowd["answered"] == answered > 0
    assert lone["refused"] == lone["lost"] == 0 < crowd["refused"]
    assert lone["images_per_second"] <= lone["answered"] / 0.5
    assert 0 < lone["median_ms"] <= lone["p99_ms"] and lone["gpu_memory_mb"] is None


def test_a_classifier_is_measured_by_name(server, photos):
    done = bench(server, photos, "--model", "kinds", "--concurrency", 2)
    assert done.returncode == 0 and done.stdout.startswith("kinds: "), done.stderr


def test_it_starts_a_server_for_a_model(tiny, photos):
    done = run_fusedet("bench", photos, "--model", tiny, "--backend", "cpu", *QUICK)
    head, decoder, titles, *rows = done.stdout.splitlines()
    assert head.startswith("tiny: standard recipe, fp32, with ONNX Runtime"), done.stderr
    assert "cpu. 2 images" in decoder and "Median ms" in titles
    assert [row.split()[0] for row in rows] == ["1", "2", "8"]
    assert "Stopping" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--model", "other"], "no detector or classifier named 'other'.*kinds, tiny"),
        (["--api-key", "wrong"], "API key"),
        (["--concurrency", "0,x"], "from 1 to 4096"),
        (["--recipe", "tuned"], "the server chooses"),
        (["gone.jpg"], "gone.jpg: Cannot read it"),
    ],
)
def test_mistakes_are_named(arguments, message, server, photos):
    done = bench(server, photos, *arguments)
    assert done.returncode and re.search(message, done.stderr) and "Traceback" not in done.stderr


def test_a_refused_image_is_named_and_gives_no_figures(server, photos):
    (photos / "c.jpg").write_bytes(b"no image")
    done = bench(server, photos, "--json")
    assert (done.returncode, done.stdout) == (1, "") and "c.jpg" in done.stderr


def test_a_server_that_cannot_start_is_reported(photos):
    done = run_fusedet("bench", photos, "--model", "gone.onnx")
    assert done.returncode == 1 and "There is no gone.onnx" in done.stderr
