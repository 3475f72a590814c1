"""The Open Inference Protocol through tritonclient, with a folder of very different models."""

import base64
import gzip
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from fusedet.graph.exporting import evaluate
from tests.support.backends import RUNTIMES, example_library, model_folder, serving_arguments
from tests.support.images import encode, noise
from tests.support.networks import classifier, detector, from_text, myplugin
from tests.support.server import Server, assert_refused

KEY = {"X-API-Key": "secret"}
RECIPROCAL = "m ({0}[n] x) => ({0}[n] y) {{ y = Reciprocal (x) }}"
AS_PLUGIN = 'use_plugins = ["Reciprocal"]\n[shapes]\nx = "0-2000000"'
MIXED = from_text("""
m (int64[n] ids, bool[n] flags, float[n, k] x) => (int64[n] doubled, bool[n] flipped, float total) {
    doubled = Add (ids, ids)
    flipped = Not (flags)
    wide = Cast <to = 1> (ids)
    product = MatMul (wide, x)
    total = ReduceSum <keepdims = 0> (product)
}""")
MODELS = {
    "myplugin": (myplugin(), ""),
    "reciprocal": (from_text(RECIPROCAL.format("float")), AS_PLUGIN),
    "reciprocal16": (from_text(RECIPROCAL.format("float16")), AS_PLUGIN),
    "mixed": (MIXED, '[shapes]\nx = "1-4,2-9"'),
    "nonzero": (from_text("m (float[6] x) => (int64[1, k] at) { at = NonZero (x) }"), ""),
    "pets": (detector(names={0: "cat", 1: "dog", 2: "Löwe"}), ""),
    "kinds": (classifier(), "[preprocess]\ncrop = 1\nmean = [0, 0, 0]\nstd = [1, 1, 1]"),
}


