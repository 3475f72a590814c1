"""Assembles DETR (Carion et al., 2020) from transformers' weights, as a detector in ONNX."""

import itertools
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from fusedet.core.errors import ModelError
from fusedet.graph.editing import BATCH
from fusedet.graph.families.architectures import batch_norm_factors, conv_window
from fusedet.graph.families.base import Converted, ModelFamily, ModelSource
from fusedet.graph.network import Network
from fusedet.graph.writer import Writer
from fusedet.ops.multi_head_attention import HEAD_DEPTH, MULTI_HEAD_ATTENTION
from fusedet.ops.resnet_stem import RESNET_STEM
from fusedet.repository.weights import Weights, read_weights
from fusedet.spec.detector_io import DetectorIO
from fusedet.spec.model import UNUSED_LABEL
from fusedet.spec.options import GraphOptions, Recipe
from fusedet.spec.params import NmsParams
from fusedet.spec.tensor_io import Preprocessing

_IMAGE_SIZE = 800, 800
_HEADS, _STRIDE = 8, 32
# The parameters' names differ between versions of transformers, and between its two backbones.
_RENAMES = (
    (r"^model\.", ""),
    (r"^backbone\.(conv_encoder\.)?model\.", "backbone."),
    (r"embedder\.embedder\.convolution", "conv1"),
    (r"embedder\.embedder\.normalization", "bn1"),
    (r"encoder\.stages\.(\d)\.layers", lambda found: f"layer{int(found[1]) + 1}"),
    (r"layer\.(\d)\.convolution", lambda found: f"conv{int(found[1]) + 1}"),
    (r"layer\.(\d)\.normalization", lambda found: f"bn{int(found[1]) + 1}"),
    (r"shortcut\.convolution", "downsample.0"),
    (r"shortcut\.normalization", "downsample.1"),
    (r"\.o_proj\.", ".out_proj."),
    (r"\.mlp\.fc", ".fc"),
)


class Detr(ModelFamily):
    task, architectures, has_recipes = "detect", ("detr",), True

    def is_candidate(self, options: GraphOptions) -> bool:
        return options.arch in self.architectures

    def convert(self, source: ModelSource, recipe: Recipe) -> Converted:
        if source.options.task not in (None, self.task) or source.options.shapes:
            raise ModelError(f"{source.path} is DETR, a detector. Leave out --task and --shape.")
        network = assemble_detr(read_weights(source.path), source.image_size, recipe == "tuned")
        return Converted.from_transformer(network, recipe, source.changes)


