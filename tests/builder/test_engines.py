"""`fusedet build` and the stored plans, on a model that builds in seconds."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks.accuracy import unmatched
from fusedet.repository.files import cache_folder
from tests.support.backends import plugin_library
from tests.support.data import ROOT
from tests.support.images import encode, noise
from tests.support.networks import detector, saved
from tests.support.server import Server, run_fusedet

pytestmark = pytest.mark.gpu
QUICK = ["--optimization-level", 0, "--max-batch", 4]
VARIANTS = {
    "no DFL, one class, not square": ({"bins": 1, "classes": 1, "size": (32, 96)}, []),
    "odd width": ({"width": 12, "batch": 4}, []),
    "half, opset 12": ({"half": True, "opset": 12}, []),
    "EfficientNMS, standard": ({"ending": "efficient_nms"}, ["--recipe", "standard"]),
    "FP32": ({}, ["--precision", "fp32"]),
}


def build(model, folder, *options):
    return run_fusedet(
        "build", model, "-o", folder, *QUICK, "--plugin-library", plugin_library(), *options
    )


def contents(folder):
    files = (each for each in folder.rglob("*") if each.is_file() and each.suffix != ".lock")
    return {each: each.read_bytes() for each in files}


def refusal(folder, *options, **variables):
    done = run_fusedet(
        "serve",
        "--model",
        folder,
        "--port",
        0,
        "--backend",
        "tensorrt",
        "--http-processes",
        1,
        *options,
        **variables,
    )
    assert done.returncode == 1 and "Traceback" not in done.stderr, done.stderr
    return done.stderr.splitlines()[-1]


@pytest.fixture(scope="module")
def built(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("engines") / "pets"
    with ThreadPoolExecutor(2) as threads:
        both = list(threads.map(lambda _: build(tiny, folder), range(2)))
    assert [done.returncode for done in both] == [0, 0], both[0].stderr + both[1].stderr
    return folder, both


def test_two_builds_at_once_make_one_plan(built):
    folder, both = built
    assert sum("Built and checked" in done.stderr for done in both) == 1
    assert len(list(folder.glob("plans/*/engine.plan"))) == 1


def test_other_models_give_what_the_cpu_gives(tmp_path):
    def build_variant(index, form, options):
        done = build(
            saved(detector(**form), tmp_path, str(index)), tmp_path / f"engines/m{index}", *options
        )
        assert done.returncode == 0, done.stderr

    with ThreadPoolExecutor(len(VARIANTS)) as threads:
        list(
            threads.map(build_variant, range(len(VARIANTS)), *zip(*VARIANTS.values(), strict=True))
        )
    common = ["--model", tmp_path / "engines", "--http-processes", 1]
    with (
        Server(*common, "--no-build", "--plugin-library", plugin_library()) as gpu,
        Server(*common, "--backend", "cpu") as cpu,
    ):
        assert gpu.logged("m0 .tuned, fp16.*m3 .standard, fp16.*m4 .standard, fp32.*TensorRT")
        for index, name in enumerate(VARIANTS):
            ours, theirs = (
                server.client.post(
                    f"/v1/models/m{index}/detect?iou=1&conf=0", content=encode(noise())
                ).json()["images"][0]["results"]
                for server in (gpu, cpu)
            )
            assert (
                len(ours) == len(theirs) > 10 and len(unmatched(ours, theirs)) <= len(ours) // 10
            ), name


def test_a_wrong_kernel_fails_the_check_and_nothing_is_kept(tiny, tmp_path):
    options = ["--recipe", "standard", "--plugin-library", plugin_library("mutant")]
    done = run_fusedet("build", tiny, "-o", tmp_path, *QUICK, *options)
    assert done.returncode == 1 and "agree with ONNX Runtime" in done.stderr
    assert not list(tmp_path.rglob("*.plan")) and not (tmp_path / "model.toml").exists()


def test_no_build_names_the_mismatch(built, tmp_path):
    folder = shutil.copytree(built[0], tmp_path / "pets")
    library = ["--no-build", "--plugin-library", plugin_library()]
    assert "batches of 4, not 8" in refusal(folder, *library, "--max-batch", 8)
    os.truncate(*folder.glob("plans/*/engine.plan"), 999)
    assert "cut short" in (message := refusal(folder, *library)) and "fusedet build" in message


@pytest.mark.parametrize(
    ("key", "other", "what"),
    [("gpu", "NVIDIA L4", "the GPU NVIDIA L4"), ("tensorrt_version", "9.1.0", "TensorRT 9.1.0")],
)
def test_a_plan_for_another_machine_is_named_and_kept(built, tmp_path, key, other, what):
    folder, library = (
        shutil.copytree(built[0], tmp_path / "pets"),
        ["--plugin-library", plugin_library()],
    )
    (plan,) = folder.glob("plans/tuned*")
    manifest = json.loads((plan / "manifest.json").read_text())
    manifest["target"][key] = other
    (plan / "manifest.json").write_text(json.dumps(manifest))
    plan.rename(plan.with_name("foreign"))
    before, message = contents(folder), refusal(folder, "--no-build", *library)
    assert f"was built for {what}, not" in message and "fusedet build" in message
    with Server("--model", folder, "--http-processes", 1, *QUICK, *library) as server:
        assert server.detect(encode(noise(), "JPEG"))
    assert before.items() < contents(folder).items()


def test_a_full_disk_leaves_the_folder_whole(built, tmp_path):
    folder, library = (
        shutil.copytree(built[0], tmp_path / "pets"),
        ["--plugin-library", plugin_library()],
    )
    before = contents(folder)
    full = {"PYTHONPATH": ROOT / "tests/support/faults", "FULL_DISK": folder}
    message = refusal(folder, *library, "--optimization-level", 0, "--max-batch", 5, **full)
    assert "No space left on device. Free some space" in message and contents(folder) == before
    with Server("--model", folder, "--http-processes", 1, "--no-build", *library, **full) as server:
        assert server.detect(encode(noise(), "JPEG"))


def test_with_no_library_a_native_engine_serves_until_there_is_one(built, tmp_path):
    from fusedet.toolchain.libraries import installed_libraries

    if any(not each.is_relative_to(cache_folder()) for each in installed_libraries()):
        pytest.skip("a plugin library is installed")
    folder = shutil.copytree(built[0], tmp_path / "pets")
    nowhere = {"TensorRT_ROOT": tmp_path, "FUSEDET_CACHE_DIR": tmp_path / "cache"}
    assert "needs a plugin library" in refusal(folder, "--no-build", **nowhere)
    shutil.rmtree(folder / "plans")
    common, library = (
        ["--model", folder, "--http-processes", 1],
        ["--plugin-library", plugin_library()],
    )
    with Server(*common, *QUICK, **nowhere) as server:
        assert "".join(server.log).count("no plugin library") == 1 and server.logged("pets .native")
        assert server.metric("model_fallback", cause="no_plugin_library") == 1
        assert server.detect(encode(noise(), "JPEG"))
    with Server(*common, *library, "--no-build") as server:
        assert server.logged("leave out --no-build") and server.logged("pets .native")
    with Server(*common, *library) as server:
        assert server.logged("pets .tuned") and server.metric("gpu_memory_used_bytes", gpu="0")
    assert len(list(folder.glob("plans/*/engine.plan"))) == 2


def test_too_little_gpu_memory_is_found_at_start_up(built):
    from fusedet.runtime.gpu import cuda

    cuda.current_gpu()
    free, _ = cuda.call(cuda.driver.cuMemGetInfo)
    hog = cuda.DeviceMemory(free - (1500 << 20))
    assert "Lower --workers" in refusal(
        built[0], "--plugin-library", plugin_library(), "--workers", 30
    )
    del hog
