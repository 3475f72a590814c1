"""A custom operator as the Python side knows it. Its GPU side is in plugins/operators."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import onnx
import onnx.parser

DOMAIN = "fusedet"


@dataclass(frozen=True)
class Definition:
    """A computation in ONNX's text syntax, using only operators that opsets 13 on spell alike."""

    inputs: Sequence[str]
    outputs: Sequence[str]
    body: str

    def to_function(self, name: str, opset: int) -> onnx.FunctionProto:
        function = onnx.parser.parse_function(
            f'<domain: "{DOMAIN}", opset_import: ["": {opset}]> '
            f"unnamed ({', '.join(self.inputs)}) => ({', '.join(self.outputs)}) {{ {self.body} }}"
        )
        function.name = name
        return function


@dataclass(frozen=True)
class Operator:
    name: str
    version: str
    # The meaning of a node with these attributes, which ONNX Runtime runs.
    define: Callable[[Mapping[str, Any]], Definition]
    # Trailing constant inputs that the plugin takes as attributes, so that it can repack them.
    stored_inputs: tuple[str, ...] = ()
    # Whether it reads FP16 feature maps but gives FP32 results.
    widens: bool = False


def _constant(name: str, kind: str, values: Sequence[float]) -> str:
    listed = ", ".join(map(str, values))
    return f"{name} = Constant <value = {kind}[{len(values)}] {{{listed}}}> ()\n"


def ints(name: str, *values: int) -> str:
    return _constant(name, "int64", [int(value) for value in values])


def floats(name: str, *values: float) -> str:
    return _constant(name, "float", [float(value) for value in values])


def slice_of(name: str, tensor: str, axis: int, start: int, end: int) -> str:
    return (
        ints(f"{name}_start", start)
        + ints(f"{name}_end", end)
        + ints(f"{name}_axis", axis)
        + f"{name} = Slice ({tensor}, {name}_start, {name}_end, {name}_axis)\n"
    )


def reshaped(name: str, tensor: str, *shape: int) -> str:
    return ints(f"{name}_shape", *shape) + f"{name} = Reshape ({tensor}, {name}_shape)\n"


def silu(name: str, tensor: str) -> str:
    return f"{name}_gate = Sigmoid ({tensor})\n{name} = Mul ({tensor}, {name}_gate)\n"
