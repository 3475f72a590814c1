"""What Triton's clients use besides plain inference, over REST and over gRPC."""

import ast
import base64
import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from grpc_health.v1 import health_pb2, health_pb2_grpc
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException

from tests.support import data
from tests.support.backends import model_folder
from tests.support.images import encode, noise
from tests.support.networks import classifier, detector
from tests.support.server import Server, eventually, run_fusedet

PIXELS = noise()[:64, :64]
PNG, PLANES = encode(PIXELS), (PIXELS.transpose(2, 0, 1)[None] / 255).astype(np.float32)
NAMES = {0: "it's", 1: '"}, __import__("os") #', 2: "行人\\"}
KEY = {"authorization": "Bearer key"}


def grpc_address(server):
    return f"127.0.0.1:{server.logged(r'gRPC is on port ([0-9]+)')[1]}"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("engines")
    model_folder(folder / "boxes", detector(names=NAMES))
    model_folder(folder / "kinds", classifier())
    keys = "--api-key", "key", "--admin-key", "admin", "--max-body-mb", 2, "--http-processes", 2
    with Server("--model", folder, "--backend", "cpu", "--grpc-port", 0, *keys) as running:
        running.client.headers.update(KEY)
        yield running


class Triton:
    """Either of Triton's clients, with the key."""

    def __init__(self, module, address):
        self.module, self.client = module, module.InferenceServerClient(address)

    def get(self, what, *arguments):
        json_form = {"as_json": True} if self.module is tritonclient.grpc else {}
        answer = getattr(self.client, f"get_{what}")(*arguments, headers=KEY, **json_form)
        return answer.get("config", answer) if isinstance(answer, dict) else answer

    def infer(self, model, name, values, headers=KEY, **others):
        kind = "BYTES" if values.dtype == object else "FP32"
        tensor = self.module.InferInput(name, values.shape, kind).set_data_from_numpy(values)
        return self.client.infer(model, [tensor], headers=dict(headers), **others)


@pytest.fixture(params=["http", "grpc"])
def triton(request, server):
    address = grpc_address(server) if request.param == "grpc" else f"127.0.0.1:{server.port}"
    either = Triton(getattr(tritonclient, request.param), address)
    yield either
    either.client.close()


@pytest.fixture
def stub(server):
    with grpc.insecure_channel(grpc_address(server)) as channel:
        yield service_pb2_grpc.GRPCInferenceServiceStub(channel)


def test_health_and_metadata(triton):
    client = triton.client
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready("boxes", "1", KEY) and not client.is_model_ready("no", "", KEY)
    assert "statistics" in triton.get("server_metadata")["extensions"]
    assert [e["name"] for e in triton.get("model_metadata", "boxes")["inputs"]] == [
        "encoded_images"
    ]


def test_the_config_has_the_float_form_and_names_that_are_only_text(triton):
    config = triton.get("model_config", "boxes")
    tensors = [
        (e["name"], e["data_type"], [*map(int, e["dims"])])
        for e in config["input"] + config["output"]
    ]
    assert tensors == [("images", "TYPE_FP32", [3, 64, 64]), ("output0", "TYPE_FP32", [300, 6])]
    metadata = ast.literal_eval(config["parameters"]["metadata"]["string_value"])
    assert (metadata["names"], metadata["imgsz"], metadata["end2end"]) == (NAMES, [64, 64], True)


def test_a_float_image_and_its_file_give_the_native_routes_boxes(triton, server):
    expected = [
        [*e["box"].values(), e["confidence"], e["class"]] for e in server.detect(PNG, conf=0.001)
    ]
    table = triton.infer("boxes", "images", PLANES.repeat(2, 0)).as_numpy("output0")
    assert table.shape == (2, 300, 6) and expected and not table[:, len(expected) :].any()
    np.testing.assert_allclose(table[1, : len(expected)], expected, atol=0.01)
    files = triton.infer(
        "boxes", "encoded_images", np.array([PNG], object), parameters={"conf": 0.001}
    )
    np.testing.assert_allclose(files.as_numpy("boxes")[0], np.array(expected)[:, :4], atol=0.01)


def test_the_classification_extension(triton, server):
    best = server.client.post("/v1/models/kinds/classify?top_k=2", content=PNG).json()
    (output,) = triton.get("model_metadata", "kinds")["outputs"]
    wanted = [triton.module.InferRequestedOutput(output["name"], class_count=2)]
    reply = triton.infer("kinds", "encoded_images", np.array([PNG] * 3, object), outputs=wanted)
    rows = [[text.decode().split(":") for text in row] for row in reply.as_numpy(output["name"])]
    assert len(rows) == 3 and float(rows[0][0][0]) > float(rows[0][1][0])
    assert [each[1:] for each in rows[2]] == [
        [str(e["class"]), e["name"]] for e in best["images"][0]["results"]
    ]


def test_statistics_count_both_transports(triton):
    def counts():
        (own,) = triton.get("inference_statistics", "boxes")["model_stats"]
        return [int(own["inference_count"]), int(own["inference_stats"]["success"]["count"])], own

    triton.infer("boxes", "images", PLANES)
    time.sleep(0.1)  # They are counted after the reply.
    before, _ = counts()
    triton.infer("boxes", "images", PLANES.repeat(3, 0))
    eventually(lambda: counts()[0] == [before[0] + 3, before[1] + 1])
    assert abs(int(counts()[1]["last_inference"]) / 1000 - time.time()) < 60
    assert [e["name"] for e in triton.get("inference_statistics")["model_stats"]] == [
        "boxes",
        "kinds",
    ]


