"""A recipe is a list of the passes that turn a detector into its optimised form."""

from collections.abc import Callable
from typing import NamedTuple

import onnx_graphsurgeon as gs

from fusedet.graph.changes import Changes
from fusedet.graph.network import Network
from fusedet.graph.passes.nms import append_nms, append_ranking
from fusedet.graph.passes.sigmoid_mul import fuse_sigmoid_mul
from fusedet.graph.passes.tuned.attention import fuse_attention
from fusedet.graph.passes.tuned.convolutions import fuse_convolutions
from fusedet.graph.passes.tuned.deformable_attention import fuse_deformable_attention
from fusedet.graph.passes.tuned.head import fuse_head
from fusedet.graph.passes.tuned.multi_head_attention import fuse_multi_head_attention
from fusedet.graph.passes.tuned.projections import projections_to_convolutions
from fusedet.graph.passes.tuned.stem import fuse_stem
from fusedet.graph.passes.tuned.widening import widen_extra_branch
from fusedet.spec.options import Recipe


class Pass(NamedTuple):
    title: str
    rewrite: Callable[[Network], None]


def _on_graph(title: str, rewrite: Callable[[gs.Graph], None]) -> Pass:
    return Pass(title, lambda network: rewrite(network.graph))


NMS, _RANKING = Pass("Append NMS", append_nms), Pass("Keep the best rows", append_ranking)
SIGMOID_MUL = _on_graph("Fuse Sigmoid and Mul", fuse_sigmoid_mul)
HEAD, STEM = Pass("Fuse the head with NMS", fuse_head), Pass("Fuse the stem", fuse_stem)
WIDENING = Pass("Widen the extra branch", widen_extra_branch)
ATTENTION = _on_graph("Fuse attention", fuse_attention)
CONVOLUTIONS = _on_graph("Fuse convolutions", fuse_convolutions)
RECIPES: dict[Recipe, list[Pass]] = {
    "native": [NMS],
    "standard": [SIGMOID_MUL, NMS],
    "tuned": [SIGMOID_MUL, WIDENING, HEAD, STEM, ATTENTION, CONVOLUTIONS],
}
_TRANSFORMER_PASSES = {
    "Fuse attention": fuse_multi_head_attention,
    "Fuse deformable attention": fuse_deformable_attention,
    "Turn large projections into convolutions": projections_to_convolutions,
}


def apply_recipe(network: Network, recipe: Recipe, changes: Changes) -> None:
    for each in RECIPES[recipe]:
        title, rewrite = _RANKING if network.rows and each in (NMS, HEAD) else each
        with changes.by(title, network.graph):
            rewrite(network)


def tune_transformer(graph: gs.Graph, changes: Changes) -> None:
    """The `tuned` recipe of an exported transformer. Its graph must still be frozen."""
    for title, rewrite in _TRANSFORMER_PASSES.items():
        with changes.by(title, graph):
            rewrite(graph)
