"""Models that are no detectors: how they are read, repaired and typed."""

import numpy as np
import onnx
import pytest

from fusedet.core.errors import ModelError
from fusedet.graph.exporting import evaluate
from fusedet.graph.for_tensorrt import for_tensorrt, tensor_precisions
from fusedet.graph.optimize import optimize
from fusedet.ops import OPERATORS
from fusedet.ops.library import Library
from fusedet.spec.options import GraphOptions
from fusedet.spec.tensor_io import TensorIO
from fusedet.tasks.registry import task_of
from tests.graph.families.test_yolo import counts, run
from tests.native import builds
from tests.support.data import made_by_pytorch
from tests.support.images import noise
from tests.support.networks import classifier, detector, from_text, myplugin, saved

RECIPROCAL = from_text("m (float[n, k] x) => (float[n, k] y) { y = Reciprocal (x) }")


@pytest.fixture
def read(tmp_path):
    return lambda model, **options: optimize(
        saved(model, tmp_path), "tuned", options=GraphOptions(**options)
    )


@pytest.fixture
def with_myplugin(monkeypatch):
    operator = Library(builds.emulated_example()).operator("MYPLUGIN")
    monkeypatch.setitem(OPERATORS, "MYPLUGIN", operator)


@pytest.mark.parametrize("opset", [11, 13, 17])
def test_pytorchs_pads_become_constants(opset):
    folder = made_by_pytorch("exports")
    optimized, given = (
        optimize(folder / f"pads{opset}.onnx", "native"),
        np.load(folder / "pads.npz"),
    )
    assert counts(optimized) == {"Conv": 5, "Pad": 4}
    assert optimized.spec.layout.inputs[0].shape == (-1, 3, -1, -1)
    for index, output in enumerate(evaluate(optimized.model, {"x": given["x"]})):
        np.testing.assert_allclose(output, given[f"arr_{index}"], atol=1e-6)


def test_computed_pads_fold_while_the_sizes_stay_free(read):
    model = from_text("""
    m (float[n, 1, h, w] x) => (float[n, 1, a, b] y)
        <int64[4, 2] pairs = {0, 0, 0, 0, 1, 2, 0, 3}, int64[1] flat = {-1}> {
        ends = Transpose (pairs)
        pads = Reshape (ends, flat)
        y = Pad <mode = "edge"> (x, pads)
    }""")
    optimized, feeds = read(model), {"x": np.random.default_rng(0).random((2, 1, 4, 5), "f4")}
    assert counts(optimized) == {"Pad": 1}
    np.testing.assert_array_equal(evaluate(optimized.model, feeds), evaluate(model, feeds))


@pytest.mark.parametrize("batch", [1, 4])
def test_a_classifier_is_recognised_and_takes_any_batch(read, batch):
    signature = read(classifier(batch)).spec.layout
    assert (signature.classes, signature.image_size, signature.joins) == (10, (32, 32), True)
    assert signature.gives_logits and signature.inputs[0].shape == (-1, 3, 32, 32)
    assert task_of(read(classifier(batch), task="tensors").spec).name == "tensors"


def test_ultralytics_classifiers_keep_their_own_preprocessing(read):
    signature = read(classifier(ending="Softmax", task="classify")).spec.layout
    assert (signature.gives_logits, signature.preprocessing.mean) == (False, (0, 0, 0))


def test_rows_that_would_mix_are_kept_apart_in_a_batch(read):
    model = classifier(ending="Softmax")
    model.graph.node[-1].attribute.add(name="axis", i=0, type=2)
    images = np.random.default_rng(0).random((3, 3, 32, 32), np.float32)
    (scores,) = evaluate(read(model).model, {"images": images})
    assert len(scores) == 3 and (scores == 1).all()  # the softmax over one image