@pytest.fixture(scope="module", params=RUNTIMES)
def server(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("engines")
    for name, (model, settings) in MODELS.items():
        model_folder(folder / name, model, settings)
    arguments = serving_arguments(request.param, folder, example_library(request.param))
    limits = ["--max-images", 8, "--max-body-mb", 12, "--shared-memory-mb", 9, "--max-queue", 200]
    with Server(*arguments, *limits, "--api-key", "secret") as running:
        running.client.headers.update(KEY)
        running.on_gpu = request.param != "cpu"
        yield running
        assert not running.metric("restarts_total")


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as connected:
        yield connected


def infer(client, model, tensors, binary=True, **options):
    inputs = []
    for name, values in tensors.items():
        inputs.append(triton.InferInput(name, values.shape, np_to_triton_dtype(values.dtype)))
        inputs[-1].set_data_from_numpy(values, binary)
    return client.infer(model, inputs, headers=dict(KEY), **options)  # It adds to them.


def mixed(rows=2, columns=3):
    ids = np.arange(rows, dtype=np.int64) + 1
    return {"ids": ids, "flags": ids > 1, "x": np.ones((rows, columns), "f4")}


def test_health_and_metadata(client):
    assert client.is_server_live() and client.is_server_ready()
    assert "binary_tensor_data" in client.get_server_metadata(KEY)["extensions"]
    assert client.is_model_ready("mixed", "1", KEY) and not client.is_model_ready("no", "", KEY)
    described = client.get_model_metadata("myplugin", headers=KEY)
    assert described["inputs"] == [
        {"name": "x", "datatype": "FP32", "shape": [-1, 1, 3, 3]},
        {"name": "a", "datatype": "INT32", "shape": []},
    ]
    assert client.get_model_metadata("pets", "1", KEY)["inputs"][0]["datatype"] == "BYTES"


def test_each_folder_is_a_model_and_the_first_detector_is_the_default(server):
    tasks = {
        each["name"]: each["task"] for each in server.client.get("/v1/models").json()["models"]
    }
    assert tasks == dict.fromkeys(MODELS, "tensors") | {"pets": "detect", "kinds": "classify"}
    assert server.post(encode(noise())).json()["metadata"]["model"] == "pets"
    reply = server.client.post("/v1/models/mixed/detect", content=encode(noise()))
    assert_refused(reply, 400, "wrong_task", "/v2/models/mixed/infer")


@pytest.mark.parametrize("binary", [True, False])
def test_the_custom_operator(client, binary):
    tensors = {"x": np.ones((1, 1, 3, 3), "f4"), "a": np.array(2, "i4")}
    wanted = [triton.InferRequestedOutput("y", binary)]
    result = infer(client, "myplugin", tensors, binary, outputs=wanted, request_id="7")
    assert result.as_numpy("y")[0, 0].tolist() == [[6, 8, 6], [8, 11, 8], [6, 8, 6]]
    assert result.get_response()["id"] == "7" and ("data" in result.get_output("y")) != binary


@pytest.mark.parametrize("count", [0, 5, 10, 32, 1_999_999])
@pytest.mark.parametrize(("model", "dtype"), [("reciprocal", "f4"), ("reciprocal16", "f2")])
def test_reciprocal(client, model, dtype, count):
    x = np.random.default_rng(0).normal(0, 9, count).astype(dtype)
    x[:5] = [0, -0.0, np.inf, -np.inf, np.nan][:count]
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(
            infer(client, model, {"x": x}).as_numpy("y"), 1 / x, strict=True
        )


def test_infinities_survive_json(client):
    wanted = [triton.InferRequestedOutput("y", binary_data=False)]
    result = infer(client, "reciprocal", {"x": np.array([0, 4], "f4")}, outputs=wanted)
    assert result.as_numpy("y").tolist() == [np.inf, 0.25]


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
@pytest.mark.parametrize("binary", [True, False])
def test_types_free_axes_and_scalars(client, binary, compression):
    for size in ((2, 3), (4, 9), (1, 2)):
        result = infer(
            client, "mixed", mixed(*size), binary, request_compression_algorithm=compression
        )
        for info, expected in zip(MIXED.graph.output, evaluate(MIXED, mixed(*size)), strict=True):
            np.testing.assert_array_equal(result.as_numpy(info.name), expected, strict=True)


@pytest.mark.parametrize("x", [[0, 1, 0, 2, 3, 0], [0] * 6, [1] * 6])
def test_an_output_whose_size_depends_on_the_data(client, x):
    found = infer(client, "nonzero", {"x": np.array(x, "f4")}).as_numpy("at")
    assert found.tolist() == [np.flatnonzero(x).tolist()]


def test_a_detector_takes_encoded_images(server, client):
    files = [encode(noise(seed=seed), kind) for seed, kind in enumerate(["JPEG", "PNG"])]
    asked = {"conf": 0.3, "classes": "cat,Löwe"}
    result = infer(client, "pets", {"encoded_images": np.array(files, object)}, parameters=asked)
    for row, expected in enumerate(server.detect_all(files, **asked)):
        count = result.as_numpy("counts")[row]
        assert count == len(expected) > 0
        boxes = [list(each["box"].values()) for each in expected]
        np.testing.assert_allclose(result.as_numpy("boxes")[row, :count], boxes, atol=0.5)
        assert [each.decode() for each in result.as_numpy("labels")[row, :count]] == [
            each["name"] for each in expected
        ]
        assert (result.as_numpy("classes")[row, count:] == -1).all()


def test_a_classifier_takes_images_or_its_tensor_and_batches_keep_rows_apart(server):
    pictures = [noise(32, 32, seed) // (seed + 1) for seed in range(24)]
    planes = np.stack(pictures).transpose(0, 3, 1, 2) / np.float32(255)
    expected = np.concatenate([evaluate(classifier(), {"images": row[None]})[0] for row in planes])

    def post(first):
        rows = slice(first, first + 3)
        tensor = {
            "name": "images",
            "datatype": "FP32",
            "shape": [3, 3, 32, 32],
            "data": planes[rows].tolist(),
        }
        if first % 2:
            texts = [base64.b64encode(encode(each)).decode() for each in pictures[rows]]
            tensor = {"name": "encoded_images", "datatype": "BYTES", "shape": [3], "data": texts}
        return server.client.post("/v2/models/kinds/infer", json={"inputs": [tensor]}).json()

    with ThreadPoolExecutor(8) as threads:
        scores = [reply["outputs"][0]["data"] for reply in threads.map(post, range(0, 24, 3))]
    np.testing.assert_allclose(
        np.reshape(scores, (24, 10)), expected, atol=0.02 if server.on_gpu else 1e-5
    )


@pytest.mark.parametrize(
    ("model", "tensors", "status", "message"),
    [
        ("none", mixed(), 404, "no model 'none'"),
        ("mixed", {"ids": mixed()["ids"]}, 400, "takes the inputs"),
        ("mixed", mixed() | {"extra": np.ones(1)}, 400, "takes the inputs"),
        ("mixed", mixed() | {"x": np.ones((2, 3))}, 400, "x as FP32, not FP64"),
        ("mixed", mixed(columns=10), 400, r"\[1-4, 2-9\], not the shape \[2, 10\]"),
        ("mixed", mixed() | {"x": np.ones(2, "f4")}, 400, "not the shape"),
        ("mixed", mixed() | {"x": np.ones((3, 3), "f4")}, 400, "cannot run on these inputs"),
        ("pets", {"encoded_images": np.array([b"text"], object)}, 415, "not an image"),
        ("pets", {"encoded_images": np.array([], object)}, 400, "no image"),
        ("pets", {"encoded_images": np.array([b"a"] * 9, object)}, 413, "--max-images"),
        ("kinds", {"images": np.ones((0, 3, 32, 32), "f4")}, 400, "not the shape"),
        ("reciprocal", {"x": np.ones(3_100_000, "f4")}, 413, "--max-body-mb"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_wrong_tensors_get_the_protocols_error(client, model, tensors, status, message):
    with pytest.raises(InferenceServerException, match=message) as raised:
        infer(client, model, tensors)
    assert raised.value.status() == str(status)
    assert infer(client, "mixed", mixed()).as_numpy("total") == 9


def test_int64_is_never_silently_cut(server, client):
    try:
        result = infer(client, "mixed", mixed() | {"ids": np.array([2**40, 1])})
    except InferenceServerException as error:
        assert server.on_gpu and "do not fit int32" in str(error)
    else:
        assert result.as_numpy("doubled")[0] == 2**41


@pytest.mark.parametrize(
    ("change", "binary", "message"),
    [
        ({"data": [1, 2, 3]}, b"", "but 3 values"),
        ({"data": [1, "2"]}, b"", "not FP32"),
        ({"data": [[1], 2]}, b"", "not FP32"),
        ({"data": None}, b"", "no data"),
        ({"datatype": "FP8"}, b"", "unknown datatype"),
        ({"datatype": "INT8", "data": [1, 200]}, b"", "do not fit INT8"),
        ({"shape": [-2]}, b"", "inputs.0.shape.0"),
        ({"shape": [0, 2**30, 2**30, 2**30], "data": []}, b"", "has the shape"),
        ({"parameters": {"shared_memory_region": "a"}}, b"", "not supported"),
        ({"data": None, "parameters": {"binary_data_size": 8}}, bytes(7), "within the body"),
        ({"data": None, "parameters": {"binary_data_size": 7}}, bytes(7), "not a whole number"),
        ({"data": None, "parameters": {"binary_data_size": 8}}, bytes(9), "1 bytes follow"),
        (
            {"data": None, "datatype": "BYTES", "parameters": {"binary_data_size": 5}},
            b"\x09\0\0\0a",
            "cut short",
        ),
    ],
)
def test_malformed_bodies(server, change, binary, message):
    tensor = {"name": "x", "datatype": "FP32", "shape": [2], "data": [1, 2]} | change
    head = json.dumps({"inputs": [tensor]}).encode()
    length = {"Inference-Header-Content-Length": str(len(head))}
    reply = server.client.post("/v2/models/reciprocal/infer", content=head + binary, headers=length)
    assert reply.status_code == 400 and message in reply.json()["error"], reply.text


def test_other_refusals(server, client):
    def error(path="reciprocal/infer", body=b"{}", **headers):
        reply = server.client.post(
            f"/v2/models/{path}",
            content=body,
            headers={k.replace("_", "-"): v for k, v in headers.items()},
        )
        return f"{reply.status_code} {reply.json()['error']}"

    assert error(x_api_key="wrong").startswith("401")
    assert error("reciprocal/versions/2/infer").startswith("404 There is no version")
    assert error("reciprocal/other").startswith("404 There is no route")
    assert error(body=b"[").startswith("400 The request is not valid JSON")
    assert error(inference_header_content_length="3").startswith("400 Inference-Header")
    assert error(body=gzip.compress(bytes(10**8)), content_encoding="gzip").startswith("413")
    assert error(body=b"[" + b"0," * 2_000_001).endswith("Use the binary extension.")
    with pytest.raises(InferenceServerException, match="gives the outputs"):
        infer(client, "mixed", mixed(), outputs=[triton.InferRequestedOutput("z")])
