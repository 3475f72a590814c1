import json

import numpy as np
import pytest

from fusedet import Detector
from fusedet.builder.plan import build_plan
from fusedet.core.errors import ModelError
from fusedet.graph.for_tensorrt import for_tensorrt, tensor_precisions
from fusedet.graph.optimize import optimize, stored_spec
from fusedet.repository.models import open_for_folder, open_model, save_in_folder
from fusedet.runtime.gpu.tensorrt_api import TensorRt
from fusedet.spec.options import BuildOptions
from tests.support.data import CACHE, bus, detr, made_by_pytorch


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "pets").mkdir()
    (folder / "model.safetensors").symlink_to(detr().source)
    write_config(folder)
    return folder


def write_config(folder, **changes):
    config = {"model_type": "detr", "id2label": {"1": "person", "6": "bus"}} | changes
    (folder / "config.json").write_text(json.dumps(config), "utf-8-sig")


@pytest.mark.parametrize("name", ["trained", "own"])
def test_a_saved_folder_gives_what_transformers_gives(name, tmp_path):
    (photo := CACHE / "bus.jpg").write_bytes(bus())
    made = made_by_pytorch("detr", photo)
    (tmp_path / "model.toml").write_text(f'source = "{made / name}"\nimgsz = [200, 330]')
    expected = np.load(made / f"{name}.npy")
    expected = expected[np.argsort(-expected[:, 4])][:8]
    with Detector(tmp_path, backend="cpu") as detector:
        found = detector.detect(bus(), conf=0, max_det=8)
    assert found.class_ids.tolist() == expected[:, 5].tolist()
    np.testing.assert_allclose(found.confidences, expected[:, 4], atol=0.01)
    np.testing.assert_allclose(found.boxes, expected[:, :4].clip(0, (810, 1080) * 2), atol=1.5)


def test_a_folders_labels_keep_their_ids_and_go_into_a_model_folder(folder, tmp_path):
    model = open_model(str(folder))
    assert (model.name, len(model.labels), model.labels[:2]) == ("pets", 91, ("N/A", "person"))
    save_in_folder(open_for_folder(model, tmp_path / "built"))
    again = open_model(str(tmp_path / "built"))
    assert (again.labels, again.graph_options) == (model.labels, model.graph_options)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "rt_detr"}, "model_type 'rt_detr'.*only 'detr'"),
        ({"dilation": True}, "dilation True"),
        ({"backbone_config": {"output_stride": 16}}, "output_stride 16"),
        ({"encoder_attention_heads": 4}, "encoder_attention_heads 4"),
        ({"id2label": {"91": "cat"}}, "ids from 0 to 90"),
    ],
)
def test_a_model_that_would_be_misread_is_refused(changes, message, folder):
    write_config(folder, **changes)
    with pytest.raises(ModelError, match=message):
        open_model(str(folder))


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("config.json", "{", "not valid JSON"),
        ("preprocessor_config.json", '{"image_mean": [0.5, 0.5, 0.5]}', "image_mean"),
        ("model.safetensors", "version https://git-lfs", "cannot be read"),
        ("model.safetensors", None, "0 safetensors files"),
    ],
)
def test_a_folders_faults_are_named(file, text, message, folder):
    (folder / file).unlink(missing_ok=True)
    if text:
        (folder / file).write_text(text)
    with pytest.raises(ModelError, match=message):
        open_model(str(folder))


@pytest.fixture(scope="module")
def optimized():
    return optimize(detr().source, "standard", (128, 160), options=detr().graph_options)


def test_an_optimised_file_has_a_format_that_earlier_releases_refuse(optimized):
    spec = stored_spec(optimized.model)
    assert (spec.format_version, spec.recipe) == (2, "native")


def test_tuned_fuses_every_attention_and_gives_the_same():
    tuned = optimize(detr().source, "tuned", (128, 160), options=detr().graph_options)
    precisions = tensor_precisions(typed := for_tensorrt(tuned.model, "fp16"))
    fused = [node for node in typed.graph.node if node.op_type == "MultiHeadAttention_TRT"]
    assert [precisions[node.output[0]] for node in fused] == ["fp16"] * 18
    assert "ResNetStem_TRT" in tuned.spec.plugins
    found = []
    for recipe in "tuned", "native":
        with Detector(detr().name, backend="cpu", imgsz=(203, 150), recipe=recipe) as detector:
            found.append(detector.detect(bus(), conf=0.5))
    assert found[0].class_ids.tolist() == found[1].class_ids.tolist() and len(found[0]) > 3
    np.testing.assert_allclose(found[0].boxes, found[1].boxes, atol=0.02)
    np.testing.assert_allclose(found[0].confidences, found[1].confidences, atol=1e-4)


def test_tensorrt_rtx_builds_it_in_fp16_with_fp32_boxes(optimized):
    typed = for_tensorrt(optimized.model, "fp16")
    types = tensor_precisions(typed)
    last_norm = [node for node in typed.graph.node if node.op_type == "LayerNormalization"][-1]
    assert (types[last_norm.output[0]], types["boxes"], types["scores"]) == ("fp16", "fp32", "fp32")
    api, profile = (
        TensorRt(pytest.importorskip("tensorrt_rtx")),
        optimized.spec.layout.profile(2),
    )
    plan = build_plan(api, typed, profile, BuildOptions(max_batch=2), lambda _: None)
    assert 80e6 < len(plan) < 120e6  # FP32 weights would not fit.
