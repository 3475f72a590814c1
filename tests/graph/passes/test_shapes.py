import numpy as np
import onnx_graphsurgeon as gs
import pytest

from fusedet.graph.exporting import evaluate, export_plain
from fusedet.graph.passes.shapes import merge_reshapes
from fusedet.graph.writer import Writer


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
    graph = gs.import_onnx(model := w.model({"x": ["batch", 3, 4]}, {tensor: None}))
    merge_reshapes(graph)
    feeds = {"x": np.arange(60, dtype=np.float32).reshape(5, 3, 4)}
    (actual,), (expected,) = evaluate(export_plain(graph), feeds), evaluate(model, feeds)
    assert len(graph.nodes) == left and np.array_equal(actual, expected)
