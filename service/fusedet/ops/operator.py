"""The Python side of a custom operator. The kit in plugins/include is its GPU side."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import onnx
import onnx.parser

DOMAIN = "fusedet"
Kind = Literal["ints", "floats", "string", "int", "float"]  # in the order of attributes.h
_REFERENCE = re.compile(r"\s*\((.*?)\)\s*=>\s*\((.*?)\)\s*\{(.*)\}\s*", re.DOTALL)


@dataclass(frozen=True)
class Definition:
    """A computation in ONNX's text syntax. It must be valid in every opset from 13 on."""

    inputs: Sequence[str]
    outputs: Sequence[str]
    body: str

    @classmethod
    def parse(cls, reference: str) -> "Definition":
        """Parses a declaration's reference, such as "(x) => (y) { y = Relu (x) }"."""
        if not (found := _REFERENCE.fullmatch(reference)):
            raise ValueError("write it as (x) => (y) { y = Relu (x) }")
        definition = cls(re.findall(r"\w+", found[1]), re.findall(r"\w+", found[2]), found[3])
        try:
            definition.to_function("checked", 17)
        except onnx.parser.ParseError as error:
            message = error.args[0]
            raise ValueError(message.decode() if isinstance(message, bytes) else message) from error
        return definition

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
    # Makes the reference implementation for a node's attributes, which ONNX Runtime runs.
    define: Callable[[Mapping[str, Any]], Definition]
    attributes: Mapping[str, Kind] = field(default_factory=dict)
    # Trailing constant inputs that the plugin takes as attributes, so that it can repack them.
    stored_inputs: tuple[str, ...] = ()
    # Whether it reads FP16 feature maps but gives FP32 results.
    widens: bool = False
    # Whether it is one of a detector's layers, so that the nodes before it run in FP16 too.
    is_layer: bool = False
    takes_half: bool = True
    # The positions of the inputs that stay FP32 when the others are FP16.
    fp32_inputs: tuple[int, ...] = ()
    elementwise: bool = False

    @property
    def plugin_id(self) -> dict[str, str]:
        """The attributes of a node by which TensorRT's parser finds the plugin."""
        return {"plugin_namespace": DOMAIN, "plugin_version": self.version}


# Each function below returns lines of a `Definition` body that compute the tensor `name`.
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
