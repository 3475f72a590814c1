from collections import Counter

import numpy as np
import onnx_graphsurgeon as gs
import pytest

import fusedet
from fusedet.graph.exporting import evaluate, export_model
from fusedet.graph.for_tensorrt import for_tensorrt, tensor_precisions
from fusedet.graph.optimize import optimize
from fusedet.graph.passes.shapes import freeze, with_dynamic_batch
from fusedet.graph.passes.tuned.multi_head_attention import fuse_multi_head_attention
from fusedet.graph.passes.tuned.projections import projections_to_convolutions
from fusedet.graph.writer import Writer
from tests.support.deformable_network import deformable_detr
from tests.support.networks import saved
from tests.support.task_networks import smooth_picture

PLUGINS = {"DeformableAttention_TRT": "1", "MultiHeadAttention_TRT": "1"}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return saved(deformable_detr(size=384, attends=True), tmp_path_factory.mktemp("detr"))


@pytest.mark.parametrize(
    ("asked", "recipe", "plugins"),
    [("tuned", "tuned", PLUGINS), ("standard", "native", {}), ("native", "native", {})],
)
def test_only_tuned_needs_plugins(source, asked, recipe, plugins):
    spec = optimize(source, asked).spec
    assert (spec.recipe, spec.plugins) == (recipe, plugins)


def test_tuned_gives_each_image_of_a_batch_what_native_gives(source):
    pictures, found = [smooth_picture(seed=seed) for seed in range(3)], []
    for recipe in "native", "tuned":
        with fusedet.Detector(source, backend="cpu", recipe=recipe) as detector:
            found.append(list(detector.detect_many(pictures, conf=0)))
    for theirs, ours in zip(*found, strict=True):
        assert len(theirs) == 40
        np.testing.assert_allclose(ours.boxes, theirs.boxes, atol=0.01)
        np.testing.assert_allclose(ours.confidences, theirs.confidences, atol=1e-4)


def test_in_fp16_only_the_positions_stay_fp32(source):
    precisions = tensor_precisions(typed := for_tensorrt(optimize(source, "tuned").model, "fp16"))

    def around(op):
        nodes = (each for each in typed.graph.node if each.op_type == op)
        return {tuple(map(precisions.get, (*each.input, *each.output))) for each in nodes}

    assert around("DeformableAttention_TRT") == {("fp16", "fp16", "fp32", "fp16")}
    assert around("MultiHeadAttention_TRT") == {("fp16",) * 4}
    assert {each[-1] for each in around("Conv")} == {"fp16"}
    assert around("Tanh") == {("fp32", "fp32")} and precisions["boxes"] == "fp32"


@pytest.mark.parametrize("sampling", [{"align_corners": 1}, {"padding_mode": "border"}])
def test_attention_that_samples_in_another_way_is_left(sampling, tmp_path):
    assert not optimize(saved(deformable_detr(**sampling), tmp_path), "tuned").spec.plugins


def nodes_after(rewrite, writer, shape, output):
    """Also checks that a batch gets what each of its rows got before."""
    model = writer.model({"x": shape}, {output: None})
    rows = np.random.default_rng(0).normal(0, 1, (3, *shape)).astype("f4")
    freeze(graph := gs.import_onnx(model), shape)
    rewrite(graph)
    (actual,) = evaluate(export_model(graph := with_dynamic_batch(graph)), {"x": rows[:, 0]})
    expected = [evaluate(model, {"x": row})[0][0] for row in rows]
    np.testing.assert_allclose(actual, expected, atol=1e-4)
    return Counter(node.op for node in graph.nodes)


@pytest.mark.parametrize(
    ("changes", "fuses"),
    [
        ({}, True),
        ({"scales": (0.4, 0.4, None)}, True),
        ({"scales": (None, None, None), "keys": 9}, True),
        ({"depth": 16}, False),
        ({"mask": True}, False),
        ({"axis": 2}, False),
        ({"interleaved": True}, False),
    ],
)
def test_which_attention_fuses(changes, fuses):
    def attention(scales=(None, None, 0.2), keys=20, depth=32, axis=3, **others):
        w, random = Writer(), np.random.default_rng(0)

        def scaled(x, scale):
            return w.op("Mul", x, scale) if scale else x

        def heads(count, order, scale=None):
            x = w.op("Slice", "x", [0], [count], [1])
            x = w.op("MatMul", x, random.normal(0, 0.3, (8, 2 * depth)))
            if others.get("interleaved"):
                x = w.op("Transpose", w.op("Reshape", x, [1, count, depth, 2]), perm=[0, 1, 3, 2])
            x = w.op("Transpose", w.op("Reshape", x, [1, count, 2, depth]), perm=order)
            return scaled(x, scale)

        pair = heads(20, [0, 2, 1, 3], scales[0]), heads(keys, [0, 2, 3, 1], scales[1])
        logits = scaled(w.op("MatMul", *pair), scales[2])
        logits = w.op("Add", logits, np.tri(20)) if others.get("mask") else logits
        mixed = w.op("MatMul", w.op("Softmax", logits, axis=axis), heads(keys, [0, 2, 1, 3]))
        joined = w.op("Reshape", w.op("Transpose", mixed, perm=[0, 2, 1, 3]), [1, 20, -1])
        return w, (1, 20, 8), w.op("Relu", joined)

    nodes = nodes_after(fuse_multi_head_attention, *attention(**changes))
    assert (nodes["MultiHeadAttention_TRT"], nodes["Softmax"]) == (fuses, not fuses)


@pytest.mark.parametrize(
    ("rows", "width", "gemm", "converts"),
    [
        (2100, 8, None, True),
        (2100, 16, {}, True),
        (2100, 8, {"transB": 1}, True),
        (2100, 8, {"alpha": 2.0}, False),
        (2100, 4, None, False),
        (300, 8, None, False),
    ],
)
def test_which_projections_become_convolutions(rows, width, gemm, converts):
    w, random = Writer(), np.random.default_rng(0)
    matrix, bias = random.normal(0, 1, (8, width)), random.normal(0, 1, width)
    if gemm is None:
        y = w.op("Add", bias, w.op("MatMul", "x", matrix))
    else:
        y = w.op("Gemm", w.op("Reshape", "x", [rows, 8]), matrix, bias, **gemm)
        y = w.op("Reshape", y, [1, rows, width])
    nodes = nodes_after(projections_to_convolutions, w, (1, rows, 8), w.op("Relu", y))
    assert (nodes["Conv"], nodes["MatMul"] + nodes["Gemm"]) == (converts, not converts)
    assert not (converts and nodes["Add"])
