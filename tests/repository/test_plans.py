import errno
import hashlib
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from fusedet.core.errors import ModelError
from fusedet.repository import plans
from fusedet.repository.files import build_lock
from fusedet.repository.matching import PlanQuery, choose_plan
from fusedet.repository.models import open_model
from fusedet.spec.options import BuildOptions

# Files as users have stored them. They never change: a new format gets a folder of its own.
FORMAT_1 = Path(__file__).with_name("format_1")
MANIFEST = plans.Manifest.model_validate_json((FORMAT_1 / "manifest.json").read_bytes())
TARGET, PLUGINS = MANIFEST.target, MANIFEST.model.plugins


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.setenv("FUSEDET_CACHE_DIR", str(tmp_path / "cache"))
    (folder := tmp_path / "pets").mkdir()
    shutil.copy(FORMAT_1 / "model.toml", folder)
    (folder / "pets.onnx").write_bytes(b"weights")
    return open_model(str(folder))


def store(model, plan=b"plan", **options):
    chosen = MANIFEST.options.model_copy(update=options)
    described = MANIFEST.model.model_copy(update={"recipe": chosen.recipe})
    changes = {
        "options": chosen,
        "model": described,
        "plan_sha256": hashlib.sha256(plan).hexdigest(),
    }
    folder = model.plan_folders()[0] / plans.plan_name(described, TARGET, chosen, None)
    with build_lock(folder):
        return plans.store_plan(folder, plan, MANIFEST.model_copy(update=changes))


def test_format_1_opens_whole(model):
    (folder := model.folder / "plans/any").mkdir(parents=True)
    shutil.copy(FORMAT_1 / "manifest.json", folder)
    (folder / "engine.plan").write_bytes(b"plan")
    plan, _ = choose_plan(model, PlanQuery(), TARGET, PLUGINS)
    described = model.customise(plan.manifest.model)
    assert plan.content == b"plan" and plan.manifest.options == BuildOptions(
        recipe="tuned", precision="fp16"
    )
    assert (described.class_names, described.layout.width) == (("cat", "dog"), 640)
    assert (described.defaults.conf, described.defaults.iou, described.defaults.classes) == (
        0.4,
        0.45,
        ("dog",),
    )


def test_plans_stand_side_by_side_and_the_fastest_is_chosen(model):
    native, tuned, fp32 = (
        store(model, recipe="native"),
        store(model),
        store(model, precision="fp32"),
    )
    wishes = [PlanQuery(), PlanQuery(recipe="native"), PlanQuery(precision="fp32")]
    assert [choose_plan(model, each, TARGET, PLUGINS)[0] for each in wishes] == [
        tuned,
        native,
        fp32,
    ]


def test_a_stored_plan_never_changes(model):
    store(model, b"first")
    assert store(model, b"second").content == b"first"


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (
            {"target": TARGET.model_copy(update={"gpu": "NVIDIA L4"})},
            "H100 80GB HBM3, not NVIDIA L4",
        ),
        (
            {"target": TARGET.model_copy(update={"tensorrt_version": "11.1"})},
            "TensorRT 8.6.0, not 11.1",
        ),
        ({"plugins": {}}, "needs a plugin library with SigmoidMul_TRT 1"),
        ({"plugins": dict.fromkeys(PLUGINS, "2")}, "needs a plugin library with SigmoidMul_TRT 1"),
        ({"wanted": PlanQuery(max_batch=64)}, "batches of 32, not 64"),
        ({"source_sha256": "f" * 64}, "not ffffffffffff"),
        ({"image_size": (320, 320)}, "(384, 640), not (320, 320)"),
    ],
)
def test_a_mismatch_is_named(change, reason, model):
    store(model)
    arguments = {"wanted": PlanQuery(), "target": TARGET, "plugins": PLUGINS}
    changed = replace(
        model, **{key: value for key, value in change.items() if key not in arguments}
    )
    plan, reasons = choose_plan(
        changed, **{key: change.get(key, value) for key, value in arguments.items()}
    )
    assert plan is None and reason in reasons[0]


@pytest.mark.parametrize("file", ["engine.plan", "manifest.json"])
def test_a_truncated_plan_is_not_served_and_can_be_built_again(file, model):
    os.truncate(store(model).folder / file, 2)
    assert choose_plan(model, PlanQuery(), TARGET, PLUGINS)[0] is None
    assert store(model, b"rebuilt") == choose_plan(model, PlanQuery(), TARGET, PLUGINS)[0]


def test_a_full_disk_leaves_the_repository_as_it_was(model, monkeypatch):
    before = store(model, recipe="native")

    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(ModelError, match=r"No space left.*Free some space"):
        store(model)
    assert [path for path in before.folder.parent.iterdir() if path.is_dir()] == [before.folder]


def test_builders_of_one_plan_take_turns(tmp_path):
    steps = []

    def build(_):
        with build_lock(tmp_path / "plan"):
            steps.append("start")
            time.sleep(0.05)
            steps.append("end")

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(build, range(3)))
    assert steps == ["start", "end"] * 3
