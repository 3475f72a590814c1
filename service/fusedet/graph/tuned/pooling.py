import onnx_graphsurgeon as gs

from fusedet.graph.editing import add_custom_node, axis_of, fresh_name, nodes_of, producer, tidy
from fusedet.ops.fused_conv import CHANNEL_MULTIPLE
from fusedet.ops.pool_pyramid import MAX_PIXELS, POOL_PYRAMID


def fuse_pool_pyramids(graph: gs.Graph) -> None:
    """SPPF: Concat(x, pool(x), pool(pool(x)), pool(pool(pool(x)))) pools in one node."""
    for join in nodes_of(graph, "Concat"):
        if len(join.inputs) != 4 or len(join.inputs[0].shape or ()) != 4 or axis_of(join) != 1:
            continue
        source = join.inputs[0]
        batch, channels, height, width = source.shape
        kernels = {_pool_size(join.inputs[level], join.inputs[level + 1]) for level in range(3)}
        if len(kernels) > 1 or 0 in kernels:
            continue
        if channels % CHANNEL_MULTIPLE == 0 and height * width <= MAX_PIXELS:
            pooled = gs.Variable(fresh_name("pooled"), shape=[batch, 3 * channels, height, width])
            add_custom_node(graph, POOL_PYRAMID, [source], [pooled], kernel=kernels.pop())
            join.inputs = [source, pooled]
    tidy(graph)


def _pool_size(before: gs.Tensor, after: gs.Tensor) -> int:
    """The size of the centred, square max pool of stride 1 that leads to `after`, or 0."""
    pool = producer(after, "MaxPool")
    if pool is None or pool.inputs[0] is not before:
        return 0
    size = int(pool.attrs["kernel_shape"][0])
    wanted = {
        "kernel_shape": [size] * 2,
        "pads": [size // 2] * 4,
        "strides": [1, 1],
        "dilations": [1, 1],
    }
    matches = all(list(pool.attrs.get(name, [1, 1])) == value for name, value in wanted.items())
    return size if matches and size % 2 else 0
