"""A tiny network with the inputs and outputs of transformers' detectors, and batching."""

import json
from dataclasses import replace

import numpy as np
import onnx
import onnx_graphsurgeon as gs
import onnxruntime
import pytest
from PIL import Image

import fusedet
from fusedet.graph.optimize import optimize
from fusedet.graph.passes.precision import detector_to_fp16
from fusedet.graph.writer import Writer
from fusedet.repository.models import open_model, save_in_folder
from fusedet.spec.detr import DetrExport, DetrSettings
from fusedet.tasks.registry import task_of
from tests.support.backends import model_folder
from tests.support.networks import saved
from tests.support.task_networks import smooth_picture

PICTURE = smooth_picture(200, 100)
PREPROCESSOR = {"do_normalize": True, "image_mean": [0.5] * 3, "image_std": [0.25] * 3}


def transformer():
    """Like PyTorch's attention, it moves the batch off the first axis."""
    w, random = Writer(), np.random.default_rng(0)
    patches = w.op("Reshape", w.conv("pixel_values", (3, 8), 3, 16, linear_bias=0), [1, 8, 16])
    tokens = w.op("Transpose", patches, perm=[2, 0, 1])
    tokens = w.op(
        "Add", w.op("Sub", tokens, w.op("ReduceMean", tokens, axes=[0])), np.ones((16, 1, 8))
    )
    heads = w.op("Transpose", w.op("Reshape", tokens, [16, 2, 4]), perm=[1, 0, 2])
    weights = w.op("Softmax", w.op("MatMul", heads, w.op("Transpose", heads, perm=[0, 2, 1])))
    mixed = w.op("Transpose", w.op("MatMul", weights, heads), perm=[1, 0, 2])
    queries = w.op("Reshape", mixed, [1, 16, 8])
    logits = w.op("MatMul", queries, random.normal(0, 0.3, (8, 3)))
    boxes = w.op("Sigmoid", w.op("MatMul", queries, random.normal(0, 0.1, (8, 4))))
    model = w.model({"pixel_values": [1, 3, 64, 64]}, {"logits": None, "pred_boxes": None})
    for made, name in ((logits, "logits"), (boxes, "pred_boxes")):
        model.graph.node.append(onnx.helper.make_node("Identity", [made], [name]))
    return model


@pytest.fixture
def folder(tmp_path):
    saved(transformer(), tmp_path, "model")
    config = {"model_type": "rt_detr", "id2label": {0: "a", 1: "b", 2: "c"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(PREPROCESSOR))
    return tmp_path


def test_a_folders_files_say_how_to_prepare_and_score(folder):
    resized = np.asarray(Image.fromarray(PICTURE).resize((64, 64), Image.Resampling.BILINEAR))
    planes = ((resized / 255 - 0.5) / 0.25).transpose(2, 0, 1)[None].astype(np.float32)
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    (logits,), (boxes,) = session.run(None, {"pixel_values": planes})
    query, kind = np.unravel_index(logits.argmax(), logits.shape)
    centre, size = boxes[query].reshape(2, 2) * (200, 100)
    with fusedet.Detector(folder, backend="cpu") as detector:
        _, found = detector.detect_many([smooth_picture(seed=1), PICTURE], conf=0)
    assert (len(found), found.names[0]) == (16, "abc"[kind])
    assert found.confidences[0] == pytest.approx(1 / (1 + np.exp(-logits.max())), abs=1e-4)
    expected = np.clip([*centre - size / 2, *centre + size / 2], 0, (200, 100) * 2)
    np.testing.assert_allclose(found.boxes[0], expected, atol=0.02)


def test_alone_a_file_of_no_known_family_stays_plain_tensors(folder):
    task = task_of(optimize(folder / "model.onnx", "native").spec)
    assert task.name == "tensors" and "set mean, std, scores under [detr]" in task.summary


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("config.json", {"model_type": "yolos"}, "has model_type 'yolos'"),
        ("preprocessor_config.json", {**PREPROCESSOR, "resample": 3}, "another filter"),
        ("preprocessor_config.json", {**PREPROCESSOR, "image_std": [0, 0, 0]}, "image_std"),
    ],
)
def test_a_folder_that_cannot_be_followed_is_refused(folder, file, content, message):
    (folder / file).write_text(json.dumps(content))
    with pytest.raises(fusedet.FusedetError, match=message):
        open_model(str(folder))


