"""Assembles an architecture with TensorRT's layer API."""

from typing import Any

import numpy as np

from fusedet.graph.families.architectures import CLASSIFIERS, INPUT, OUTPUT
from fusedet.repository.weights import Weights
from fusedet.spec.options import Architecture, Precision
from fusedet.spec.tensor_io import Shape


def assemble(
    trt: Any, network: Any, arch: Architecture, weights: Weights, shape: Shape, precision: Precision
) -> list[np.ndarray]:
    """Adds the layers to `network`. Keep the returned weights alive until the build ends."""
    half = precision == "fp16"
    layers = _TensorRtLayers(trt, network, np.float16 if half else np.float32)
    x = network.add_input(INPUT, trt.float32, (-1, *shape))
    if half:
        x = network.add_cast(x, trt.float16).get_output(0)
    x = CLASSIFIERS[arch].assemble(layers, weights, x)
    if half:
        x = network.add_cast(x, trt.float32).get_output(0)
    x.name = OUTPUT
    network.mark_output(x)
    return layers.arrays


class _TensorRtLayers:
    def __init__(self, trt: Any, network: Any, dtype: type[np.floating]) -> None:
        self._trt, self._network, self._dtype = trt, network, dtype
        self.arrays: list[np.ndarray] = []

    def _weights(self, values: np.ndarray) -> Any:
        self.arrays.append(np.ascontiguousarray(values, self._dtype))
        return self._trt.Weights(self.arrays[-1])

    def convolve(self, x: Any, weights: np.ndarray, stride: int) -> Any:
        out, _, size, _ = weights.shape
        layer = self._network.add_convolution_nd(x, out, (size, size), self._weights(weights))
        return _windowed(layer, size, stride)

    def scale(self, x: Any, scale: np.ndarray, shift: np.ndarray) -> Any:
        factors = map(self._weights, (shift, scale, np.ones_like(scale)))  # the last is the power
        return self._network.add_scale(x, self._trt.ScaleMode.CHANNEL, *factors).get_output(0)

    def relu(self, x: Any) -> Any:
        return self._network.add_activation(x, self._trt.ActivationType.RELU).get_output(0)

    def add(self, a: Any, b: Any) -> Any:
        return self._network.add_elementwise(a, b, self._trt.ElementWiseOperation.SUM).get_output(0)

    def max_pool(self, x: Any, size: int, stride: int) -> Any:
        layer = self._network.add_pooling_nd(x, self._trt.PoolingType.MAX, (size, size))
        return _windowed(layer, size, stride)

    def global_average_pool(self, x: Any) -> Any:
        rows_and_columns, mean = 1 << 2 | 1 << 3, self._trt.ReduceOperation.AVG
        return self._network.add_reduce(x, mean, rows_and_columns, False).get_output(0)

    def linear(self, x: Any, weights: np.ndarray, bias: np.ndarray) -> Any:
        network, operation = self._network, self._trt.MatrixOperation
        matrix, row = (
            network.add_constant(each.shape, self._weights(each)).get_output(0)
            for each in (weights, bias[None])
        )
        product = network.add_matrix_multiply(x, operation.NONE, matrix, operation.TRANSPOSE)
        return self.add(product.get_output(0), row)


def _windowed(layer: Any, size: int, stride: int) -> Any:
    layer.stride_nd, layer.padding_nd = (stride, stride), (size // 2, size // 2)
    return layer.get_output(0)
