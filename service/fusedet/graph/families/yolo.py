"""Ultralytics' YOLO models for boxes, masks, poses and oriented boxes, in any form of export."""

import onnx
import onnx_graphsurgeon as gs

from fusedet.core.errors import ModelError
from fusedet.graph.changes import Changes
from fusedet.graph.editing import fresh_name
from fusedet.graph.families.base import Converted, ModelFamily, ModelSource
from fusedet.graph.importing import image_shape, import_graph
from fusedet.graph.loading import EXPORT_HINT, is_dynamically_quantised, metadata_value
from fusedet.graph.network import Network, fix_image_size
from fusedet.graph.passes import yolo_head as head
from fusedet.graph.passes.greyscale import accept_rgb
from fusedet.graph.passes.precision import to_fp32
from fusedet.graph.passes.shapes import make_batch_dynamic
from fusedet.graph.passes.yolo_extras import find_extras
from fusedet.spec.detector_io import DetectorIO
from fusedet.spec.options import GraphOptions, Recipe
from fusedet.spec.params import NmsParams
from fusedet.tasks.detections import DETECT

_RESERVED = {"images", "boxes", "scores", "selected_indices", "conf", "iou", "max_det"}
_RESERVED |= {"agnostic", "class_mask", "extras", "prototypes"}
# fusedet's names for tasks are those in the metadata of an Ultralytics export.
_TASK_OF_EXTRAS = {None: DETECT, "masks": "segment", "keypoints": "pose", "angle": "obb"}
_NOUNS = {
    DETECT: "a model that finds only boxes",
    "segment": "a segmentation model",
    "pose": "a pose model",
    "obb": "an oriented-box model",
    "classify": "a classifier",
}


class Yolo(ModelFamily):
    task, has_recipes = "detect", True

    def is_candidate(self, options: GraphOptions) -> bool:
        return options.task in _TASK_OF_EXTRAS.values() or super().is_candidate(options)

    def convert(self, source: ModelSource, recipe: Recipe) -> Converted:
        network = import_network(source.model, source.image_size, source.changes)
        if (wanted := source.options.task) not in (None, DETECT, task := _task_of(network)):
            raise ModelError(f"This is {_NOUNS[task]}. Change the task from {wanted} to {task}.")
        return Converted.from_detector(network, recipe, source.changes)


def import_network(
    model: onnx.ModelProto,
    image_size: tuple[int, int] | None = None,
    changes: Changes | None = None,
) -> Network:
    """Imports a YOLO export. Raises NoDetector if the model may be servable as another task."""
    changes = Changes() if changes is None else changes
    task = metadata_value(model, "task")
    if not isinstance(task, str) or task == DETECT:
        return _import(model, image_size, changes)
    what = _NOUNS.get(task, f"a model for the task '{task}'")
    if task not in _TASK_OF_EXTRAS.values():
        raise head.NoDetector(what)
    try:
        if _task_of(network := _import(model, image_size, changes)) == task:
            return network
    except head.NoDetector:
        pass
    except ModelError as error:  # It can still be served as plain tensors.
        raise head.NoDetector(f"{what} that fusedet cannot read ({error})") from error
    raise head.NoDetector(f"{what} with an unknown head")


def _task_of(network: Network) -> str:
    extras = network.layout.extras
    return _TASK_OF_EXTRAS[extras.kind if extras else None]


def _import(
    model: onnx.ModelProto, image_size: tuple[int, int] | None, changes: Changes
) -> Network:
    graph, metadata_size = import_graph(model, changes), metadata_value(model, "imgsz")
    if shape := image_shape(graph, image_size, metadata_size):
        return _read_detector(model, graph, shape, changes)
    if not (shape := image_shape(graph, image_size, metadata_size, channels=1)):
        raise head.NoDetector("a model whose input is not one RGB or greyscale image")
    try:
        return _read_detector(model, graph, shape, changes)
    except head.NoDetector:
        raise
    except ModelError as error:  # It can still be served as plain tensors.
        raise head.NoDetector(f"a greyscale model that cannot detect ({error})") from error


def _read_detector(
    model: onnx.ModelProto, graph: gs.Graph, input_shape: tuple[int, ...], changes: Changes
) -> Network:
    with changes.by("Remove EfficientNMS", graph):
        defaults, corners = head.remove_efficient_nms(graph) or (NmsParams(), None)
    head.require_scores(graph)
    if is_dynamically_quantised(model):
        raise ModelError(
            "The model is dynamically quantised, so one image's answer would depend on the others "
            "in its batch, and TensorRT cannot run it. Give the export that it was made from."
        )
    if 0 in input_shape:
        raise ModelError("The model takes any size and names none. Choose one with --imgsz H,W.")
    to_fp32(graph)
    for tensor in graph.tensors().values():
        if tensor.name in _RESERVED:
            tensor.name = fresh_name(tensor.name)
    graph.inputs[0].name = "images"
    fix_image_size(graph, input_shape, changes)
    if is_grey := input_shape[1] == 1:
        accept_rgb(graph)
    rows, thresholds = head.rows_without_nms(graph), head.exported_thresholds(graph)
    extras = find_extras(graph, join := head.find_head(graph))
    is_oriented = extras and extras.layout.kind == "angle"
    with changes.by("End in boxes and scores", graph):
        others = extras.as_outputs(graph) if extras else {}
        head.end_in_boxes_and_scores(graph, join, is_oriented or corners, others)
    if not make_batch_dynamic(graph):
        if extras:  # It can still be served as plain tensors.
            raise head.NoDetector("a model whose batch size is built into it")
        raise ModelError(
            "The model's batch size is built into it in a way that fusedet cannot undo. "
            f"Export it from an unmodified Ultralytics model: {EXPORT_HINT}"
        )
    _, anchors, classes = graph.outputs[1].shape
    layout = DetectorIO(
        height=input_shape[2],
        width=input_shape[3],
        classes=classes,
        candidates=anchors,
        from_greyscale=is_grey,
        extras=extras.layout if extras else None,
    )
    if rows and "'agnostic_nms': True" in str(metadata_value(model, "args")):
        defaults = NmsParams(agnostic_nms=True)
    return Network(graph, layout, defaults, rows, thresholds)
