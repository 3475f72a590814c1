"""The choice of an engine, with a builder that needs no GPU. tests/gpu has the real one."""

import hashlib
import shutil

import pytest

from fusedet.builder import fallback
from fusedet.builder.fallback import BuildConstraints, build_fastest, find_or_build
from fusedet.core.errors import BuildFailed, ChildExited, GpuError, ModelError, WrongResults
from fusedet.graph.optimize import optimize
from fusedet.ops import BUILT_IN_VERSIONS
from fusedet.repository import plans
from fusedet.repository.matching import PlanQuery
from fusedet.repository.models import open_model
from fusedet.spec.options import BuildOptions
from tests.repository.test_plans import FORMAT_1, MANIFEST
from tests.support.deformable_network import deformable_detr
from tests.support.networks import classifier, detector, saved

EXPORT = BuildConstraints(None, "fp16", False)
TRANSFORMER = BuildConstraints(None, "fp16", False, "tensors", has_standard=False)
FAULTS = {
    "tuned fp16": ChildExited("It crashed."),
    "standard fp16": WrongResults("It is wrong."),
    "native fp16": BuildFailed("It failed."),
}


class Builder:
    target, software, times_kernels = MANIFEST.target, "1", True

    def __init__(self, faults=None, problem=None, constraints=EXPORT):
        self.plugins, self.tried, self.compiled = {}, [], False
        self._faults, self._problem, self._traits = faults or {}, problem, constraints

    @property
    def library_problem(self):
        self.compiled, self.plugins = True, {} if self._problem else BUILT_IN_VERSIONS
        return self._problem

    def constraints(self, _model):
        return self._traits

    def build(self, model, options, may_time=True):
        step = f"{options.recipe} {options.precision}"
        self.tried += [step] * may_time
        if fault := self._faults.get(step) or (may_time and self._faults.get("timing")):
            raise fault
        plugins = {} if options.recipe == "native" else MANIFEST.model.plugins
        described = MANIFEST.model.model_copy(update={"recipe": options.recipe, "plugins": plugins})
        digest = hashlib.sha256(b"plan").hexdigest()
        changes = {"options": options, "model": described, "plan_sha256": digest}
        changes["kernels_timed"] = timed = (
            may_time and self.times_kernels and options.recipe == "tuned"
        )
        name = plans.plan_name(described, self.target, options, None, None, timed)
        folder = model.plan_folders()[0] / name
        return plans.store_plan(folder, b"plan", MANIFEST.model_copy(update=changes))


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.setenv("FUSEDET_CACHE_DIR", str(tmp_path / "cache"))
    fallback._warn_of_no_library.cache_clear()
    (folder := tmp_path / "pets").mkdir()
    shutil.copy(FORMAT_1 / "model.toml", folder)
    (folder / "pets.onnx").write_bytes(b"weights")
    return open_model(str(folder))


def start(model, builder, may_build=True, **wanted):
    """What is served, and the causes of what was given up."""
    plan, fallbacks = find_or_build(model, PlanQuery(**wanted), builder, may_build)
    options = plan.manifest.options
    return f"{options.recipe} {options.precision}", [each.cause for each in fallbacks]


@pytest.mark.parametrize("count", range(4))
def test_each_failure_leads_to_the_next_step_and_is_remembered(count, model, caplog):
    faults = dict(list(FAULTS.items())[:count])
    steps = [*FAULTS, "native fp32"][: count + 1]
    expected = steps[-1], ["build_crashed", "wrong_results", "build_failed"][:count]
    assert start(model, first := Builder(faults), max_batch=8) == expected
    assert first.tried == steps
    assert all(f"Giving up {step} for pets. {why}" in caplog.text for step, why in faults.items())
    for may_build in (True, False):
        assert start(model, later := Builder(faults), may_build) == expected and not later.tried


