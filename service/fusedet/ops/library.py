"""Loads a compiled operator library through plugins/adapters/direct.cpp. Loading needs no GPU."""

import ctypes
import functools
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import numpy as np

from fusedet.core.errors import GpuError
from fusedet.ops import OPERATORS
from fusedet.ops.attributes import deserialize, serialize
from fusedet.ops.operator import Definition, Kind, Operator

BUILD_HINT = "Compile it with `fusedet plugins build`"
_RECOMPILE = "Compile it again here: with `fusedet plugins build`, or `fusedet ops compile`."
# Each set holds major versions of TensorRT that can load the same compiled plugins.
_PLUGIN_INTERFACES = ({8, 9}, {10, 11})
_ERROR_HANDLER = ctypes.CFUNCTYPE(None, ctypes.c_char_p)
_TYPES = [np.dtype(each) for each in ("f4", "f2", "i4", "f8")]  # in the order of operator.h
_WATCHER = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_size_t)


@dataclass
class FeatureMap:
    """An FP16 tensor in TensorRT's HWC8 layout. Padding is NaN, to expose kernels that use it."""

    stored: np.ndarray
    channels: int

    @classmethod
    def of(cls, values: np.ndarray) -> "FeatureMap":
        batch, channels, height, width = values.shape
        stored = np.full((batch, height, width, -(-channels // 8) * 8), np.nan, np.float16)
        stored[..., :channels] = values.transpose(0, 2, 3, 1)
        return cls(stored, channels)

    @property
    def values(self) -> np.ndarray:
        return self.stored[..., : self.channels].transpose(0, 3, 1, 2).astype(np.float64)


Operand = np.ndarray | FeatureMap


class _Format(ctypes.Structure):
    _fields_ = (("type", ctypes.c_int32), ("layout", ctypes.c_int32))


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("format", _Format),
        ("rank", ctypes.c_int32),
        ("shape", ctypes.c_int32 * 8),
    )


def _describe(operand: Operand) -> _Tensor:
    if isinstance(operand, FeatureMap):
        array, shape = operand.stored, operand.values.shape
    else:
        array, shape = operand, operand.shape
    assert array.flags.c_contiguous
    stored_as = _Format(_TYPES.index(array.dtype), isinstance(operand, FeatureMap))
    return _Tensor(array.ctypes.data, stored_as, len(shape), shape)


class Library:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._code = code = ctypes.CDLL(str(path.resolve()))
            code.fusedetDescribe.restype = code.fusedetRun.restype = ctypes.c_char_p
        except (OSError, AttributeError) as error:
            raise GpuError(
                f"{path} is not a usable fusedet plugin library ({error}). {BUILD_HINT}, "
                "or your own with `fusedet ops compile`."
            ) from error
        description = json.loads(code.fusedetDescribe(), strict=False)
        self.tensorrt_major: int = description["tensorrt_major"]
        self.declarations = {each["name"]: each for each in description["declarations"]}
        self.versions: dict[str, str] = {n: d["version"] for n, d in self.declarations.items()}

    def require_tensorrt(self, major: int) -> None:
        if not shares_plugin_interface(own := self.tensorrt_major, major):
            raise GpuError(
                f"{self.path} was compiled {f'for TensorRT {own}' if own else 'without TensorRT'}, "
                f"and TensorRT {major} is installed. {_RECOMPILE}"
            )

    def require_gpu(self) -> None:
        """Raises if the library cannot run on this GPU. Initialises CUDA.

        A library that was compiled without plugins/adapters/probe.cu is not checked.
        """
        if probe := getattr(self._code, "fusedetProbe", None):
            probe.restype = ctypes.c_char_p
            if error := probe():
                raise GpuError(
                    f"{self.path} cannot run on this GPU and driver ({error.decode()}). "
                    + _RECOMPILE
                )

    def report_errors_to(self, handle: Callable[[str], None]) -> None:
        """Sends the plugins' errors to `handle`. Call it after TensorRT has loaded the library."""
        if hasattr(self._code, "fusedetSetErrorHandler"):
            self._handler = _ERROR_HANDLER(lambda text: handle(text.decode(errors="replace")))
            self._code.fusedetSetErrorHandler(self._handler)
        else:
            # An older library would crash in the ILogger of a different TensorRT version.
            # Without a logger, it prints its errors.
            self._code.setLoggerFinder(None)

    def operator(self, name: str) -> Operator:
        declared = self.declarations[name]
        try:
            definition = Definition.parse(declared["reference"])
        except ValueError as error:
            raise GpuError(
                f"{name} in {self.path} has no usable reference: {error}. "
                "Correct the last argument of its Declare."
            ) from error
        return Operator(
            name,
            declared["version"],
            lambda _: definition,
            {key: get_args(Kind)[kind] for key, kind in declared["attributes"].items()},
            takes_half=bool(declared["takes_half"]),
            elementwise=bool(declared["elementwise"]),
        )

    def accepts(
        self,
        name: str,
        attributes: Mapping[str, Any],
        position: int,
        operand: Operand,
        first: Operand,
    ) -> bool:
        """Whether the operator supports `operand`'s format at `position`, given its first input."""
        formats = _describe(operand).format, _describe(first).format
        return bool(
            self._code.fusedetAccepts(*_operator_arguments(name, attributes), position, *formats)
        )

    def run(
        self,
        name: str,
        attributes: Mapping[str, Any],
        inputs: Sequence[Operand],
        outputs: Sequence[Operand],
    ) -> None:
        """Runs an operator on the GPU without TensorRT, and fills `outputs`."""
        tensors = [_describe(each) for each in (*inputs, *outputs)]
        table = (_Tensor * len(tensors))(*tensors)
        error = self._code.fusedetRun(
            *_operator_arguments(name, attributes), table, len(inputs), len(outputs)
        )
        if error:
            raise GpuError(error.decode(errors="replace"))

    def time(
        self,
        name: str,
        attributes: Mapping[str, Any],
        inputs: Sequence[Sequence[int]],
        output: Sequence[int],
        tactics: int = 1,
    ) -> list[float]:
        """The microseconds that each tactic takes, or infinity if it cannot run on this GPU.

        A shape of four axes stands for a feature map, and any other for integers.
        """
        tensors = [
            _Tensor(None, _Format(*((1, 1) if len(each) == 4 else (2, 0))), len(each), tuple(each))
            for each in (*inputs, output)
        ]
        table, times = (_Tensor * len(tensors))(*tensors), (ctypes.c_float * tactics)()
        self._code.fusedetTime.restype = ctypes.c_char_p
        arguments = *_operator_arguments(name, attributes), table, len(inputs), times
        if error := self._code.fusedetTime(*arguments):
            raise GpuError(f"{name} cannot be timed ({error.decode(errors='replace')}).")
        return list(times)

    @contextmanager
    def record_deserialized(self, restored: list[tuple[str, dict[str, Any]]]) -> Iterator[None]:
        """Appends to `restored` the name and attributes of each plugin that TensorRT loads."""

        def note(name: bytes, data: int, size: int) -> None:
            restored.append((name.decode(), deserialize(ctypes.string_at(data, size))))

        watcher = _WATCHER(note)
        self._code.fusedetWatchRestores(watcher)
        try:
            yield
        finally:
            self._code.fusedetWatchRestores(None)


def _operator_arguments(
    name: str, attributes: Mapping[str, Any]
) -> tuple[bytes, bytes, ctypes.c_size_t]:
    stored = serialize(attributes)
    return name.encode(), stored, ctypes.c_size_t(len(stored))


def shares_plugin_interface(major: int, other: int) -> bool:
    return major == other or any({major, other} <= each for each in _PLUGIN_INTERFACES)


@functools.cache
def load_library(path: Path) -> Library:
    """Loads a library once, and adds its operators to OPERATORS."""
    library = Library(path)
    for name in library.declarations.keys() - OPERATORS.keys():
        OPERATORS[name] = library.operator(name)
    return library
