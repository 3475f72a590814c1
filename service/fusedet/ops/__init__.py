"""The custom operators, by name."""

from fusedet.ops.detect_head import DETECT_HEAD
from fusedet.ops.fused_conv import FUSED_CONV
from fusedet.ops.pixel_attention import PIXEL_ATTENTION
from fusedet.ops.pixel_stem import PIXEL_STEM
from fusedet.ops.sigmoid_mul import SIGMOID_MUL

OPERATORS = {
    operator.name: operator
    for operator in (
        SIGMOID_MUL,
        FUSED_CONV,
        PIXEL_STEM,
        PIXEL_ATTENTION,
        DETECT_HEAD,
    )
}
