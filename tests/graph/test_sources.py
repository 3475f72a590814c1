"""Exports with external weights, thresholds of their own, or dynamic quantisation."""

import itertools

import onnx
import pytest

from fusedet.core.errors import ModelError
from fusedet.diagnostics.inspection import inspect_model
from fusedet.graph import editing
from fusedet.graph.for_tensorrt import for_tensorrt
from fusedet.graph.optimize import optimize
from fusedet.repository.files import sha256_of
from fusedet.repository.models import open_for_folder, open_model, save_in_folder
from fusedet.tasks.registry import task_of
from tests.support.backends import model_folder
from tests.support.data import export_with_nms
from tests.support.deformable_network import deformable_detr
from tests.support.networks import detector, saved


@pytest.fixture
def split(tmp_path):
    """As PyTorch's exporter writes a model by default."""
    path = tmp_path / "split.onnx"
    onnx.save(detector(), path, save_as_external_data=True, location="split.onnx.data")
    return path


def test_external_weights_give_the_same_graph(split, tiny):
    ours, theirs = (optimize(path, "native").model.graph.initializer for path in (split, tiny))
    assert sorted(each.raw_data for each in ours) == sorted(each.raw_data for each in theirs)
    assert open_model(str(split)).customise(optimize(split, "native").spec)


def test_the_hash_covers_external_weights(split):
    before, weights = open_model(str(split)).source_sha256, split.with_suffix(".onnx.data")
    weights.write_bytes(b"\1\2\3\4" + weights.read_bytes()[4:])
    assert before != open_model(str(split)).source_sha256


def test_a_file_that_stands_alone_keeps_its_own_hash(tmp_path):
    path = saved(detector(location="here"), tmp_path)
    assert open_model(str(path)).source_sha256 == sha256_of(path)


def test_a_model_folder_gets_the_weights_too(split, tmp_path):
    model = open_model(str(split))
    save_in_folder(open_for_folder(model, tmp_path / "pets"))
    split.with_suffix(".onnx.data").unlink()
    kept = open_model(str(tmp_path / "pets"))
    assert kept.source_sha256 == model.source_sha256
    assert kept.customise(optimize(kept.source, "native").spec)


@pytest.mark.parametrize("fault", ["missing", "short", "outside"])
def test_external_weights_that_cannot_be_read(split, fault):
    weights = split.with_suffix(".onnx.data")
    if fault == "missing":
        weights.unlink()
    elif fault == "short":
        weights.write_bytes(weights.read_bytes()[:-8])
    else:
        (inner := split.with_name("inner")).mkdir()
        data = split.read_bytes().replace(b"split.onnx.data", b"../../../../bin")
        (split := inner / split.name).write_bytes(data)
    with pytest.raises(ModelError, match="keeps its weights in another file"):
        optimize(open_model(str(split)).source, "native")


def test_an_exports_thresholds_are_named_until_they_are_in_force(tmp_path):
    model, changes = onnx.load(export_with_nms()), {"Greater": 0.4, "NonMaxSuppression": 0.5}
    for node in (each for each in model.graph.node if each.op_type in changes):
        node.input[-1] = f"{node.op_type} threshold"
        value = onnx.helper.make_tensor(node.input[-1], 1, [], [changes[node.op_type]])
        model.graph.initializer.append(value)
    model_folder(tmp_path / "m", model, "[defaults]\niou = 0.5")
    opened = open_model(str(tmp_path / "m"))
    spec = optimize(opened.source, "native").spec
    assert spec.exported_thresholds == {"conf": 0.4, "iou": 0.5, "max_det": 300}
    assert dict(task_of(spec).report())["Thresholds"].endswith(
        "model.toml: `conf = 0.4`, `iou = 0.5`."
    )
    report = dict(inspect_model(opened, "native", []))
    assert report["Thresholds"].endswith("model.toml: `conf = 0.4`.")
    opened.defaults["conf"] = 0.4
    assert "Thresholds" not in dict(task_of(opened.customise(spec)).report())


def test_a_dynamically_quantised_detector_is_named(tiny, tmp_path):
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(tiny, path := tmp_path / "int8.onnx")
    report = []
    with pytest.raises(ModelError, match="is dynamically quantised"):
        report.extend(inspect_model(open_model(str(path)), "native", []))
    assert "Quantised" in dict(report)


def test_a_file_that_another_process_optimised_gets_no_name_twice(tmp_path, monkeypatch):
    stored = optimize(saved(deformable_detr(), tmp_path), "native").model
    names = {each.name for each in stored.graph.initializer}
    first = min(int(each.rpartition("_")[2]) for each in names if "/constant_" in each)
    monkeypatch.setattr(editing, "_numbers", itertools.count(first))
    added = [e for e in for_tensorrt(stored, "fp16").graph.initializer if e.data_type == e.FLOAT16]
    assert len(added) > 5 and not names & {each.name for each in added}
