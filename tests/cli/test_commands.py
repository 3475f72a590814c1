import socket

import onnx
import pytest

from fusedet.cli.serve import serve
from tests.support.images import encode, noise
from tests.support.networks import detector, saved
from tests.support.server import Server, eventually, run_fusedet

NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


def test_optimize_prints_counts_before_and_after(tiny, tmp_path):
    done = run_fusedet("optimize", tiny, "-o", tmp_path / "out.onnx", "--recipe", "standard")
    rows = {name: counts for name, *counts in map(str.split, done.stdout.splitlines())}
    assert (rows["Sigmoid"], rows["SigmoidMul_TRT"], rows["NonMaxSuppression"]) == (
        ["11", "1"],
        ["0", "10"],
        ["0", "1"],
    )
    onnx.checker.check_model(tmp_path / "out.onnx")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("optimize {0} -o {0}", "would be lost"),
        ("optimize {0} -o /dev/null/out.onnx", "Cannot write"),
        ("optimize {0} -o out.onnx --imgsz big", "HEIGHT,WIDTH"),
        ("build {0}", "GPU"),
        ("serve --model {0} --font {0}", "is not a font"),
        ("detect {0} --model {0} --imgsz 32", "exported for 64,64 alone"),
        ("serve --model {0} --imgsz 32 --port 0", "exported for 64,64 alone"),
        ("selftest", "GPU"),
        ("serve --port tcp://10.0.0.1:80", "enableServiceLinks"),
        ("serve --model {0} --backend tensorrt", "GPU"),
        ("serve --model nowhere.onnx", "There is no nowhere.onnx"),
        ("serve --model {0} --request-timeout nan", "finite"),
        ("serve --model {0} --api-key-file /dev/null", "key is empty"),
    ],
)
def test_a_failure_is_one_message(arguments, message, tiny):
    done = run_fusedet(*arguments.format(tiny).split(), **NO_GPU)
    assert done.returncode and message in done.stderr and "Traceback" not in done.stderr


def test_a_port_in_use(tiny):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = run_fusedet(
            "serve", "--model", tiny, "--backend", "cpu", "--port", taken.getsockname()[1]
        )
    assert done.returncode == 1 and "Change --host or --port" in done.stderr


def test_too_little_shared_memory_is_found_at_start_up(tmp_path):
    model = saved(detector(size=(640, 640)), tmp_path)
    done = run_fusedet(
        "serve", "--model", model, "--backend", "cpu", "--port", 0, "--shared-memory-mb", 1
    )
    assert done.returncode == 1 and "Raise --shared-memory-mb" in done.stderr


def test_every_option_of_serve_is_a_variable():
    for option in serve.params:
        assert option.envvar == "FUSEDET" + option.opts[0][1:].upper().replace("-", "_")


def test_several_models_with_their_own_labels_and_defaults(tiny, tmp_path):
    (folder := tmp_path / "my pets").mkdir()
    saved(detector(classes=11, size=(32, 96)), folder)
    labels = [str(10 - index) for index in range(11)]
    (folder / "model.toml").write_text(
        f'source = "tiny.onnx"\nlabels = {labels}\n[defaults]\nmax_det = 2'
    )
    with Server(FUSEDET_MODEL=f"{folder},{tiny}", **NO_GPU) as server:
        assert server.logged("Running on the CPU")
        eventually(lambda: server.logged(r"Ready on http://127\.0\.0\.1"))
        first, second = server.detect(picture := encode(noise()))
        assert (
            first["name"] == str(10 - first["class"])
            and first["confidence"] >= second["confidence"]
        )
        assert server.detect(picture, classes=first["name"], max_det=1) == [first]
        other = server.client.post("/v1/models/tiny/detect", content=picture).json()["images"][0][
            "results"
        ]
        assert len(other) > 2 and {each["name"] for each in other} <= {"cat", "dog", "sea lion"}
