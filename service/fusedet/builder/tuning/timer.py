"""Finds a layer's fastest kernel, and times each distinct shape only once."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import onnx

from fusedet.builder.tuning.chains import Layer
from fusedet.builder.tuning.standard_layers import as_fp16_model
from fusedet.builder.tuning.tactics import candidates
from fusedet.ops.elementwise import SIGMOID_MUL
from fusedet.ops.tiled_conv import TILED_CONV, Tactic

# As `Library.time`: an operator, its attributes, the shapes of inputs and output, and its tactics.
TimeOperator = Callable[[str, Mapping[str, Any], list[list[int]], list[int], int], Sequence[float]]
TimeEngine = Callable[[onnx.ModelProto, int], float]


class Timing(NamedTuple):
    microseconds: float
    tactic: Tactic | None = None


class Timer:
    """Times are in microseconds, and are infinite for what cannot run on this GPU."""

    def __init__(self, time_operator: TimeOperator, time_engine: TimeEngine) -> None:
        self._time_operator, self._time_engine = time_operator, time_engine
        self._known = dict[str, Timing]()

    def best(self, layer: Layer, batch: int) -> Timing:
        *inputs, output = _shapes(layer, batch)
        if (key := repr((layer.attributes, inputs, layer.by_tensorrt))) not in self._known:
            if layer.by_tensorrt:
                self._known[key] = Timing(self._time_engine(as_fp16_model(layer), batch))
            else:
                self._known[key] = self._time_tactics(layer, inputs, output)
        return self._known[key]

    def memory_bound(self, layer: Layer, batch: int) -> float:
        """The time that TensorRT would need only to read and write a FusedConv's feature maps."""
        output, given = _shapes(layer, batch)[-1], layer.attributes
        (three_maps,) = self._time_operator(SIGMOID_MUL.name, {}, [output, output], output, 1)
        inputs = sum(given["sources"][2::4]) * given["stride"] ** 2 / output[1]
        return three_maps / 3 * (inputs + 1 + 2 * given["silu"])

    def _time_tactics(self, layer: Layer, inputs: list[list[int]], output: list[int]) -> Timing:
        attributes = {**layer.attributes, "weights": layer.weights, "bias": layer.bias}
        tactics: Sequence[Tactic | None] = [None]
        if layer.operator is TILED_CONV:
            tactics = found = candidates(layer.attributes)
            attributes["tactics"] = [(output[0], *each) for each in found]
        arguments = layer.operator.name, attributes, inputs, output, len(tactics)
        times = self._time_operator(*arguments) if tactics else ()
        return min(map(Timing, times, tactics), default=Timing(math.inf))


def _shapes(layer: Layer, batch: int) -> list[list[int]]:
    return [[batch, *each.shape[1:]] for each in (*layer.inputs, layer.output)]
