"""Makes the image size static, folds constants, and makes the batch size dynamic."""

from collections.abc import Callable

import numpy as np
import onnx
import onnx_graphsurgeon as gs
import onnxruntime

from fusedet.graph.editing import BATCH, constant, nodes_of, producer, redirect, tidy, values_of
from fusedet.graph.exporting import ONNXRUNTIME_ERRORS, evaluate, export_model
from fusedet.graph.passes.batching import batch_images


def freeze(graph: gs.Graph, input_shape: tuple[int, ...]) -> None:
    """Runs the graph once to fix every shape, and folds the tensors that no pixel affects."""
    (images,) = graph.inputs
    images.shape = list(input_shape)
    tidy(graph)
    live = {images.name}
    for node in graph.nodes:
        has_subgraph = any(isinstance(value, gs.Graph) for value in node.attrs.values())
        reads_pixels = any(tensor.name in live for tensor in node.inputs)
        if has_subgraph or (reads_pixels and node.op not in ("Shape", "Size")):
            live.update(tensor.name for tensor in node.outputs if tensor.name)

    tensors = [
        tensor
        for node in graph.nodes
        for tensor in node.outputs
        if tensor.name and node.op not in ("SplitToSequence", "SequenceConstruct")
    ]
    model = export_model(graph)
    del model.graph.output[:]
    for tensor in tensors:
        probe = tensor.name
        if tensor.name in live:
            probe += "/shape"
            model.graph.node.append(onnx.helper.make_node("Shape", [tensor.name], [probe]))
        model.graph.output.add(name=probe)
    results = evaluate(model, {images.name: np.zeros(input_shape, np.float32)})

    for tensor, result in zip(tensors, results, strict=True):
        if tensor.name in live:
            tensor.shape = result.tolist()
        else:
            tensor.inputs.clear()
            tensor.to_constant(result)
    tidy(graph)
    for node in nodes_of(graph, "Identity"):
        redirect(graph, node.outputs[0], node.inputs[0])
    tidy(graph)


def fold_constants(graph: gs.Graph) -> None:
    """Folds constants in a graph whose shapes stay dynamic."""
    onnxruntime.set_default_logger_severity(3)  # Hides the warnings of its graph optimiser.
    graph.fold_constants(
        error_ok=True,
        should_exclude_node=lambda node: bool(node.domain) or node.op.startswith("Random"),
    )
    tidy(graph)


def make_batch_dynamic(graph: gs.Graph) -> bool:
    """Makes a frozen graph's batch size dynamic. Returns False if that changes its results.

    It suits graphs whose tensors all keep the batch on their first axis.
    """
    return _keeps_results(graph, _remove_batch_size, ranks_rows=False)


def with_dynamic_batch(graph: gs.Graph, ranks_rows: bool = False) -> gs.Graph | None:
    """Like `make_batch_dynamic`, but on a copy, and also for graphs that move the batch axis.

    `ranks_rows` says that the graph ranks its outputs' rows, so that rounding may reorder them.
    """
    rewrites = [] if ranks_rows else [_remove_batch_size]  # With rows to rank, it seldom works.
    rewrites.append(batch_images if graph.inputs[0].shape[0] == 1 else _remove_batch_size)
    for rewrite in dict.fromkeys(rewrites):
        if _keeps_results(copy := graph.copy(), rewrite, ranks_rows):
            return copy
    return None


def _keeps_results(graph: gs.Graph, rewrite: Callable[[gs.Graph], None], ranks_rows: bool) -> bool:
    frozen, (images,) = export_model(graph), graph.inputs
    shape = tuple(images.shape)
    rewrite(graph)
    # The last image in a batch of a different size must get the same result as before.
    size = 3 if shape[0] == 2 else 2
    batch = np.random.default_rng(0).random((size, *shape[1:]), np.float32)
    expected = evaluate(frozen, {images.name: np.broadcast_to(batch[-1:], shape)})
    try:
        actual = evaluate(export_model(graph), {images.name: batch})
    except ONNXRUNTIME_ERRORS:
        return False
    return all(
        got.shape == (size, *reference.shape[1:]) and _agree(got[-1], reference[0], ranks_rows)
        for got, reference in zip(actual, expected, strict=True)
    )


def _agree(actual: np.ndarray, expected: np.ndarray, ranks_rows: bool) -> bool:
    if ranks_rows:
        actual, expected = np.sort(actual, 0), np.sort(expected, 0)
    is_close = np.isclose(actual, expected, 1e-2, 1e-2 * min(np.abs(expected).max(), 1))
    return bool(is_close.mean() >= (0.99 if ranks_rows else 1))


def _remove_batch_size(graph: gs.Graph) -> None:
    batch = graph.inputs[0].shape[0]
    for node in nodes_of(graph, "Reshape"):
        before, after = node.inputs[0].shape, node.outputs[0].shape
        node.inputs[1] = constant([0 if before[0] == after[0] else -1, *after[1:]])
        node.attrs.pop("allowzero", None)
    for node in nodes_of(graph, "Resize"):
        if len(node.inputs) == 4:
            scales = np.divide(node.outputs[0].shape, node.inputs[0].shape)
            node.inputs = [node.inputs[0], gs.Variable.empty(), constant(scales, np.float32)]
            node.attrs.pop("axes", None)
    for node in nodes_of(graph, "Add", "Sub", "Mul", "Div"):
        for index, tensor in enumerate(node.inputs):
            values = values_of(tensor)
            if values is None or values.ndim != len(node.outputs[0].shape) or not values.ndim:
                continue
            if len(values) > 1 and (values == values[:1]).all():
                node.inputs[index] = constant(values[:1], values.dtype.type)
    for tensor in graph.tensors().values():
        if isinstance(tensor, gs.Variable) and tensor.shape and tensor.shape[0] == batch:
            tensor.shape = [BATCH, *tensor.shape[1:]]
    tidy(graph)


def merge_reshapes(graph: gs.Graph) -> None:
    """Replaces each run of Reshapes with one, across Expands and Slices that change nothing."""
    for node in nodes_of(graph, "Expand", "Slice"):
        if _changes_nothing(node):
            redirect(graph, node.outputs[0], node.inputs[0])

    def shape_of(node: gs.Node) -> list[int] | None:
        shape = None if node.attrs.get("allowzero") else values_of(node.inputs[1])
        return None if shape is None else shape.tolist()

    for second in nodes_of(graph, "Reshape"):
        first = producer(second.inputs[0], "Reshape")
        if first and (earlier := shape_of(first)) and (later := shape_of(second)):
            # A size of 0 copies the input's, which is what the first Reshape gave.
            shape = [size or earlier[axis] for axis, size in enumerate(later)]
            if shape.count(-1) < 2:
                second.inputs = [first.inputs[0], constant(shape)]
    tidy(graph)


def _changes_nothing(node: gs.Node) -> bool:
    """For an Expand or a Slice. Only the first axis may have a size that is not known."""
    before, after = node.inputs[0].shape, node.outputs[0].shape
    values = [known.tolist() for each in node.inputs[1:] if (known := values_of(each)) is not None]
    if not before or not after or len(values) < len(node.inputs) - 1:
        return False
    if list(before[1:]) != list(after[1:]) or not all(isinstance(n, int) for n in after[1:]):
        return False
    if node.op == "Expand":
        return len(values[0]) < len(before) or values[0][0] == 1
    axes, steps = values[2] if values[2:] else [0], values[3] if values[3:] else [1]
    return all(axis % len(before) for axis in axes) and set(steps) == {1}
