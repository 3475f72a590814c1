"""Says which builds choose their layers' kernels by timing them."""

from collections.abc import Mapping

from fusedet.ops.fused_conv import FUSED_CONV
from fusedet.ops.tiled_conv import TILED_CONV
from fusedet.spec.model import ModelSpec
from fusedet.spec.options import BuildOptions


def may_time_kernels(options: BuildOptions, plugins: Mapping[str, str]) -> bool:
    """Level 0 is for quick builds."""
    is_wanted = options.recipe == "tuned" and options.optimization_level > 0
    return is_wanted and TILED_CONV.name in plugins


def has_kernels_to_time(spec: ModelSpec, options: BuildOptions, plugins: Mapping[str, str]) -> bool:
    """`options` are as a manifest stores them, with the recipe of `spec`."""
    return FUSED_CONV.name in spec.plugins and may_time_kernels(options, plugins)
