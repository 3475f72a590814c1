"""Checks any operator's kernel against its reference, with no TensorRT in between."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import onnx_graphsurgeon as gs

from fusedet.core.errors import FusedetError, GpuError
from fusedet.diagnostics.operator_examples import Case
from fusedet.graph.editing import add_custom_node
from fusedet.graph.exporting import evaluate, export_model
from fusedet.ops.library import FeatureMap, Library, Operand
from fusedet.ops.operator import Operator
from fusedet.ops.tiled_conv import TILED_CONV
from fusedet.spec.tensor_io import Shape

SHAPES = [(32,), (10,), (1, 10), (0,), (3, 0, 2), (7,), (2, 3, 5, 7), (1_000_003,)]
_TOLERANCES = {"float16": 6e-3, "float32": 1e-5, "float64": 1e-12}


def check_operator(library: Library, operator: Operator, examples: list[Case]) -> str:
    """Returns a summary of the cases that passed, or raises at the first difference."""
    if not examples and (operator.attributes or not operator.elementwise):
        raise FusedetError("It needs an example. Give a model that uses it, with --model.")
    tried: dict[str, int] = {}
    try:
        for case in _sweep(operator, examples):
            for kind in ("float16", "float32", "float64", "int32", "feature map"):
                if _check_case(library, operator, case, kind):
                    tried[kind] = tried.get(kind, 0) + 1
    except GpuError as error:
        if operator is TILED_CONV and "not supported" in str(error):
            return "not used on GPUs before Ampere"
        raise
    if not tried:
        raise GpuError("It accepts none of the examples' types. Correct its `accepts`.")
    return ", ".join(f"{count} cases in {kind}" for kind, count in tried.items())


def _sweep(operator: Operator, examples: list[Case]) -> Iterator[Case]:
    """Yields the examples, then the first one at each other shape that the reference accepts."""
    yield from examples
    random = np.random.default_rng(0)
    if operator.is_layer and not operator.elementwise:
        return  # Its attributes fix its shapes.
    count = len(operator.define({}).inputs) if not examples else 0
    first = examples[0] if examples else Case([np.zeros(1, np.float32)] * count, {})

    def varied(values: np.ndarray, shape: Shape) -> np.ndarray:
        is_alike = (values.shape, values.dtype) == (first.inputs[0].shape, first.inputs[0].dtype)
        return random.normal(0, 3, shape).astype(values.dtype) if is_alike else values

    for shape in SHAPES:
        case = replace(first, inputs=[varied(each, shape) for each in first.inputs])
        try:
            _reference(operator, case)
        except FusedetError:
            if operator.elementwise:
                raise
        else:
            yield case


def _check_case(library: Library, operator: Operator, case: Case, kind: str) -> bool:
    """Runs one case. Returns False if the operator does not accept inputs of this `kind`."""
    input_count = len(case.inputs) - len(operator.stored_inputs)
    stored = dict(zip(operator.stored_inputs, case.inputs[input_count:], strict=True))
    attributes, operands = {**case.attributes, **stored}, list[Operand]()

    def add_operand(values: np.ndarray) -> bool:
        others = ("float32", "int32", "feature map") if operands else ()
        for operand in (_stored_as(values, each) for each in (kind, *others)):
            if operand is None:
                continue
            first = operands[0] if operands else operand
            if library.accepts(operator.name, attributes, len(operands), operand, first):
                operands.append(operand)
                return True
        return False

    if not all(map(add_operand, case.inputs[:input_count])):
        return False
    # The reference gets the rounded values too, so that only the arithmetic differs.
    rounded = [*(_values_of(each) for each in operands), *case.inputs[input_count:]]
    expected = _reference(operator, replace(case, inputs=rounded))
    if not all(add_operand(np.full_like(each, 77)) for each in expected):
        raise GpuError(f"It takes {kind}, but no output type that suits its reference.")
    library.run(operator.name, attributes, operands[:input_count], operands[input_count:])
    for number, (operand, wanted) in enumerate(zip(operands[input_count:], expected, strict=True)):
        _compare(operand, wanted, f"With {kind} {list(rounded[0].shape)}, output {number}")
    return True


def _stored_as(values: np.ndarray, kind: str) -> Operand | None:
    if (values.dtype.kind == "f") == (kind == "int32"):
        return None
    if kind == "feature map":
        return FeatureMap.of(values) if values.ndim == 4 else None
    return np.array(values, kind, order="C")


def _values_of(operand: Operand) -> np.ndarray:
    if isinstance(operand, FeatureMap):
        return operand.values.astype(np.float32)
    return operand.astype(np.float32) if operand.dtype == np.float16 else operand


def _compare(operand: Operand, wanted: np.ndarray, which: str) -> None:
    dtype = operand.stored.dtype if isinstance(operand, FeatureMap) else operand.dtype
    actual, tolerance = _values_of(operand), _TOLERANCES.get(dtype.name, 0)
    with np.errstate(over="ignore"):
        wanted = wanted.astype(dtype).astype(actual.dtype)
    finite = np.abs(wanted[np.isfinite(wanted)])
    floor = tolerance * np.quantile(finite, 0.9) if finite.size else 0
    wrong = ~np.isclose(actual, wanted, tolerance, floor, equal_nan=True)
    if wrong.any():
        at = np.unravel_index(wrong.argmax(), wrong.shape)
        raise GpuError(
            f"{which} has {actual[at]:.6g} at {list(map(int, at))}, and the reference "
            f"{wanted[at]:.6g}; {wrong.sum()} of {wrong.size} values differ."
        )


def _reference(operator: Operator, case: Case) -> list[np.ndarray]:
    definition = operator.define(case.attributes)
    feeds = dict(zip(definition.inputs, case.inputs, strict=True))
    inputs = [gs.Variable(name, each.dtype, each.shape) for name, each in feeds.items()]
    graph = gs.Graph([], inputs, [gs.Variable(name) for name in definition.outputs], opset=17)
    add_custom_node(graph, operator, inputs, list(graph.outputs), **case.attributes)
    try:
        return evaluate(export_model(graph), feeds)
    except Exception as error:  # ONNX Runtime's errors have no common type.
        raise FusedetError(f"Its reference does not run: {error}") from error
