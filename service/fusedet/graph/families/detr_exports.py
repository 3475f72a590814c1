"""RT-DETR, D-FINE, RF-DETR and their relatives, as their own tools export them to ONNX."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import onnx
import onnx_graphsurgeon as gs
from pydantic import BaseModel, PositiveInt, ValidationError

from fusedet.core.errors import ModelError, WrongFamily
from fusedet.graph.editing import add_node, constant, fresh_name, redirect, tidy
from fusedet.graph.families.base import Converted, ModelFamily, ModelSource
from fusedet.graph.importing import image_shape, import_graph
from fusedet.graph.loading import is_dynamically_quantised, metadata_value
from fusedet.graph.network import Network, fix_image_size
from fusedet.graph.passes import detr_head
from fusedet.graph.passes.precision import to_fp32
from fusedet.graph.passes.shapes import with_dynamic_batch
from fusedet.graph.recipes import tune_transformer
from fusedet.spec.detector_io import DetectorIO
from fusedet.spec.detr import DetrExport, DetrSettings
from fusedet.spec.model import UNUSED_LABEL
from fusedet.spec.options import Recipe
from fusedet.spec.params import NmsParams
from fusedet.spec.tensor_io import Level, Preprocessing, Spread

_ZERO_TO_ONE = DetrSettings(antialias=True, mean=(0, 0, 0), std=(1, 1, 1))
_IMAGENET = Preprocessing()
_RT_DETR_SIZE = 640, 640
_SMALLEST_PATCH = 8
_OTHER_INPUTS = ("pixel_mask", "orig_target_sizes")


class _Form(NamedTuple):
    """What one tool's exports have in common."""

    family: str
    usual: DetrSettings
    find_head: Callable[[gs.Graph, dict[str, gs.Tensor], DetrSettings], detr_head.Head | None]
    reads_patches: bool = False  # Whether that family's backbone is a vision transformer.


_ULTRALYTICS = _Form(
    "RT-DETR, from Ultralytics",
    DetrSettings(antialias=False).over(_ZERO_TO_ONE),
    lambda graph, _outputs, _settings: detr_head.ultralytics_head(graph),
)
_AUTHORS = _Form(
    "RT-DETR or D-FINE, from its authors' script",
    _ZERO_TO_ONE,
    lambda _graph, outputs, _settings: detr_head.before_ranking(outputs["boxes"], has_corners=True),
)
_TRANSFORMERS = _Form(
    "RT-DETR or D-FINE, from transformers",
    DetrSettings(scores="sigmoid").over(_ZERO_TO_ONE),
    lambda graph, out, how: detr_head.from_logits(graph, out["pred_boxes"], out["logits"], how),
)
_ROBOFLOW = _Form(
    "RF-DETR",
    DetrSettings(antialias=False, mean=_IMAGENET.mean, std=_IMAGENET.std, scores="sigmoid"),
    lambda graph, out, how: detr_head.from_logits(graph, out["dets"], out["labels"], how),
    reads_patches=True,
)


class _RoboflowMetadata(BaseModel):
    """What later versions of rfdetr record in an export."""

    means: tuple[Level, Level, Level]
    stds: tuple[Spread, Spread, Spread]
    resize_antialias: bool = False
    class_id_to_name: dict[int, str] = {}
    num_select: PositiveInt

    @property
    def settings(self) -> DetrSettings:
        return DetrSettings(
            antialias=self.resize_antialias, mean=self.means, std=self.stds, scores="sigmoid"
        )


class DetrExports(ModelFamily):
    task, has_recipes = "detect", True

    def convert(self, source: ModelSource, recipe: Recipe) -> Converted:
        options = source.options
        if not (form := _form_of(source.model)):
            if options.detr:
                raise ModelError(
                    f"{source.path} is not a transformer detector that fusedet can read. "
                    "Remove [detr] from model.toml."
                )
            raise WrongFamily("This is not a transformer detector.")
        try:
            return _convert(source, form, recipe)
        except ModelError as error:
            # A YOLO with such attention in its backbone looks like Ultralytics' RT-DETR at first.
            if options.detr or (options.task and form is not _ULTRALYTICS):
                raise
            rejection = WrongFamily(str(error))  # It can still be served as plain tensors.
            rejection.what = f"a transformer detector that cannot detect ({error})"
            raise rejection from error


def _form_of(model: onnx.ModelProto) -> _Form | None:
    graph = model.graph
    inputs = {each.name for each in graph.input} - {each.name for each in graph.initializer}
    outputs = {each.name for each in graph.output}
    if inputs - {"pixel_mask"} == {"pixel_values"} and outputs >= {"logits", "pred_boxes"}:
        return None if "pred_masks" in outputs else _TRANSFORMERS
    if inputs == {"images", "orig_target_sizes"} and outputs == {"labels", "boxes", "scores"}:
        return _AUTHORS
    if len(inputs) != 1 or not detr_head.selects_queries_first(n.op_type for n in graph.node):
        return None
    if outputs == {"dets", "labels"}:
        return _ROBOFLOW
    return _ULTRALYTICS if metadata_value(model, "task") and outputs == {"output0"} else None