def test_fp16_narrows_the_layers_but_not_the_ends(read):
    typed = for_tensorrt(read(classifier(ending="Softmax")).model, "fp16", TensorIO)
    types = tensor_precisions(typed)
    by_op = {node.op_type: types[node.output[0]] for node in typed.graph.node}
    assert [by_op[op] for op in ("Conv", "Gemm", "Softmax")] == ["fp16", "fp16", "fp32"]
    feeds = {"images": np.random.default_rng(0).random((1, 3, 32, 32), "f4")}
    np.testing.assert_allclose(
        evaluate(typed, feeds), evaluate(classifier(ending="Softmax"), feeds), atol=5e-3
    )


def test_the_plugin_replaces_reciprocal_only_on_request(read):
    assert counts(read(RECIPROCAL)) == {"Reciprocal": 1}
    optimized = read(RECIPROCAL, use_plugins=["Reciprocal"])
    assert optimized.spec.plugins == {"Reciprocal_TRT": "1"}
    assert evaluate(optimized.model, {"x": np.array([[4, 0]], "f4")})[0].tolist() == [
        [0.25, np.inf]
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"use_plugins": ["Cos"]}, "needs an operator named Cos_TRT"),
        ({"shapes": {"z": "1,2"}}, "names z, but the inputs are x"),
        ({"shapes": {"x": "1-4"}}, "does not fit"),
        ({"task": "classify"}, "not a classifier"),
    ],
)
def test_options_that_do_not_suit_are_explained(read, options, message):
    with pytest.raises(ModelError, match=message):
        read(RECIPROCAL, **options)


def test_tensorrt_gets_limits_for_every_free_axis(read):
    with pytest.raises(ModelError, match="--shape x=1-8,32-512"):
        read(RECIPROCAL).spec.layout.profile(8)
    signature = read(RECIPROCAL, shapes={"x": "1-5 x 7"}).spec.layout
    assert signature.profile(8) == {"x": ((1, 7), (3, 7), (5, 7))}
    assert signature.inputs[0].shape == (-1, 7) and not signature.inputs[0].allows((6, 7))


def test_an_unknown_operator_is_named(read):
    with pytest.raises(ModelError, match=r"Nothing implements MYPLUGIN.*--plugin-library"):
        read(myplugin())


def test_a_float_only_operator_stays_fp32_in_an_fp16_build(read, with_myplugin):
    typed = for_tensorrt(read(myplugin()).model, "fp16", TensorIO)
    types = tensor_precisions(typed)
    by_op = {node.op_type: types[node.output[0]] for node in typed.graph.node}
    assert (by_op["Conv"], by_op["MYPLUGIN"]) == ("fp16", "fp32")


def test_a_detector_may_hold_a_users_operator(read, with_myplugin):
    plain, custom = detector(), detector()
    (node,) = myplugin().graph.node[2:]
    node.input[:] = custom.graph.node[2].output[0], "zero", "zero"
    node.output[0] = custom.graph.node[3].input[0] = "passed"
    custom.graph.node.insert(3, node)
    custom.graph.initializer.append(onnx.numpy_helper.from_array(np.array(0, "i4"), "zero"))
    custom.opset_import.add(domain="example", version=1)
    optimized = read(custom)
    assert task_of(optimized.spec).name == "detect" and "MYPLUGIN" in optimized.spec.plugins
    np.testing.assert_allclose(
        *(run(each, [noise(64, 64)]) for each in (optimized, read(plain))), atol=1e-4
    )
    typed = for_tensorrt(optimized.model, "fp16")
    (kept,) = (each for each in typed.graph.node if each.op_type == "MYPLUGIN")
    assert tensor_precisions(typed)[kept.output[0]] == "fp32"


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ('attr1 = "a", attr2 = [1]', "needs the attribute attr3, as float"),
        ('attr1 = "a", attr2 = [1.5], attr3 = 1.0', "attr2, as ints"),
        ('attr1 = "a", attr2 = [4294967296], attr3 = 1.0', "32 bits"),
        ('attr1 = "a", attr2 = [1], attr3 = 1.0, more = 1', "more, which the operator does not"),
    ],
)
def test_a_node_must_match_its_declaration(read, with_myplugin, attributes, message):
    with pytest.raises(ModelError, match=message):
        read(myplugin(attributes))