@pytest.mark.parametrize(
    ("model", "values", "headers", "statuses", "message"),
    [
        ("boxes", PLANES, {}, ("401", "UNAUTHENTICATED"), "valid API key"),
        ("other", PLANES, KEY, ("404", "NOT_FOUND"), "no model 'other'"),
        ("boxes", PLANES * 255, KEY, ("400", "INVALID_ARGUMENT"), "from 0 to 1"),
        ("boxes", PLANES * np.nan, KEY, ("400", "INVALID_ARGUMENT"), "from 0 to 1"),
        ("boxes", PLANES[..., :9], KEY, ("400", "INVALID_ARGUMENT"), "not the shape"),
        ("boxes", PLANES.repeat(45, 0), KEY, ("413", "RESOURCE_EXHAUSTED"), "MB|larger than max"),
    ],
)
def test_refusals(triton, model, values, headers, statuses, message):
    with pytest.raises(InferenceServerException, match=message) as refused:
        triton.infer(model, "images", values, headers)
    assert refused.value.status().removeprefix("StatusCode.") in statuses


def test_loading_needs_the_admin_key(triton):
    with pytest.raises(InferenceServerException, match="admin key"):
        triton.client.load_model("kinds", headers=KEY)
    triton.client.load_model("kinds", headers={"x-api-key": "admin"})
    index = triton.get("model_repository_index")
    assert [e["state"] for e in (index if isinstance(index, list) else index["models"])] == [
        "READY"
    ] * 2


def test_what_other_clients_add_by_themselves_is_ignored(server):
    added = {"parameters": {"content_type": "base64", "headers": None}}
    tensor = {"name": "encoded_images", "datatype": "BYTES", "shape": [1], **added}
    body = {"id": None, "inputs": [tensor | {"data": [base64.b64encode(PNG).decode()]}], **added}
    for outputs in (None, [{"name": "counts", "parameters": None}]):
        reply = server.client.post("/v2/models/boxes/infer", json=body | {"outputs": outputs})
        assert reply.json()["outputs"][0]["name"] == "counts"


def test_grpc_takes_typed_contents_and_refuses_what_does_not_fit(stub):
    def infer(**fields):
        request = service_pb2.ModelInferRequest(model_name="boxes", id="7", **fields)
        return stub.ModelInfer(request, metadata=KEY.items())

    tensor = {"name": "encoded_images", "datatype": "BYTES", "shape": [1]}
    reply = infer(inputs=[tensor | {"contents": {"bytes_contents": [PNG]}}])
    assert reply.id == "7" and len(reply.parameters["source_sha256"].string_param) == 64
    for fields, message in (
        ({"inputs": [tensor]}, "0 values"),
        ({"inputs": [tensor | {"shape": [-1, -1]}]}, "none negative"),
        ({"inputs": [tensor | {"datatype": "INT8", "contents": {"int_contents": [999]}}]}, "fit"),
        ({"inputs": [tensor], "raw_input_contents": [b"", b""]}, "one entry for each"),
    ):
        with pytest.raises(grpc.RpcError, match=message) as refused:
            infer(**fields)
        assert refused.value.code() == grpc.StatusCode.INVALID_ARGUMENT


def test_a_grpc_port_that_is_in_use_is_named(server, tiny):
    port = grpc_address(server).partition(":")[2]
    done = run_fusedet(
        "serve", "--model", tiny, "--backend", "cpu", "--port", 0, "--grpc-port", port
    )
    assert done.returncode == 1 and "--grpc-port" in done.stderr


def test_sigterm_finishes_accepted_calls_and_fails_the_health_check(server):
    files, states = np.array([PNG] * 16, object), health_pb2.HealthCheckResponse
    triton, answered = Triton(tritonclient.grpc, grpc_address(server)), []

    def load():
        with pytest.raises(InferenceServerException) as stopped:
            while True:
                answered.append(triton.infer("boxes", "encoded_images", files))
        return stopped.value.status()

    with grpc.insecure_channel(grpc_address(server)) as channel, ThreadPoolExecutor(1) as thread:
        watch = health_pb2_grpc.HealthStub(channel).Watch(health_pb2.HealthCheckRequest())
        assert next(watch).status == states.SERVING
        loading = thread.submit(load)
        eventually(lambda: answered)
        server.process.send_signal(signal.SIGTERM)
        assert next(watch).status == states.NOT_SERVING
        assert loading.result() in ("StatusCode.UNAVAILABLE", "StatusCode.CANCELLED")
        assert server.wait() == 0 and not [each for each in server.events() if "trace" in each]


def test_ultralytics_finds_the_published_table_through_both():
    photo, script = data.data("images/bus.jpg"), data.ROOT / "tests/support/pytorch/remote_yolo.py"
    python = os.getenv("FUSEDET_TEST_TORCH", sys.executable)
    if subprocess.run(
        [python, "-c", "import tritonclient.grpc, ultralytics"], capture_output=True
    ).returncode:
        pytest.skip("Set FUSEDET_TEST_TORCH to a Python with Ultralytics and tritonclient[all]")
    with Server("--model", data.weights(), "--backend", "cpu", "--grpc-port", 0) as server:
        name, expected = data.weights().stem, server.detect(photo.read_bytes())
        urls = f"{server.url}/{name}", f"grpc://{grpc_address(server)}/{name}"
        done = subprocess.run([python, script, photo, *urls], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for found in json.loads(done.stdout.splitlines()[-1]):
        assert [each["name"] for each in found] == ["bus"] + ["person"] * 4
        for ours, theirs in zip(expected, found, strict=True):
            assert theirs["box"] == pytest.approx(ours["box"], abs=0.5)
            assert theirs["confidence"] == pytest.approx(ours["confidence"], abs=0.002)
