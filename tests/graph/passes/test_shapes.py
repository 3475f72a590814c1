import numpy as np
import pytest

from fusedet.graph.editing import nodes_of
from fusedet.graph.exporting import evaluate, export_plain
from fusedet.graph.importing import import_optimized
from fusedet.graph.optimize import optimize
from fusedet.graph.passes.shapes import merge_reshapes
from fusedet.graph.writer import Writer
from tests.support.deformable_network import deformable_detr
from tests.support.networks import saved


def nodes_after_merging(writer, output):
    """Also checks that the result is the same."""
    model = writer.model({"x": ["batch", 3, 4]}, {output: None})
    merge_reshapes(graph := import_optimized(model))
    feeds = {"x": np.arange(60, dtype=np.float32).reshape(5, 3, 4)}
    (actual,), (expected,) = evaluate(export_plain(graph), feeds), evaluate(model, feeds)
    assert np.array_equal(actual, expected)
    return len(graph.nodes)


@pytest.mark.parametrize(
    ("shapes", "left"),
    [
        ([[0, 12], [0, 0, 1]], 1),
        ([[-1, 4], [0, 2, 2], [0, 4]], 1),
        ([[0, 4, 3], [-1, 0]], 1),
        ([[-1, 4], [0, -1, 2]], 2),
    ],
)
def test_runs_of_reshapes_merge_unless_two_sizes_would_be_unknown(shapes, left):
    w, tensor = Writer(17), "x"
    for shape in shapes:
        tensor = w.op("Reshape", tensor, shape)
    assert nodes_after_merging(w, tensor) == left


@pytest.mark.parametrize(
    ("op", "arguments", "left"),
    [
        ("Expand", [[1, 1, 12]], 1),
        ("Expand", [[1, 2, 12]], 3),
        ("Slice", [[0], [12], [2]], 1),
        ("Slice", [[0], [2], [0]], 3),
        ("Slice", [[-1], [-13], [2], [-1]], 3),
    ],
)
def test_reshapes_merge_across_a_node_only_if_it_changes_nothing(op, arguments, left):
    w = Writer(17)
    between = w.op(op, w.op("Reshape", "x", [0, 1, 12]), *arguments)
    assert nodes_after_merging(w, w.op("Reshape", between, [-1, 6])) == left


def test_a_batch_of_tokens_on_the_first_axis_makes_one_large_product(tmp_path):
    model = optimize(saved(deformable_detr(attends=True), tmp_path), "native").model
    products = nodes_of(import_optimized(model), "MatMul")
    projections = [each for each in products if list(each.inputs[1].shape) == [32, 64]]
    assert [len(each.inputs[0].shape) for each in projections] == [2, 2, 2]