def _convert(source: ModelSource, form: _Form, recipe: Recipe) -> Converted:
    if is_dynamically_quantised(source.model):
        raise ModelError("It is dynamically quantised. Give the export that it was made from.")
    graph, changes = import_graph(source.model, source.changes), source.changes
    names, metadata = [each.name for each in graph.outputs], _roboflow_metadata(source.model)
    others = [each for each in graph.inputs if each.name in _OTHER_INPUTS]
    graph.inputs = [each for each in graph.inputs if each.name not in _OTHER_INPUTS]
    to_fp32(graph)
    export = _read_settings(graph, form, source.options.detr, metadata)
    shape = _input_shape(graph, source)
    if 0 in shape:
        if export.family != _TRANSFORMERS.family:
            raise ModelError("It takes any size and names none. Choose one with --imgsz H,W.")
        shape = (*shape[:2], *_RT_DETR_SIZE)
        export = export.model_copy(update={"assumes_size": True})
    batch, _, height, width = shape
    for each in others:  # Ones say that no pixel is padding, and ask for boxes in fractions.
        sizes = (height, width) if each.name == "pixel_mask" else (2,)
        each.to_constant(np.ones((batch, *sizes), each.dtype))
    for tensor in graph.tensors().values():
        if tensor.name and "/" not in tensor.name:  # Such a name could be one of the engine's own.
            tensor.name = fresh_name(tensor.name)
    graph.inputs[0].name = "images"
    fix_image_size(graph, shape, changes)

    with changes.by("End in boxes and scores", graph):
        head = form.find_head(graph, dict(zip(names, graph.outputs, strict=True)), export.settings)
        if not head:
            raise ModelError("Its boxes and scores cannot be found. Export it unmodified.")
        detr_head.end_in_boxes_and_scores(graph, head, height, width)
    with changes.by("Normalise the image", graph):
        _normalise(graph, export.settings)
    # TensorRT 8.6 cannot compile the first layer of RF-DETR's decoder once it ends in a plugin.
    if recipe == "tuned" and form is not _ROBOFLOW:
        tune_transformer(graph, changes)
    _, queries, classes = graph.outputs[1].shape
    if not (dynamic := with_dynamic_batch(graph, ranks_rows=True)):
        raise ModelError(
            "Its batch size is built into it in a way that fusedet cannot undo. "
            "Export it with a batch size of 1, or a dynamic one."
        )
    layout = DetectorIO(
        height=height,
        width=width,
        classes=classes,
        candidates=queries,
        stretches=True,
        unused_label=UNUSED_LABEL,
        detr=export,
    )
    rows = min(metadata.num_select, queries) if metadata else head.rows
    network = Network(dynamic, layout, NmsParams(), rows)
    converted = Converted.from_transformer(network, recipe, changes)
    if not (metadata and (by_id := metadata.class_id_to_name)):
        return converted
    return replace(converted, names=tuple(by_id.get(at, UNUSED_LABEL) for at in range(classes)))


def _roboflow_metadata(model: onnx.ModelProto) -> _RoboflowMetadata | None:
    text = next((e.value for e in model.metadata_props if e.key == "rfdetr_inference"), None)
    try:
        return _RoboflowMetadata.model_validate_json(text) if text else None
    except ValidationError as error:
        raise ModelError("Its rfdetr_inference metadata is not valid. Export it again.") from error


def _input_shape(graph: gs.Graph, source: ModelSource) -> tuple[int, ...]:
    (images,) = graph.inputs
    if len(images.shape or ()) == 4 and isinstance(images.shape[1], str):
        images.shape[1] = 3  # Optimum leaves even the number of channels free.
    shape = image_shape(graph, source.image_size, metadata_value(source.model, "imgsz"))
    if not shape or images.dtype != np.float32:
        raise ModelError("Its input is not one RGB image of floating-point values.")
    return shape


def _read_settings(
    graph: gs.Graph, form: _Form, given: DetrSettings | None, metadata: _RoboflowMetadata | None
) -> DetrExport:
    """Assumes a family's usual settings only if the network is of that family.

    Other families share each tool's names for inputs and outputs, but not its settings.
    """
    given = (given or DetrSettings()).over(metadata.settings if metadata else DetrSettings())
    usual = form.usual.model_dump(exclude_none=True)
    if given.scores and "scores" not in usual:
        raise ModelError("It computes its own scores. Remove `scores` from [detr] in model.toml.")
    missing = {key: value for key, value in usual.items() if getattr(given, key) is None}
    export = DetrExport(family=form.family, given=given, assumed=DetrSettings(**missing))
    if metadata or _is_of_family(graph, form):
        return export
    if needed := [key for key in missing if key != "antialias"]:
        raise ModelError(
            "Its family is not one that fusedet knows. To detect with it, "
            f"set {', '.join(needed)} under [detr] in model.toml."
        )
    return export.model_copy(update={"family": "a relative of DETR"})


def _is_of_family(graph: gs.Graph, form: _Form) -> bool:
    readers = [node for node in graph.inputs[0].outputs if node.op != "Shape"]
    while len(readers) == 1 and readers[0].op in ("Cast", "Pad", "Identity"):
        readers = [node for node in readers[0].outputs[0].outputs if node.op != "Shape"]
    return (
        [node.op for node in readers] == ["Conv"]
        and (min(readers[0].attrs.get("strides", [1])) >= _SMALLEST_PATCH) == form.reads_patches
        and detr_head.selects_queries_first(node.op for node in graph.nodes)
    )


def _normalise(graph: gs.Graph, settings: DetrSettings) -> None:
    if (settings.mean, settings.std) == (_ZERO_TO_ONE.mean, _ZERO_TO_ONE.std):
        return
    (images,) = graph.inputs
    mean, std = (np.reshape(each or (), (1, 3, 1, 1)) for each in (settings.mean, settings.std))
    normal = gs.Variable(fresh_name("normalised"), images.dtype, images.shape)
    redirect(graph, images, normal)
    centred = add_node(graph, "Sub", [images, constant(mean, np.float32)], images.shape)
    add_node(graph, "Mul", [centred, constant(1 / std, np.float32)]).inputs[0].outputs = [normal]
    tidy(graph)
