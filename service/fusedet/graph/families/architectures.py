"""Classifiers that are assembled from weights alone. Each is described once, for any `Layers`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import onnx

from fusedet.graph.writer import Writer
from fusedet.repository.weights import Weights
from fusedet.spec.options import Architecture
from fusedet.spec.tensor_io import Preprocessing

INPUT, OUTPUT = "images", "logits"
_EPSILON = 1e-5


class Layers(Protocol):
    """Builds layers in ONNX or TensorRT, on that backend's tensors. Padding is half the kernel."""

    def convolve(self, x: Any, weights: np.ndarray, stride: int) -> Any: ...
    def scale(self, x: Any, scale: np.ndarray, shift: np.ndarray) -> Any: ...
    def relu(self, x: Any) -> Any: ...
    def add(self, a: Any, b: Any) -> Any: ...
    def max_pool(self, x: Any, size: int, stride: int) -> Any: ...
    def global_average_pool(self, x: Any) -> Any: ...
    def linear(self, x: Any, weights: np.ndarray, bias: np.ndarray) -> Any: ...


def batch_norm_factors(weights: Weights, name: str, channels: int) -> tuple[np.ndarray, np.ndarray]:
    """The per-channel scale and shift that are equivalent to a batch norm layer."""
    gain, bias, mean, variance = (
        weights.take(f"{name}.{part}", channels).astype(np.float64)
        for part in ("weight", "bias", "running_mean", "running_var")
    )
    scale = gain / np.sqrt(variance + _EPSILON)
    return scale, bias - mean * scale


def _resnet18(layers: Layers, weights: Weights, x: Any) -> Any:
    def conv_bn(x: Any, conv: str, norm: str, into: int, out: int, kernel: int, stride: int) -> Any:
        x = layers.convolve(x, weights.take(f"{conv}.weight", out, into, kernel, kernel), stride)
        return layers.scale(x, *batch_norm_factors(weights, norm, out))

    def block(x: Any, name: str, into: int, out: int) -> Any:
        stride = 1 if into == out else 2
        y = layers.relu(conv_bn(x, f"{name}.conv1", f"{name}.bn1", into, out, 3, stride))
        y = conv_bn(y, f"{name}.conv2", f"{name}.bn2", out, out, 3, 1)
        if into != out:
            x = conv_bn(x, f"{name}.downsample.0", f"{name}.downsample.1", into, out, 1, stride)
        return layers.relu(layers.add(x, y))

    x = layers.max_pool(layers.relu(conv_bn(x, "conv1", "bn1", 3, 64, 7, 2)), 3, 2)
    for stage, (into, out) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1):
        x = block(block(x, f"layer{stage}.0", into, out), f"layer{stage}.1", out, out)
    bias = weights.take("fc.bias", -1)
    return layers.linear(
        layers.global_average_pool(x), weights.take("fc.weight", len(bias), 512), bias
    )


@dataclass(frozen=True)
class ClassifierArchitecture:
    assemble: Callable[[Layers, Weights, Any], Any]
    image_size: tuple[int, int]
    preprocessing: Preprocessing


CLASSIFIERS: dict[Architecture, ClassifierArchitecture] = {
    # The preprocessing is that of timm/resnet18.a1_in1k.
    "resnet18": ClassifierArchitecture(
        _resnet18, (224, 224), Preprocessing(crop=0.95, interpolation="bicubic")
    ),
}


class _OnnxLayers:
    def __init__(self, writer: Writer) -> None:
        self._op: Callable[..., str] = writer.op

    def convolve(self, x: str, weights: np.ndarray, stride: int) -> str:
        return self._op("Conv", x, weights, **conv_window(weights.shape[-1], stride))

    def scale(self, x: str, scale: np.ndarray, shift: np.ndarray) -> str:
        return self._op("Add", self._op("Mul", x, scale[:, None, None]), shift[:, None, None])

    def relu(self, x: str) -> str:
        return self._op("Relu", x)

    def add(self, a: str, b: str) -> str:
        return self._op("Add", a, b)

    def max_pool(self, x: str, size: int, stride: int) -> str:
        return self._op("MaxPool", x, **conv_window(size, stride))

    def global_average_pool(self, x: str) -> str:
        return self._op("Flatten", self._op("GlobalAveragePool", x))

    def linear(self, x: str, weights: np.ndarray, bias: np.ndarray) -> str:
        return self._op("Gemm", x, weights, bias, transB=1)


def conv_window(size: int, stride: int) -> dict[str, list[int]]:
    """The ONNX attributes of a square convolution or pooling window."""
    return {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [size // 2] * 4}


def as_onnx(
    arch: Architecture, weights: Weights, image_size: tuple[int, int] | None
) -> onnx.ModelProto:
    """Assembles a classifier from its weights as an ONNX model."""
    writer, architecture = Writer(), CLASSIFIERS[arch]
    architecture.assemble(_OnnxLayers(writer), weights, INPUT)
    weights.require_all_taken(arch)
    size = image_size or architecture.image_size
    model = writer.model({INPUT: (1, 3, *size)}, {OUTPUT: None})
    model.graph.node[-1].output[0] = OUTPUT
    return model