def test_assumptions_go_into_model_toml_as_comments(folder, tmp_path_factory):
    model, output = open_model(str(folder)), tmp_path_factory.mktemp("built")
    spec = optimize(model.source, "native", options=model.graph_options).spec
    assumed = DetrExport(family="", given=DetrSettings(), assumed=DetrSettings(scores="sigmoid"))
    guessed = spec.model_copy(update={"layout": spec.layout.model_copy(update={"detr": assumed})})
    save_in_folder(replace(model, folder=output), spec)
    assert open_model(str(output)).graph_options == model.graph_options
    (output / "model.toml").unlink()
    save_in_folder(replace(open_model(str(model.source)), folder=output), guessed)
    assert '# scores = "sigmoid"' in (output / "model.toml").read_text()
    assert open_model(str(output)).graph_options.detr is None


def test_an_export_that_ranks_its_own_boxes_gives_the_same_best_ones(tmp_path):
    """The form of RT-DETR's and D-FINE's own scripts."""
    w, random = Writer(), np.random.default_rng(0)
    patches = w.op("Reshape", w.conv("images", (3, 8), 3, 16, linear_bias=0), [1, 8, 16])
    queries = w.op("Transpose", patches, perm=[0, 2, 1])
    chances, corners = (
        w.op("Sigmoid", w.op("MatMul", queries, random.normal(0, 0.5, (8, n)))) for n in (3, 4)
    )
    sizes = w.op("Cast", w.op("Tile", "orig_target_sizes", [1, 2]), to=1)
    scores, best = w.op("TopK", w.op("Reshape", chances, [1, -1]), [10], outputs=2)
    rows = w.op("Tile", w.op("Unsqueeze", w.op("Div", best, 3), [2]), [1, 1, 4])
    boxes = w.op(
        "GatherElements", w.op("Mul", corners, w.op("Unsqueeze", sizes, [1])), rows, axis=1
    )
    made = {"labels": w.op("Mod", best, 3), "boxes": boxes, "scores": scores}
    model = w.model({"images": [1, 3, 64, 64], "orig_target_sizes": [1, 2]}, dict.fromkeys(made))
    for node in model.graph.node:
        node.output[:] = [{v: k for k, v in made.items()}.get(each, each) for each in node.output]
    for tensor in model.graph.input[1], model.graph.output[0]:
        tensor.type.tensor_type.elem_type = onnx.TensorProto.INT64
    picture = smooth_picture()
    feeds = {"images": picture.transpose(2, 0, 1)[None].astype(np.float32) / 255}
    session = onnxruntime.InferenceSession(model.SerializeToString())
    expected = session.run(None, feeds | {"orig_target_sizes": np.array([[64, 64]])})
    model_folder(tmp_path / "m", model, "[detr]\nmean = [0, 0, 0]\nstd = [1, 1, 1]")
    with fusedet.Detector(tmp_path / "m", backend="cpu") as detector:
        found = detector.detect(picture, conf=0)
    for ours, theirs in zip(
        (found.class_ids, found.boxes, found.confidences), expected, strict=True
    ):
        np.testing.assert_allclose(ours, theirs[0], atol=0.01)


def test_fp16_leaves_what_decides_a_box_in_fp32():
    w = Writer()
    values = w.conv("images", (3, 4), linear_bias=0)
    hidden = w.op("Relu", w.op("MatMul", values, np.ones((8, 8))))
    grid = w.op("Sigmoid", w.op("MatMul", hidden, np.ones((8, 2))))
    boxes = w.op("MatMul", w.op("GridSample", values, grid), np.ones((8, 4)))
    graph = gs.import_onnx(
        onnx.shape_inference.infer_shapes(w.model({"images": [1, 3, 8, 8]}, {boxes: None}))
    )
    detector_to_fp16(graph)
    weights = [n.inputs[1].dtype for n in graph.nodes if n.op in ("Conv", "MatMul")]
    assert weights == [np.float16, np.float16, np.float32, np.float32]
