"""Writes small ONNX models node by node."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from fusedet.ops.operator import DOMAIN, Operator

Shapes = Mapping[str, Sequence[int | str] | None]


class Writer:
    def __init__(self, opset: int = 17, dtype: type[np.floating] = np.float32) -> None:
        self._opset, self._dtype = opset, dtype
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._names, self._random = (f"t{n}" for n in itertools.count()), np.random.default_rng(0)

    def constant(self, values: Any, dtype: type[np.generic] | None = None) -> str:
        array, name = np.asarray(values), next(self._names)
        array = array.astype(dtype or (self._dtype if array.dtype.kind == "f" else np.int64))
        self._constants.append(numpy_helper.from_array(array, name))
        return name

    def op(self, kind: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> Any:
        """Adds a node and returns its output's name, or a list. Inputs are names or constants."""
        names = [next(self._names) for _ in range(outputs)]
        read = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        self._nodes.append(helper.make_node(kind, read, names, **attributes))
        return names[0] if outputs == 1 else names

    def custom(self, operator: Operator, *inputs: Any, **attributes: Any) -> str:
        attributes |= operator.plugin_id
        return self.op(operator.name, *inputs, domain=DOMAIN, **attributes)

    def split(self, x: str, sizes: list[int], axis: int = 1) -> list[str]:
        if self._opset < 13:
            return self.op("Split", x, outputs=len(sizes), axis=axis, split=sizes)
        return self.op("Split", x, sizes, outputs=len(sizes), axis=axis)

    def conv(
        self,
        x: str,
        channels: tuple[int, int],
        kernel: int = 1,
        stride: int = 1,
        groups: int = 1,
        linear_bias: float | None = None,
    ) -> str:
        """Adds a convolution with random weights, and SiLU unless `linear_bias` is given."""
        shape = (channels[1], channels[0] // groups, kernel, kernel)
        weights = self._random.normal(0, 1.6 / np.sqrt(np.prod(shape[1:])), shape)
        bias = self._random.normal(linear_bias or 0, 0.1, channels[1])
        sizes = {"kernel_shape": [kernel] * 2, "strides": [stride] * 2, "pads": [kernel // 2] * 4}
        y = self.op("Conv", x, weights, bias, outputs=1, group=groups, **sizes)
        return self.op("Mul", y, self.op("Sigmoid", y)) if linear_bias is None else y

    def model(self, inputs: Shapes, outputs: Shapes) -> onnx.ModelProto:
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(self._dtype))
        ins, outs = (
            [helper.make_tensor_value_info(name, kind, shape) for name, shape in each.items()]
            for each in (inputs, outputs)
        )
        graph = helper.make_graph(self._nodes, "sample", ins, outs, self._constants)
        versions = {"": self._opset} | {node.domain: 1 for node in self._nodes if node.domain}
        opsets = list(itertools.starmap(helper.make_opsetid, versions.items()))
        return helper.make_model(graph, ir_version=8, opset_imports=opsets)
