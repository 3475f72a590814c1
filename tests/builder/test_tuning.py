"""The choice of kernels, with times that the tests make up. GPU builds time the real ones."""

import math
from collections import Counter

import numpy as np
import pytest

from fusedet.builder.plan import build_plan
from fusedet.builder.tuning.chains import find_chains
from fusedet.builder.tuning.standard_layers import as_fp16_model
from fusedet.builder.tuning.timer import Timer
from fusedet.builder.tuning.tuner import tune
from fusedet.graph.exporting import attributes_of, evaluate, operator_name
from fusedet.graph.for_tensorrt import for_tensorrt, tensor_precisions
from fusedet.graph.importing import import_optimized
from fusedet.graph.optimize import optimize, plugins_in
from fusedet.graph.sample import save_sample
from fusedet.runtime.gpu.tensorrt_api import TensorRt
from fusedet.spec.options import BuildOptions
from tests.support.data import weights
from tests.support.networks import saved
from tests.support.task_networks import TASKS, with_ultralytics_head

FUSED, TILED = "FusedConv_TRT", "TiledConv_TRT"


def timer(tiled, tensorrt=1000, traffic=0.01, unit=10):
    def measure(name, attributes, inputs, _output, count):
        if name != TILED:
            return [unit * (traffic if name == "SigmoidMul_TRT" else 10)]
        # The best tactic has one warp group for a single image, and two for more.
        best = min(inputs[0][0], 2)
        return [unit * (tiled + abs(each[3] - best)) for each in attributes["tactics"]]

    return Timer(measure, lambda *_: unit * tensorrt)


def nodes(model, name):
    return [attributes_of(each) for each in model.graph.node if operator_name(each.op_type) == name]


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    return optimize(save_sample(tmp_path_factory.mktemp("sample")), "tuned")


@pytest.mark.parametrize("tiled", [100, math.inf])
def test_a_gpu_on_which_tiles_are_slow_or_cannot_run_keeps_the_graph(sample, tiled):
    tuned = tune(sample.model, 32, timer(tiled))
    assert plugins_in(tuned) == sample.spec.plugins
    assert len(tuned.graph.node) == len(sample.model.graph.node)


def test_layers_are_merged_only_where_that_is_faster(sample):
    merged = nodes(tune(sample.model, 32, timer(15)), TILED)
    assert merged and all(each["before"] or each["after"] for each in merged)


def test_each_range_of_batches_gets_its_own_tactic(sample):
    for attributes in nodes(tune(sample.model, 32, timer(1)), TILED):
        rows = np.reshape(attributes["tactics"], (-1, 8))
        assert (rows[0, 3], rows[-1, 3], rows[-1, 0]) == (1, 2, 32)


def test_tensorrt_gets_the_layers_where_it_is_faster_unless_little_can_be_gained(sample):
    assert not nodes(tune(sample.model, 32, timer(100, tensorrt=5)), FUSED)
    assert not nodes(tune(sample.model, 32, timer(100, tensorrt=5, traffic=100)), "Conv")
    assert not nodes(tune(sample.model, 32, timer(100, tensorrt=5, unit=1)), "Conv")


def test_tensorrt_rtx_builds_each_layer_alone(sample):
    api, built = TensorRt(pytest.importorskip("tensorrt_rtx")), []
    for layer in (each for chain in find_chains(import_optimized(sample.model)) for each in chain):
        if layer.operator.name == FUSED and all(isinstance(x.shape[-1], int) for x in layer.inputs):
            # It cannot build plugins.
            model = as_fp16_model(layer._replace(attributes=layer.attributes | {"silu": 0}))
            shapes = {f"tensor{at}": [(2, *x.shape[1:])] * 3 for at, x in enumerate(layer.inputs)}
            built.append(build_plan(api, model, shapes, BuildOptions(), str, channels_last=True))
    assert len(built) > 5 and all(built)


@pytest.mark.parametrize("tensorrt", [0.2, 1000])
def test_yolo11n_keeps_its_results(tensorrt):
    original = optimize(weights(), "tuned")
    tuned, feeds = (
        tune(original.model, 4, timer(1, tensorrt, unit=100)),
        original.spec.layout.sample_feeds(),
    )
    reaches = Counter(each["reach"] for each in nodes(tuned, TILED))
    assert (reaches[0], reaches[1]) == (2, 2 * (tensorrt > 1))
    assert (len(nodes(tuned, "Conv")) if tensorrt < 1 else reaches[-1]) > 50
    precisions = tensor_precisions(typed := for_tensorrt(tuned, "fp16"))
    assert {precisions[each.output[0]] for each in typed.graph.node if "Conv" in each.op_type} == {
        "fp16"
    }
    for actual, expected in zip(
        evaluate(tuned, feeds), evaluate(original.model, feeds), strict=True
    ):
        np.testing.assert_allclose(actual, expected, 1e-4, 1e-3)


@pytest.mark.parametrize("task", TASKS)
def test_a_heads_third_branch_is_sparse_too(task, tmp_path):
    original = optimize(saved(with_ultralytics_head(task, size=(256, 256)), tmp_path), "tuned")
    tuned, feeds = tune(original.model, 4, timer(1)), original.spec.layout.sample_feeds()
    assert max(each["reach"] for each in nodes(tuned, TILED)) >= 1
    for actual, expected in zip(
        evaluate(tuned, feeds), evaluate(original.model, feeds), strict=True
    ):
        np.testing.assert_allclose(actual, expected, 1e-4, 1e-3)