def test_new_software_and_the_build_command_try_again(model):
    start(model, Builder(FAULTS))
    newer = Builder({"tuned fp16": FAULTS["tuned fp16"]})
    newer.software = "2"
    assert start(model, newer) == ("standard fp16", ["build_crashed"])
    assert build_fastest(model, BuildOptions(), Builder()).fallbacks == []
    assert start(model, Builder()) == ("tuned fp16", [])


@pytest.fixture
def upgraded(model):
    """A model with an earlier release's plan."""
    (earlier := Builder()).times_kernels = False
    build_fastest(model, BuildOptions(max_batch=5, optimization_level=5), earlier)
    return model


@pytest.mark.parametrize("named", [{}, {"recipe": "tuned"}])
def test_an_upgrade_builds_the_faster_plan_once(upgraded, named):
    for tried in ["tuned fp16"], []:
        plan, fallbacks = find_or_build(upgraded, PlanQuery(**named), builder := Builder(), True)
        assert plan.manifest.kernels_timed and plan.manifest.options.max_batch == 5
        assert (builder.tried, fallbacks) == (tried, [])
    assert len(plans.list_plans(upgraded.plan_folders())) == 2


def test_with_no_build_an_upgrade_says_that_a_faster_plan_can_be_had(upgraded, caplog):
    assert start(upgraded, builder := Builder(), False) == ("tuned fp16", [])
    assert not builder.tried and f"`fusedet build {upgraded.folder}` builds a faster" in caplog.text
    assert "at optimisation level 5" in caplog.text


@pytest.mark.parametrize("named", [{}, {"recipe": "tuned"}])
def test_if_timed_kernels_fail_the_engine_is_still_tuned(model, named, caplog):
    faults = {"timing": FAULTS["tuned fp16"]}
    for tried in ["tuned fp16"], []:
        plan, fallbacks = find_or_build(model, PlanQuery(**named), builder := Builder(faults), True)
        assert (plan.manifest.model.recipe, plan.manifest.kernels_timed) == ("tuned", False)
        assert (builder.tried, fallbacks) == (tried, [])
    assert f"again, without timing. {faults['timing']}" in caplog.text
    assert build_fastest(model, BuildOptions(), Builder()).plan.manifest.kernels_timed


def test_a_plan_of_a_level_that_times_nothing_is_kept(model):
    (earlier := Builder()).times_kernels = False
    build_fastest(model, BuildOptions(optimization_level=0), earlier)
    assert start(model, builder := Builder()) == ("tuned fp16", []) and not builder.tried


def test_an_earlier_library_keeps_the_earlier_plan_quietly(upgraded, caplog):
    (builder := Builder()).plugins = MANIFEST.model.plugins
    assert start(upgraded, builder) == ("tuned fp16", [])
    assert not builder.tried and "timing" not in caplog.text


@pytest.mark.parametrize(("fault", "tries"), [(WrongResults("No."), 1), (ModelError("Full."), 2)])
def test_a_failed_upgrade_serves_the_earlier_plan(upgraded, fault, tries):
    builder = Builder({"tuned fp16": fault})
    assert start(upgraded, builder) == start(upgraded, builder) == ("tuned fp16", [])
    assert len(builder.tried) == tries


def test_a_lack_of_memory_is_not_held_against_a_recipe(model):
    faults = {"tuned fp16": BuildFailed("The GPU has too little free memory.")}
    assert start(model, Builder(faults)) == ("standard fp16", ["build_failed"])
    assert start(model, Builder()) == ("tuned fp16", [])


def test_the_last_step_is_always_tried(model):
    with pytest.raises(BuildFailed, match="Nor this"):
        start(model, Builder(FAULTS | {"native fp32": BuildFailed("Nor this.")}))
    assert start(model, builder := Builder())[0] == "native fp32"
    assert builder.tried == ["native fp32"]


