"""Wraps TensorRT, and hides the differences between its versions 8.6, 10 and 11."""

import functools
import logging
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from types import ModuleType
from typing import Any

import numpy as np

from fusedet.core.errors import INSTALL_GPU_PACKAGES, GpuError
from fusedet.spec.options import Precision

_log = logging.getLogger(__name__)
_expected = ContextVar("errors_are_expected", default=False)
Progress = Callable[[str], None]


@functools.cache
def installed_tensorrt() -> "TensorRt":
    try:
        import tensorrt
    except ImportError as error:
        raise GpuError(f"TensorRT cannot be imported ({error}). {INSTALL_GPU_PACKAGES}") from error
    return TensorRt(tensorrt)


class TensorRt:
    def __init__(self, module: ModuleType) -> None:
        self.trt: Any = module
        self.version: str = module.__version__
        self.major = int(self.version.split(".")[0])
        # Detected by feature, since TensorRT-RTX has the newer API under its own version numbers.
        self.is_legacy = not hasattr(module, "IPluginV3")
        self._errors: deque[str] = deque(maxlen=4)
        self.logger = _make_logger(self.trt, self.note_error)

    def note_error(self, message: str) -> None:
        self._errors.append(message)
        _log.log(logging.DEBUG if _expected.get() else logging.ERROR, "TensorRT: %s", message)

    @contextmanager
    def expecting_errors(self) -> Iterator[None]:
        """Logs this thread's errors only at debug level, for a call that may fail harmlessly."""
        token = _expected.set(True)
        try:
            yield
        finally:
            _expected.reset(token)

    def failure(self, what: str, fix: str) -> GpuError:
        """Makes an error that quotes TensorRT's latest messages, and clears them."""
        reasons = "; ".join(self._errors) or "no reason given"
        self._errors.clear()
        return GpuError(f"TensorRT {self.version} {what} ({reasons}). {fix}")

    def load_plan(self, plan: bytes) -> tuple[Any, Any]:
        """Returns the runtime and the deserialised engine. The runtime must outlive the engine."""
        runtime = self.trt.Runtime(self.logger)
        if (engine := runtime.deserialize_cuda_engine(plan)) is None:
            raise self.failure(
                "cannot load the plan",
                "If the GPU is out of memory, serve fewer models or stop what else uses it. "
                "Otherwise delete the plan's folder and build it again.",
            )
        return runtime, engine

    def dtype_of(self, engine: Any, tensor: str) -> np.dtype:
        """A tensor's NumPy type. Avoids `trt.nptype`, which needs an old NumPy in TensorRT 8.6."""
        name = engine.get_tensor_dtype(tensor).name.lower()
        return np.dtype({"float": "float32", "half": "float16"}.get(name, name))

    def create_network(self, builder: Any) -> Any:
        flags = self.trt.NetworkDefinitionCreationFlag
        return builder.create_network(
            1 << int(flags.EXPLICIT_BATCH if self.is_legacy else flags.STRONGLY_TYPED)
        )

    def configure(
        self, config: Any, network: Any, types: Mapping[str, Precision], progress: Progress
    ) -> None:
        """Sets the builder's flags. `types` has each tensor's precision in the file, by name."""
        precision = "fp16" if "fp16" in types.values() else "fp32"
        trt = self.trt
        if precision == "fp32":
            config.clear_flag(trt.BuilderFlag.TF32)
        if not self.is_legacy:
            config.progress_monitor = _make_monitor(trt, progress)
            return
        config.set_preview_feature(trt.PreviewFeature.PROFILE_SHARING_0806, True)
        config.set_tactic_sources(
            1 << int(trt.TacticSource.EDGE_MASK_CONVOLUTIONS)
            | 1 << int(trt.TacticSource.JIT_CONVOLUTIONS)
        )
        if precision == "fp16":
            config.set_flag(trt.BuilderFlag.FP16)
            config.set_flag(trt.BuilderFlag.PREFER_PRECISION_CONSTRAINTS)
            self._pin_fp32_layers(network, types)

    def _pin_fp32_layers(self, network: Any, types: Mapping[str, Precision]) -> None:
        """Pins layers to FP32, since 8.6 ignores the file's types and would make boxes FP16."""
        kinds, fp32 = self.trt.LayerType, self.trt.float32

        def type_of(tensor: Any) -> Precision | None:
            is_real = tensor is not None and tensor.dtype in (fp32, self.trt.float16)
            return types.get(tensor.name) if is_real else None

        for layer in network:
            if layer.type in (kinds.PLUGIN_V2, kinds.SHAPE):
                continue
            inputs = [layer.get_input(index) for index in range(layer.num_inputs)]
            outputs = [layer.get_output(index) for index in range(layer.num_outputs)]
            named = {type_of(tensor) for tensor in inputs + outputs}
            if named - {None} == {"fp32"} and layer.type not in (kinds.CAST, kinds.IDENTITY):
                layer.precision = fp32
            for index, tensor in enumerate(outputs):
                if type_of(tensor) == "fp32":
                    layer.set_output_type(index, fp32)

    def count_plugin_layers(self, network: Any) -> int:
        kind = self.trt.LayerType.PLUGIN_V2 if self.is_legacy else self.trt.LayerType.PLUGIN_V3
        return sum(network.get_layer(index).type == kind for index in range(network.num_layers))

    def activation_bytes(self, engine: Any) -> int:
        return int(engine.device_memory_size if self.is_legacy else engine.device_memory_size_v2)

    def create_context(self, engine: Any, activations: int) -> Any:
        """Creates a context in the caller's activation memory, which several contexts can share."""
        if self.is_legacy:
            context = engine.create_execution_context_without_device_memory()
        else:
            context = engine.create_execution_context(
                self.trt.ExecutionContextAllocationStrategy.USER_MANAGED
            )
        if context is None:
            raise self.failure("cannot create a context", "Lower --workers or --max-batch.")
        if self.is_legacy:
            context.device_memory = activations
        else:
            context.set_device_memory(activations, self.activation_bytes(engine))
        return context

    def output_allocator(self, allocate: Callable[[int], int]) -> Any:
        """An allocator for an output whose size depends on the data. Each run sets its `shape`."""
        base = self.trt.IOutputAllocator

        class Allocator(base):  # type: ignore[misc, valid-type]
            shape: tuple[int, ...] = (0,)

            def reallocate_output(self, _name: str, _memory: int, size: int, *_: int) -> int:
                return allocate(size)

            reallocate_output_async = reallocate_output

            def notify_shape(self, _name: str, shape: Any) -> None:
                self.shape = tuple(shape)

        return Allocator()


def _make_logger(trt: Any, note_error: Callable[[str], None]) -> Any:
    class Logger(trt.ILogger):  # type: ignore[misc]
        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(trt.ILogger.ERROR):
                note_error(message)
            elif severity == trt.ILogger.WARNING:
                _log.debug("TensorRT: %s", message)

    return Logger()


def _make_monitor(trt: Any, progress: Progress) -> Any:
    steps: dict[str, int] = {}

    class Monitor(trt.IProgressMonitor):  # type: ignore[misc]
        def phase_start(self, name: str, _parent: str | None, count: int) -> None:
            steps[name] = count

        def step_complete(self, name: str, step: int) -> bool:
            progress(f"Building: {name}, step {step + 1} of {steps.get(name, '?')}")
            return True

        def phase_finish(self, name: str) -> None:
            steps.pop(name, None)

    return Monitor()
