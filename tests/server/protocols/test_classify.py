"""ResNet-18 from a .wts file, on both backends."""

import numpy as np
import pytest
import tritonclient.http as triton

from fusedet.server.protocols.native import reply_schema
from fusedet.tasks.classify import ClassifyTask
from tests.support import data
from tests.support.backends import RUNTIMES
from tests.support.images import blank
from tests.support.server import Server, assert_refused, run_fusedet


@pytest.fixture(scope="module")
def wts(tmp_path_factory):
    data.resnet18()
    done = run_fusedet("wts", "resnet18", "-o", path := tmp_path_factory.mktemp("wts") / "net.wts")
    assert "122 tensors" in done.stdout, done.stderr
    return path


@pytest.fixture(
    scope="module",
    params=[
        *RUNTIMES[:1],
        *(pytest.param(each, marks=pytest.mark.gpu) for each in ("fp32", "fp16")),
    ],
)
def server(request, wts):
    arguments = [wts, "--arch", "resnet18", "--backend", "cpu"]
    if request.param != "cpu":
        folder = wts.parent / request.param / "net"
        options = ["--precision", request.param, "--optimization-level", 0, "--max-batch", 8]
        done = run_fusedet(
            "build", wts, "--arch", "resnet18", "--labels", "imagenet", "-o", folder, *options
        )
        assert done.returncode == 0, done.stderr
        arguments = [folder, "--backend", "tensorrt", "--no-build"]
        if request.param == "fp32":  # Exact logits need libjpeg's and Pillow's very levels.
            arguments += ["--decoder", "cpu"]
    with Server("--model", *arguments, "--http-processes", 1, "--max-queue", 128) as running:
        running.precision = request.param
        yield running


def test_logits_are_pytorchs(server):
    photos = data.data("coco/images")
    expected = np.load(data.made_by_pytorch("resnet18", data.resnet18(), photos) / "logits.npy")
    files, logits = [path.read_bytes() for path in sorted(photos.glob("*.jpg"))], []
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as client:
        for part in (files[:60], files[60:]):
            images = triton.InferInput("encoded_images", [len(part)], "BYTES")
            images.set_data_from_numpy(np.array(part, object))
            logits.append(client.infer("net", [images]).as_numpy("logits"))
    actual = np.concatenate(logits)
    error, same = np.abs(actual - expected).max(), (actual.argmax(1) == expected.argmax(1)).mean()
    print(f"{server.precision}: logits within {error:.2g}, the same top class on {same:.1%}")
    assert same >= 0.98 and (server.precision == "fp16" or error < 1e-3)


def test_the_top_labels(server, bus):
    reply = server.client.post("/v1/models/net/classify?top_k=3", files=[("file", bus)] * 2)
    parsed = reply_schema(ClassifyTask).model_validate_json(reply.content, strict=True)
    assert parsed.model_dump(mode="json", by_alias=True) == reply.json()
    for image in parsed.images:
        assert image.shape == (1080, 810) and len(image.results) == 3
        assert image.results[0].class_id == 654  # minibus
        assert 1 > image.results[0].confidence > image.results[1].confidence > 0


@pytest.mark.parametrize("size", [(1, 1), (5000, 1), (1, 5000)])
def test_extreme_sizes(server, size):
    reply = server.client.post("/v1/models/net/classify", content=blank(*size))
    assert len(reply.json()["images"][0]["results"]) == 5


def test_refusals(server, bus):
    def post(path, body=bus):
        return server.client.post(path, content=body)

    assert_refused(post("/v1/models/net/classify?top_k=0"), 400, "invalid_parameter", "top_k")
    assert_refused(post("/v1/models/net/classify?conf=1"), 400, "invalid_parameter", "Use top_k")
    assert_refused(post("/v1/models/net/classify", b"text"), 415, "not_an_image")
    assert_refused(post("/v1/models/net/detect"), 400, "wrong_task", "/v1/models/net/classify")
    assert_refused(post("/v1/detect"), 404, "unknown_model", "no detector")


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_the_published_model_is_served_by_name(bus, runtime):
    data.resnet18()
    with Server(
        "--model",
        "resnet18",
        "--backend",
        runtime,
        "--optimization-level",
        0,
        "--http-processes",
        1,
    ) as server:
        reply = server.client.post("/v1/models/resnet18/classify", content=bus)
    assert reply.json()["images"][0]["results"][0]["name"] == "minibus"
