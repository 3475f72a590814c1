"""The custom operators, by name. Loading a library adds its own."""

from fusedet.ops.deformable_attention import DEFORMABLE_ATTENTION
from fusedet.ops.detect_head import DETECT_HEAD
from fusedet.ops.elementwise import RECIPROCAL, SIGMOID_MUL
from fusedet.ops.fused_conv import FUSED_CONV
from fusedet.ops.multi_head_attention import MULTI_HEAD_ATTENTION
from fusedet.ops.passing_anchors import PASSING_ANCHORS
from fusedet.ops.pixel_attention import PIXEL_ATTENTION
from fusedet.ops.pixel_stem import PIXEL_STEM
from fusedet.ops.resnet_stem import RESNET_STEM
from fusedet.ops.task_heads import EXTRAS_HEAD, ORIENTED_HEAD
from fusedet.ops.tiled_conv import TILED_CONV

OPERATORS = {
    operator.name: operator
    for operator in (
        SIGMOID_MUL,
        RECIPROCAL,
        FUSED_CONV,
        TILED_CONV,
        PASSING_ANCHORS,
        PIXEL_STEM,
        PIXEL_ATTENTION,
        DETECT_HEAD,
        EXTRAS_HEAD,
        ORIENTED_HEAD,
        DEFORMABLE_ATTENTION,
        MULTI_HEAD_ATTENTION,
        RESNET_STEM,
    )
}
BUILT_IN_VERSIONS = {name: operator.version for name, operator in OPERATORS.items()}
