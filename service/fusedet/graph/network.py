"""A detector in the form that the passes rewrite: FP32 `images` to `boxes` and `scores`."""

from dataclasses import dataclass, field

import numpy as np
import onnx_graphsurgeon as gs

from fusedet.core.errors import ModelError
from fusedet.graph.changes import Changes
from fusedet.graph.editing import BATCH
from fusedet.graph.exporting import ONNXRUNTIME_ERRORS
from fusedet.graph.passes.padding import merge_zero_pads
from fusedet.graph.passes.shapes import freeze
from fusedet.spec.detector_io import DetectorIO
from fusedet.spec.params import NmsParams


@dataclass
class Network:
    """A pass that changes the graph's inputs or outputs must update `layout` to match."""

    graph: gs.Graph
    layout: DetectorIO
    defaults: NmsParams
    rows: int | None = None  # detections per image, if the export is NMS-free
    exported_thresholds: dict[str, int | float] = field(default_factory=dict)

    def change_layout(self, **changes: object) -> None:
        self.layout = self.layout.model_copy(update=changes)

    def add_parameter_inputs(self) -> dict[str, gs.Variable]:
        """Adds a graph input for each request parameter, such as `conf`, and returns them."""
        inputs = {
            name: gs.Variable(
                name, np.dtype(spec.dtype), [BATCH, *spec.shape] if spec.batched else spec.shape
            )
            for name, spec in self.layout.parameter_inputs().items()
        }
        self.graph.inputs.extend(inputs.values())
        return inputs


def fix_image_size(graph: gs.Graph, shape: tuple[int, ...], changes: Changes) -> None:
    """Makes the input's shape static, then folds the constants and pads that depend on it."""
    try:
        with changes.by("Fold constants, computed pads among them", graph):
            freeze(graph, shape)
    except ONNXRUNTIME_ERRORS as error:
        raise ModelError(
            f"The model does not run on a {shape[2]} x {shape[3]} image. Its size "
            f"must be a multiple of its stride (usually 32): {error}"
        ) from error
    with changes.by("Merge zero pads into convolutions", graph):
        merge_zero_pads(graph)
