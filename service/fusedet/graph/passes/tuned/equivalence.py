"""Checks a rewrite by running it, for patterns that exports arrange in too many ways to match."""

import numpy as np
import onnx_graphsurgeon as gs

from fusedet.graph.editing import ancestors, tidy
from fusedet.graph.exporting import evaluate, export_model


def agree(graph: gs.Graph, inputs: list[gs.Tensor], ours: gs.Tensor, theirs: gs.Tensor) -> bool:
    """Whether the two tensors of a frozen graph are equal when `inputs` are random."""
    part = graph.copy()
    tensors = part.tensors()
    part.inputs = list({each.name: tensors[each.name] for each in inputs}.values())
    if any(isinstance(each, gs.Constant) for each in part.inputs):
        return False
    for tensor in part.inputs:
        tensor.inputs.clear()
        tensor.dtype = np.dtype(np.float32)
    part.outputs = [tensors[ours.name], tensors[theirs.name]]
    if any(graph.inputs[0].name == e.name for n in ancestors(part.outputs) for e in n.inputs):
        return False
    tidy(part)
    random = np.random.default_rng(0)
    feeds = {each.name: random.uniform(-1.2, 1.2, each.shape).astype("f4") for each in part.inputs}
    actual, expected = evaluate(export_model(part), feeds)
    return np.allclose(actual, expected, atol=1e-4)
