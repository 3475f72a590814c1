"""Records which passes changed a graph, for `fusedet inspect`."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import onnx
import onnx_graphsurgeon as gs


class Changes(dict[str, Counter[str]]):
    """Maps each pass's title to the change in the number of nodes of each operator."""

    @contextmanager
    def by(self, title: str, graph: gs.Graph | onnx.ModelProto) -> Iterator[None]:
        """Records under `title` how the block changes the graph."""
        before = _count(graph)
        yield
        after = _count(graph)
        if after != before:
            after.subtract(before)
            self[title] = Counter({op: count for op, count in after.items() if count})


def _count(graph: gs.Graph | onnx.ModelProto) -> Counter[str]:
    if isinstance(graph, onnx.ModelProto):
        return Counter(node.op_type for node in graph.graph.node)
    return Counter(node.op for node in graph.nodes)