def assemble_detr(weights: Weights, image_size: tuple[int, int] | None, is_tuned: bool) -> Network:
    """Builds DETR's graph. The numbers of layers, queries and classes come from the weights."""
    height, width = image_size or _IMAGE_SIZE
    renamed = Weights(weights.path, {_canonical_name(n): v for n, v in weights.tensors.items()})
    detr = _Assembler(renamed, is_tuned)
    grid = -(-height // _STRIDE), -(-width // _STRIDE)
    positions = detr.writer.constant(_sine_positions(*grid, detr.width))
    memory = detr.encode(detr.backbone("images"), positions)
    hidden = detr.decode(memory, positions)
    outputs = {"boxes": detr.boxes(hidden, width, height), "scores": detr.scores(hidden)}
    renamed.require_all_taken("detr")

    layout = DetectorIO(
        height=height,
        width=width,
        classes=detr.classes,
        candidates=detr.queries,
        pixels="packed" if is_tuned else "planes",
        stretches=True,
        unused_label=UNUSED_LABEL,
    )
    images = layout.inputs()["images"]
    model = detr.writer.model({"images": [BATCH, *images.shape]}, dict.fromkeys(outputs.values()))
    graph = gs.import_onnx(onnx.shape_inference.infer_shapes(model))
    graph.inputs[0].dtype = np.dtype(images.dtype)
    for output, name in zip(graph.outputs, outputs, strict=True):
        output.name = name
    return Network(graph, layout, NmsParams(), rows=detr.queries)


def _canonical_name(name: str) -> str:
    for pattern, replacement in _RENAMES:
        name = re.sub(pattern, replacement, name)
    return name


def _sine_positions(rows: int, columns: int, width: int) -> np.ndarray:
    """Position embeddings [1, rows * columns, width]. The first half encodes the row."""
    periods = 10_000 ** (np.arange(width // 4) * 4 / width)

    def waves(count: int) -> np.ndarray:
        angles = (np.arange(1, count + 1) / count * 2 * np.pi)[:, None] / periods
        return np.stack([np.sin(angles), np.cos(angles)], -1).reshape(count, -1)

    halves = np.broadcast_arrays(waves(rows)[:, None], waves(columns)[None])
    return np.concatenate(halves, -1).reshape(1, rows * columns, width)


class _Assembler:
    """Adds DETR's layers to a `Writer`. The methods take and return the names of tensors."""

    def __init__(self, weights: Weights, is_tuned: bool) -> None:
        self.writer, self._weights, self._is_tuned = Writer(), weights, is_tuned
        self._op: Callable[..., Any] = self.writer.op
        self.width = self._count("input_projection.bias")
        self.queries = self._count("query_position_embeddings.weight") // self.width
        self.classes = self._count("class_labels_classifier.bias") - 1

    def backbone(self, images: str) -> str:
        """A ResNet of bottleneck blocks, projected to [batch, positions, width]."""
        op, x, channels = self._op, self._stem(images), 64
        for stage in range(4):
            for index, name in enumerate(self._layers(f"backbone.layer{stage + 1}", "conv1")):
                stride = 2 if stage and not index else 1
                x, channels = self._bottleneck(x, name, channels, 64 << stage, stride), 256 << stage
        kernels = self._weights.take("input_projection.weight", self.width, channels, 1, 1)
        bias = self._weights.take("input_projection.bias", self.width)
        x = op("Conv", x, kernels, bias, **conv_window(1, 1))
        return op("Transpose", op("Reshape", x, [0, self.width, -1]), perm=[0, 2, 1])

    def encode(self, x: str, positions: str) -> str:
        for name in self._layers("encoder.layers", "fc1"):
            with_positions = self._op("Add", x, positions)
            x = self._feed_forward(
                self._attend(x, f"{name}.self_attn", with_positions, with_positions, x), name
            )
        return x

    def decode(self, memory: str, positions: str) -> str:
        op, shape = self._op, (1, self.queries, self.width)
        queries = self.writer.constant(
            self._weights.take("query_position_embeddings.weight", *shape)
        )
        # Expanded to the batch size here, since TensorRT's fused attention cannot broadcast it.
        batch = op("Slice", op("Shape", memory), [0], [1])
        x = op("Expand", np.zeros(shape), op("Concat", batch, list(shape[1:]), axis=0))
        keys = op("Add", memory, positions)
        for name in self._layers("decoder.layers", "fc1"):
            with_positions = op("Add", x, queries)
            x = self._attend(x, f"{name}.self_attn", with_positions, with_positions, x)
            x = self._attend(x, f"{name}.encoder_attn", op("Add", x, queries), keys, memory)
            x = self._feed_forward(x, name)
        return self._normalize(x, "decoder.layernorm")

    def boxes(self, x: str, width: int, height: int) -> str:
        """Adds the box head, which gives corners in the input's pixels."""
        op = self._op
        for index in range(2):
            x = op("Relu", self._linear(x, f"bbox_predictor.layers.{index}"))
        centres, sizes = self.writer.split(
            op("Sigmoid", self._linear(x, "bbox_predictor.layers.2")), [2, 2], axis=2
        )
        halves = op("Mul", sizes, 0.5)
        corners = op("Concat", op("Sub", centres, halves), op("Add", centres, halves), axis=2)
        return op("Mul", corners, np.array([width, height, width, height], float))

    def scores(self, x: str) -> str:
        """Adds the class head. Each query keeps only its best class other than "no object"."""
        op = self._op
        probabilities = op("Softmax", self._linear(x, "class_labels_classifier"), axis=2)
        objects = op("Slice", probabilities, [0], [self.classes], [2])
        _, best = op("TopK", objects, [1], outputs=2, axis=2)
        numbers = np.arange(self.classes, dtype=float)
        is_best = op("Equal", op("Cast", best, to=onnx.TensorProto.FLOAT), numbers)
        return op("Where", is_best, objects, 0.0)

    def _stem(self, images: str) -> str:
        imagenet, op = Preprocessing(), self._op
        weights = self._folded("backbone.conv1", "backbone.bn1", (3, 64), 7)
        if self._is_tuned:
            levels = {"mean": imagenet.mean, "std": imagenet.std}
            return self.writer.custom(RESNET_STEM, images, *weights, **levels)
        mean, std = (np.reshape(each, (1, 3, 1, 1)) for each in (imagenet.mean, imagenet.std))
        x = op("Conv", op("Mul", op("Sub", images, mean), 1 / std), *weights, **conv_window(7, 2))
        return op("MaxPool", op("Relu", x), **conv_window(3, 2))

    def _bottleneck(self, x: str, name: str, channels: int, inner: int, stride: int) -> str:
        op, y = self._op, x
        shapes = ((channels, inner), 1, 1), ((inner, inner), 3, stride), ((inner, 4 * inner), 1, 1)
        for number, shape in enumerate(shapes, 1):
            y = self._convolve(y, f"{name}.conv{number}", f"{name}.bn{number}", *shape)
            y = op("Relu", y) if number < 3 else y
        if channels != 4 * inner:
            parts = f"{name}.downsample.0", f"{name}.downsample.1"
            x = self._convolve(x, *parts, (channels, 4 * inner), 1, stride)
        return op("Relu", op("Add", x, y))

    def _convolve(
        self, x: str, conv: str, norm: str, channels: tuple[int, int], size: int, stride: int
    ) -> str:
        weights = self._folded(conv, norm, channels, size)
        return self._op("Conv", x, *weights, **conv_window(size, stride))

    def _folded(
        self, conv: str, norm: str, channels: tuple[int, int], size: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """A convolution's kernels and bias, with its batch norm folded in."""
        kernels = self._weights.take(f"{conv}.weight", channels[1], channels[0], size, size)
        scale, shift = batch_norm_factors(self._weights, norm, channels[1])
        return kernels * scale[:, None, None, None], shift

    def _attend(self, x: str, name: str, queries: str, keys: str, values: str) -> str:
        # Scaled before the product, which keeps it within FP16's range.
        mixed = self._mix(
            self._linear(queries, f"{name}.q_proj", scale=(self.width // _HEADS) ** -0.5),
            self._linear(keys, f"{name}.k_proj"),
            self._linear(values, f"{name}.v_proj"),
        )
        summed = self._op("Add", x, self._linear(mixed, f"{name}.out_proj"))
        return self._normalize(summed, f"{name}_layer_norm")

    def _mix(self, queries: str, keys: str, values: str) -> str:
        op, depth = self._op, self.width // _HEADS
        if self._is_tuned and depth == HEAD_DEPTH:
            inputs = queries, keys, values
            return self.writer.custom(MULTI_HEAD_ATTENTION, *inputs, heads=_HEADS, scale=1.0)

        def heads(tokens: str, order: list[int]) -> str:
            return op("Transpose", op("Reshape", tokens, [0, 0, _HEADS, depth]), perm=order)

        logits = op("MatMul", heads(queries, [0, 2, 1, 3]), heads(keys, [0, 2, 3, 1]))
        mixed = op("MatMul", op("Softmax", logits, axis=3), heads(values, [0, 2, 1, 3]))
        return op("Reshape", op("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, self.width])

    def _feed_forward(self, x: str, name: str) -> str:
        hidden = self._op("Relu", self._linear(x, f"{name}.fc1"))
        y = self._linear(hidden, f"{name}.fc2", inputs=self._count(f"{name}.fc1.bias"))
        return self._normalize(self._op("Add", x, y), f"{name}.final_layer_norm")

    def _linear(self, x: str, name: str, inputs: int | None = None, scale: float = 1) -> str:
        bias = self._weights.take(f"{name}.bias", -1)
        matrix = self._weights.take(f"{name}.weight", len(bias), inputs or self.width)
        return self._op("Add", self._op("MatMul", x, matrix.T * scale), bias * scale)

    def _normalize(self, x: str, name: str) -> str:
        gain, bias = (self._weights.take(f"{name}.{p}", self.width) for p in ("weight", "bias"))
        return self._op("LayerNormalization", x, gain, bias, axis=-1)

    def _layers(self, prefix: str, part: str) -> Iterator[str]:
        names = (f"{prefix}.{index}" for index in itertools.count())
        self._count(f"{prefix}.0.{part}.weight")
        return itertools.takewhile(lambda n: f"{n}.{part}.weight" in self._weights.tensors, names)

    def _count(self, name: str) -> int:
        if name not in self._weights.tensors:
            raise ModelError(
                f"{self._weights.path} has no tensor {name}. Give the weights of transformers' "
                "DetrForObjectDetection, with a ResNet-50 or ResNet-101 backbone."
            )
        return self._weights.tensors[name].size