@pytest.mark.parametrize("named", [{"recipe": "tuned"}, {"precision": "fp16"}])
def test_a_named_recipe_or_precision_does_not_fall_back(named, model):
    with pytest.raises(ChildExited):
        start(model, builder := Builder(FAULTS), **named)
    assert builder.tried == ["tuned fp16"]


def test_a_full_disk_is_no_reason_to_fall_back(model):
    with pytest.raises(ModelError):
        start(model, builder := Builder({"tuned fp16": ModelError("No space left")}))
    assert builder.tried == ["tuned fp16"]


def test_with_no_library_there_is_one_warning_and_later_the_better_recipe(model, caplog):
    for _ in range(2):
        without = Builder(problem="There is no g++.")
        assert start(model, without, max_batch=8) == ("native fp16", ["no_plugin_library"])
    (warning,) = (each.message for each in caplog.records if each.levelname == "WARNING")
    assert all(part in warning for part in ("slower than tuned", "no g++", "fusedet plugins build"))
    with pytest.raises(GpuError, match=r"needs the plugin library.*no g\+\+"):
        start(model, without, recipe="tuned")
    plan, _ = find_or_build(model, PlanQuery(), Builder(), may_build=True)
    assert plan.manifest.options == BuildOptions(recipe="tuned", precision="fp16", max_batch=8)


def test_the_stored_native_plan_is_served_if_no_better_may_or_can_be_built(model, caplog):
    assert start(model, builder := Builder(), recipe="native") == ("native fp16", [])
    assert start(model, builder, may_build=False) == ("native fp16", []) and not builder.compiled
    assert "leave out --no-build" in caplog.text
    assert start(model, Builder({"tuned fp16": ModelError("No space left")})) == ("native fp16", [])
    assert start(model, builder := Builder(FAULTS)) == ("native fp16", ["build_crashed"])
    assert builder.tried == ["tuned fp16"]


def test_a_stored_plan_gets_its_library_even_with_no_build(model):
    start(model, Builder())
    assert start(model, Builder(), may_build=False) == ("tuned fp16", [])
    with pytest.raises(ModelError, match=r"needs a plugin library.*no g\+\+"):
        start(model, Builder(problem="There is no g++."), may_build=False)


@pytest.mark.parametrize("named", [{"recipe": "standard"}, {"precision": "fp32"}])
def test_a_plan_that_the_user_chose_is_not_replaced(named, model):
    served = start(model, Builder(), **named)
    assert start(model, later := Builder()) == served and not later.tried


def test_a_model_with_one_recipe_needs_no_library_and_falls_back_to_fp32(model):
    builder = Builder(FAULTS, constraints=BuildConstraints("native", "fp16", False))
    assert start(model, builder) == ("native fp32", ["build_failed"]) and not builder.compiled


def test_a_transformer_falls_from_tuned_to_native(model):
    builder = Builder(FAULTS, constraints=TRANSFORMER)
    assert start(model, builder) == ("native fp32", ["build_crashed", "build_failed"])
    assert builder.tried == ["tuned fp16", "native fp16", "native fp32"]


@pytest.mark.parametrize(
    ("named", "served"),
    [({"recipe": "standard"}, "native fp16"), ({"precision": "fp32"}, "native fp32")],
)
def test_a_transformer_gets_native_for_standard_with_no_library(model, named, served):
    assert start(model, builder := Builder(constraints=TRANSFORMER), **named) == (served, [])
    assert not builder.compiled


def test_what_each_kind_of_model_leaves_to_choose(tmp_path):
    pytest.importorskip("cuda.bindings")
    from fusedet.builder.engines import read_constraints

    def constraints(network):
        return read_constraints(open_model(str(saved(network, tmp_path))), ())

    assert constraints(detector()) == EXPORT
    assert constraints(deformable_detr()) == TRANSFORMER
    assert constraints(classifier()) == BuildConstraints("native", "fp16", False)
    assert constraints(optimize(saved(detector(), tmp_path), "tuned").model) == BuildConstraints(
        "tuned", "fp16", True
    )
