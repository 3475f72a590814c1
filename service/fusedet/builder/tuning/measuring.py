"""Times layers on the first visible GPU: fusedet's through its library, TensorRT's as engines."""

import logging
import math

import onnx

from fusedet.builder.plan import build_plan
from fusedet.builder.tuning.timer import Timer
from fusedet.core.errors import FusedetError
from fusedet.ops.fused_conv import CHANNEL_MULTIPLE
from fusedet.ops.tiled_conv import TILED_CONV
from fusedet.runtime.gpu.cuda import DeviceMemory, Event, Stream
from fusedet.runtime.gpu.plugin_libraries import registered
from fusedet.runtime.gpu.tensorrt_api import TensorRt
from fusedet.spec.options import BuildOptions

_log = logging.getLogger(__name__)
_ROUNDS, _RUNS = 3, 8


def gpu_timer(api: TensorRt, options: BuildOptions) -> Timer:
    """A registered plugin library must have TiledConv."""
    library = next(each for each in registered if TILED_CONV.name in each.versions)
    return Timer(library.time, _EngineTimer(api, options).microseconds)


class _EngineTimer:
    def __init__(self, api: TensorRt, options: BuildOptions) -> None:
        self._api, self._options, self._stream = api, options, Stream()
        # While one builder lives, the others need not load TensorRT's kernels again.
        self._builder = api.trt.Builder(api.logger)

    def microseconds(self, model: onnx.ModelProto, batch: int) -> float:
        """Infinite if TensorRT cannot build or run the model."""
        try:
            with self._api.expecting_errors():
                return self._build_and_time(model, batch)
        except FusedetError as error:
            _log.debug("A layer keeps fusedet's kernel. %s", error)
            return math.inf

    def _build_and_time(self, model: onnx.ModelProto, batch: int) -> float:
        api, stream = self._api, self._stream
        shapes = {
            each.name: [size.dim_value for size in each.type.tensor_type.shape.dim[1:]]
            for each in (*model.graph.input, *model.graph.output)
        }
        profile = {
            each.name: ((1, *size), ((batch + 1) // 2, *size), (batch, *size))
            for each in model.graph.input
            for size in [shapes[each.name]]
        }
        plan = build_plan(api, model, profile, self._options, _log.debug, channels_last=True)
        _runtime, engine = api.load_plan(plan)
        buffers = [DeviceMemory(max(api.activation_bytes(engine), 1))]
        context = api.create_context(engine, buffers[0].address)
        for name, (channels, *size) in shapes.items():
            padded = math.ceil(channels / CHANNEL_MULTIPLE) * CHANNEL_MULTIPLE
            buffers.append(memory := DeviceMemory(2 * batch * padded * math.prod(size)))
            stream.clear(memory.address, memory.size)
            context.set_tensor_address(name, memory.address)
            if name in profile:
                context.set_input_shape(name, profile[name][-1])

        def run() -> None:
            for _ in range(_RUNS):
                if not context.execute_async_v3(stream.address):
                    raise api.failure("cannot run a layer", "")

        run()
        stream.synchronize()
        graph, start, end, seconds = stream.capture(run), Event(), Event(), []
        for _ in range(_ROUNDS):
            start.record(stream)
            stream.launch(graph)
            end.record(stream)
            end.wait()
            seconds.append(end.seconds_since(start))
        return 1e6 * min(seconds) / _RUNS
